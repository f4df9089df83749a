//! The state machine of Corelog's metadata group.
