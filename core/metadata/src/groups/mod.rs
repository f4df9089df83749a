//! Consumer groups: who is a member, who owns each partition, and who is to own it.
//!
//! Each partition of a group with members has a *seat*, with an owner and a target. A change of members or partitions
//! computes the targets anew. A seat whose target is not its owner is revoking until the owner releases it, leaves,
//! or runs out of time. Then the target is granted it under a new epoch.
//!
//! A group without such members has no seats, and one epoch can hold all its partitions: that of a reset, of commits
//! from outside the group, or of a generation of Kafka's classic protocol.

mod adoption;
mod classic;
mod consumer;
mod edit;
mod eviction;
mod group;
mod heartbeat;
mod image;
mod index;
mod member;
mod offsets;
mod operations;
mod queries;
mod rebalance;
mod subscription;
mod uneven;

pub use classic::{ClassicGroups, Effect};
pub(crate) use classic::{Generation, layouts};
pub(crate) use consumer::Consumer;
pub(crate) use group::{Ended, Group, Seat};
pub(crate) use image::GroupImage;
pub(crate) use index::Groups;
pub use member::Member;
pub(crate) use operations::Admission;
pub use queries::GrantState;
pub(crate) use queries::deleted;

/// A topic and the number of one of its partitions.
type Key = (corelog_protocol::TopicId, u32);
