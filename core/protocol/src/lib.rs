//! Corelog's ids, record batches, frames, operations and error codes.
//!
//! Clients and nodes share this crate. It does no I/O.

mod acl;
pub mod batch;
pub mod credentials;
mod deadlines;
mod error;
pub mod frame;
mod ids;
pub mod limits;
mod log_checksum;
pub mod messages;
mod name;
mod operations;
mod partitioner;
mod principal;
mod privilege;
mod scatter;
mod secret;
pub mod tagged;

pub use acl::{ANONYMOUS_USER, Acl};
pub use deadlines::DeadlineQueue;
pub use error::{ErrorCode, LeaderHint, RefusedBatch, ServerError};
pub use ids::*;
pub use log_checksum::LogChecksum;
pub use name::{DEFAULT_STREAM, QualifiedName, check_group_name, check_name};
pub use operations::{Call, Flag, Operation, Permission, Plane, Reply, Request};
pub use partitioner::partition_for_key;
pub use principal::{Principal, Proof, ROOT_USER};
pub use privilege::{Pattern, Privilege, Right, Scope};
pub use secret::Secret;
