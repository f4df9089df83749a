//! Corelog's ids, record batches, frames, operations and error codes.
//!
//! Clients and nodes share this crate. It does no I/O.

pub mod batch;
mod error;
pub mod frame;
mod ids;
pub mod limits;
pub mod messages;
mod name;
mod operations;
mod partitioner;
mod scatter;

pub use error::{ErrorCode, LeaderHint, ServerError};
pub use ids::*;
pub use name::{DEFAULT_STREAM, QualifiedName, check_name};
pub use operations::{Call, Operation, Permission, Plane, Reply, Request};
pub use partitioner::partition_for_key;
