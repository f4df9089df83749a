//! The entries of a partition's log that hold no records.

use bytes::Bytes;
use corelog_protocol::messages::{CommitAt, StoreAt};
use corelog_protocol::{ConsumerGroupId, Epoch, Index, Offset};
use serde::{Deserialize, Serialize};

use crate::{Switch, Unusable};

/// The kind of an entry whose payload is one record batch.
pub const KIND_RECORDS: u8 = 16;
/// The kind of an entry whose payload is a [`Command`].
pub const KIND_COMMAND: u8 = 17;
/// The kind of an entry whose payload is a [`Chunk`](crate::Chunk). It needs format 2.
pub const KIND_CHUNK: u8 = 18;

/// A change to a partition other than new records. Stored, so variants are only ever added at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Raises a consumer group's fence.
    Claim {
        /// The group.
        consumer_group: ConsumerGroupId,
        /// The new fence.
        epoch: Epoch,
    },
    /// Stores a consumer group's offset.
    Commit {
        /// The group.
        consumer_group: ConsumerGroupId,
        /// The offset, with the epoch and the number that must pass the fence.
        at: CommitAt,
    },
    /// Drops the offset and the fence of a deleted consumer group.
    Forget {
        /// The group.
        consumer_group: ConsumerGroupId,
    },
    /// Moves the partition's start.
    Trim {
        /// The new first offset.
        start: Offset,
        /// No entry up to this one holds a record from `start` on, so replicas may drop them.
        through: Index,
    },
    /// Changes nothing. Only logs of format 1 hold it.
    Barrier,
    /// Gives up entries of which no replica has a good copy. It needs format 2.
    AcceptLoss {
        /// The first of them.
        first: Index,
        /// The last of them.
        last: Index,
        /// The offset of the next record. Their placeholders may claim any below it.
        end: Offset,
    },
    /// Raises a consumer group's fence, and stores or deletes its offset with the metadata. It needs format 2.
    Store {
        /// The group.
        consumer_group: ConsumerGroupId,
        /// The write.
        at: StoreAt,
    },
    /// Ends a compaction pass. It needs format 2.
    Switch(Box<Switch>),
}

impl Command {
    /// The payload of its entry.
    pub fn encode(&self) -> Bytes {
        crate::encode(self).into()
    }

    /// Reads the payload of an entry of [`KIND_COMMAND`].
    pub fn decode(payload: &[u8]) -> Result<Self, Unusable> {
        crate::decode("partition command", payload, |_, _| Ok(()))
    }
}
