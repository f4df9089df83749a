//! Messages that store, read and delete committed offsets together with their metadata.

use serde::{Deserialize, Serialize};

use super::{CommitAt, Part};
use crate::frame::Body;
use crate::limits::OFFSET_METADATA_BYTES;
use crate::{ConsumerGroupId, Epoch, ErrorCode, Offset, QualifiedName, ServerError};

/// When a write replaces the committed offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoreRule {
    /// If this number is above the last one of its epoch, and the offset does not lie beyond the partition's end.
    UpToEnd(u64),
    /// If this number is above the last one of its epoch.
    Anywhere(u64),
    /// If the offset is higher. It succeeds either way, and takes no number, so it never makes the owner's commit
    /// stale. This is how a Kafka client commits another member's partition.
    Forward,
}

messages! {
    /// All that a consumer group has committed in one partition.
    #[derive(Default)]
    pub struct CommittedOffset {
        /// The next offset to read. Some Kafka clients commit a negative one, which counts as none.
        pub offset: i64,
        /// The term of the last record that was read, if the client has told it.
        pub leader_epoch: Option<i32>,
        /// The application's own text.
        pub metadata: String,
    }

    /// Claims partitions, and stores or deletes a consumer group's offsets in them. A retry is harmless.
    pub struct StoreOffsets {
        /// The consumer group.
        pub consumer_group: ConsumerGroupId,
        /// The offsets.
        pub partitions: Vec<Part<StoreAt>>,
    }

    /// One partition's write.
    pub struct StoreAt {
        /// The epoch of the partition's grant.
        pub epoch: Epoch,
        /// When it takes effect.
        pub rule: StoreRule,
        /// `None` deletes the offset.
        pub committed: Option<CommittedOffset>,
    }

    /// Reads a consumer group's offsets with their metadata, once each leader has made sure that it still leads.
    pub struct ReadOffsets {
        /// The consumer group.
        pub consumer_group: ConsumerGroupId,
        /// The partitions.
        pub partitions: Vec<Part<()>>,
    }

    /// Asks for the epoch under which to delete a group's offsets in a topic that no member reads.
    ///
    /// The epoch is new, so it fences all earlier commits. Go on with [`StoreAt::deletion`] at each partition.
    pub struct BeginOffsetDeletion {
        /// The group.
        pub name: QualifiedName,
        /// The topic.
        pub topic: QualifiedName,
        /// Whether the offsets of all its partitions are to go. The topic then leaves the group.
        pub whole: bool,
    }

    /// Says that all offsets of a topic are deleted, so that the group need not list it any more.
    pub struct FinishOffsetDeletion {
        /// The group.
        pub name: QualifiedName,
        /// The topic.
        pub topic: QualifiedName,
        /// The deletion's epoch. If the topic has had a commit or a reader since, it stays.
        pub epoch: Epoch,
    }
}

impl Body for Option<CommittedOffset> {}

impl CommittedOffset {
    /// An offset with no metadata.
    pub fn plain(offset: Offset) -> Self {
        Self { offset: offset.0.try_into().unwrap_or(i64::MAX), ..Self::default() }
    }

    /// The offset, unless it is negative.
    pub fn position(&self) -> Option<Offset> {
        self.offset.try_into().ok().map(Offset)
    }

    /// Refuses an offset whose metadata is too long.
    pub fn check(&self) -> Result<(), ServerError> {
        Self::check_metadata(&self.metadata)
    }

    /// Refuses metadata that is too long.
    pub fn check_metadata(metadata: &str) -> Result<(), ServerError> {
        let (length, limit) = (metadata.len(), OFFSET_METADATA_BYTES);
        if length > limit {
            let text = format!("the commit's metadata is {length} bytes, but the limit is {limit}; shorten it");
            return Err(ServerError::new(ErrorCode::MetadataTooLarge, text));
        }
        Ok(())
    }
}

impl StoreAt {
    /// The write that deletes an offset. It is the first of its epoch, so [`ErrorCode::StaleCommit`] means that a
    /// commit which began later has replaced the offset.
    pub fn deletion(epoch: Epoch) -> Self {
        Self { epoch, rule: StoreRule::Anywhere(1), committed: None }
    }
}

impl From<CommitAt> for StoreAt {
    fn from(CommitAt { epoch, number, offset }: CommitAt) -> Self {
        Self { epoch, rule: StoreRule::UpToEnd(number), committed: Some(CommittedOffset::plain(offset)) }
    }
}
