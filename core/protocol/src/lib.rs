//! Corelog's ids, record batches, frames, operations and error codes.

mod ids;

pub use ids::*;
