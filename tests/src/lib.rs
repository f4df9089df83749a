//! Whole Corelog clusters on the simulated runtime.
