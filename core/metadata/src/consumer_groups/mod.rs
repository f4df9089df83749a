//! Consumer groups: who is a member, who owns each partition, and who is to own it.
//!
//! Each partition of a group with members has an [`Ownership`]: an owner and a target. A change of members or
//! partitions computes the targets anew. A partition whose target is not its owner is revoking until the owner releases
//! it, leaves, or runs out of time. Then the target is granted it under a new epoch.
//!
//! A group without such members has no ownerships, and one epoch can hold all its partitions: that of a reset, of
//! commits from outside the group, or of a generation of Kafka's classic protocol.

mod adoption;
mod classic;
mod consumer;
mod edit;
mod followers;
mod group;
pub(crate) mod heartbeat;
mod image;
mod index;
mod member;
mod names;
pub(crate) mod offset_deletion;
pub(crate) mod offsets;
mod operations;
mod patterns;
mod queries;
mod ranges;
mod rebalance;
mod settings;
mod size;
pub(crate) mod subscription;
mod uneven;
pub(crate) mod unread;

use corelog_protocol::{Revision, TopicId, UserId};

pub use classic::{ClassicGroups, Effect};
pub(crate) use classic::{FormerGeneration, Generation, layouts, record_generation, void_shared_epochs};
pub(crate) use consumer::{ConsumerDetails, KafkaConsumer};
pub(crate) use group::{ConsumerGroup, EndedSession, Ownership};
pub(crate) use image::GroupImage;
pub use index::{ConsumerGroups, DeletedGroup};
pub use member::Member;
pub(crate) use operations::Admission;
pub use patterns::PatternMatcher;
pub use queries::GrantState;
pub(crate) use queries::deleted;
pub use settings::GroupSettings;

use crate::streams::Streams;
use crate::{Access, Topics};

/// A topic and the number of one of its partitions.
type Key = (TopicId, u32);

/// The other parts of the metadata, as an operation on [`ConsumerGroups`] reads them.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub revision: Revision,
    /// Who sent the request.
    pub user: UserId,
    pub format: u16,
    pub streams: &'a Streams,
    pub topics: &'a Topics,
    pub access: &'a Access,
}
