//! The state machine of one Corelog partition.
