//! Corelog's Io trait and its back ends.
