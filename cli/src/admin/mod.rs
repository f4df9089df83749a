//! The commands that manage and inspect a cluster.

pub mod cluster;
pub mod group;
mod loss;
pub mod stream;
pub mod topic;
