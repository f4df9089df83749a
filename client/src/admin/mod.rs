//! Administering streams, topics, consumer groups and the cluster.

mod cluster;
mod groups;
mod losses;
mod measures;
mod retention;
mod streams;
mod topics;

pub use cluster::{ClusterStatus, NodeStatus};
pub use groups::{GroupInfo, GroupPartition, GroupStatus, MemberStatus, Ownership};
pub use losses::LostRecords;
pub use streams::StreamInfo;
pub use topics::{PartitionStatus, TopicInfo, TopicOptions, TopicStatus};
