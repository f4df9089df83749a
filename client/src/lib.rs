//! The native Rust client of the Corelog message broker.
