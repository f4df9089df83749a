//! Administering streams, topics, consumer groups, users and the cluster.

mod acls;
mod cluster;
mod compaction;
mod groups;
mod losses;
mod measures;
mod nodes;
mod offsets;
mod placement;
mod resources;
mod retention;
mod settings;
mod streams;
mod tokens;
mod topics;
mod users;

pub use cluster::{ClusterStatus, NodeStatus};
pub use compaction::CompactionProgress;
pub use groups::{GroupInfo, GroupPartition, GroupProtocol, GroupStatus, MemberStatus, Ownership};
pub use losses::LostRecords;
pub use nodes::{NodeProgress, NodeState};
pub use offsets::GroupOffset;
pub use placement::PartitionPlacement;
pub use resources::{DiskStatus, QuorumReplicaStatus, QuorumStatus};
pub use settings::TopicSetting;
pub use streams::StreamInfo;
pub use tokens::TokenInfo;
pub use topics::{PartitionStatus, ReplicaMove, TopicInfo, TopicOptions, TopicStatus};
pub use users::{UserChanges, UserInfo};
