//! The numbers that name things. Each is its own type, so an index can never be passed for an offset.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// A node, as its operator numbered it.
    NodeId(u32);
    /// A shard of one node, counted from 0.
    ShardId(u16);
    /// Random, chosen once when the founders meet.
    ClusterId(u128);
    /// Random, chosen when a data directory is first used. A wiped disk gets another.
    DirectoryId(u128);
    /// One replicated log. Never reused.
    ConsensusGroupId(u64);
    /// One placement of a consensus group in one data directory. Unique in the cluster and never reused.
    ReplicaId(u64);
    /// A consensus term. It fits Kafka's 32-bit leader epoch.
    Term(u32);
    /// A position in a consensus log, which counts entries from 1. Index 0 is the empty log.
    Index(u64);
    /// An index of the metadata log.
    Revision(u64);
    /// A position in a partition, which counts records from 0.
    Offset(u64);
    /// Milliseconds since the Unix epoch.
    Timestamp(i64);
    /// Decides which shard holds a consensus group on each node.
    Slot(u32);
    /// A stream. Never reused.
    StreamId(u64);
    /// A topic. Never reused.
    TopicId(u128);
    /// A consumer group. Never reused.
    ConsumerGroupId(u64);
    /// A member of a consumer group. Never reused.
    MemberId(u64);
    /// The revision that granted a partition to a member.
    Epoch(u64);
    /// A user. User 0 stands for every caller of a cluster without authentication.
    UserId(u32);
    /// Random, chosen by each client, so that the metadata group recognises a retried write.
    ClientId(u128);
    /// An idempotent producer: its owner's id in the high bits, and a counter in the low 40.
    ProducerId(u64);
}

impl ConsensusGroupId {
    /// The metadata group.
    pub const METADATA: Self = Self(0);
}

impl Index {
    /// The index after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// The index before this one, or 0.
    #[must_use]
    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl Slot {
    /// That of the metadata group, which lives on shard 0 of every node.
    pub const METADATA: Self = Self(0);

    /// The shard that holds this slot on a node of `shards` shards.
    pub fn shard(self, shards: u16) -> ShardId {
        ShardId((self.0 % u32::from(shards.max(1))) as u16)
    }
}

impl ProducerId {
    const COUNTER_BITS: u32 = 40;

    /// The `number`th producer of the cluster, or `None` if that would not fit Kafka's signed 64-bit id.
    pub fn new(owner: UserId, number: u64) -> Option<Self> {
        let fits = number >> Self::COUNTER_BITS == 0 && owner.0 >> (63 - Self::COUNTER_BITS) == 0;
        fits.then(|| Self(u64::from(owner.0) << Self::COUNTER_BITS | number))
    }

    /// The user that the id was given to. A partition can check it without keeping any state.
    pub fn owner(self) -> UserId {
        UserId((self.0 >> Self::COUNTER_BITS) as u32)
    }
}
