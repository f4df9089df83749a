//! The commands that manage and inspect a cluster.

pub mod acl;
pub mod cluster;
mod compaction;
pub mod group;
mod loss;
pub mod node;
mod placement;
pub mod retention;
mod settings;
pub mod stream;
pub mod token;
pub mod topic;
pub mod user;
mod waiting;
