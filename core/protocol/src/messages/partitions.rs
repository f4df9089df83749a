//! Messages of the partition plane. Each request names many partitions, and each partition has its own outcome.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    BatchAt, CommittedOffset, Compact, DescribeReplicas, Done, ElectPreferred, Get, Latest, PassProgress, PassTicket,
    ProduceAt, ReadOffsets, ReplicaReport, StoreAt, StoreOffsets,
};
use crate::frame::{Body, Payload};
use crate::tagged::{SectionError, Sections, write_items, write_unless_default};
use crate::{Call, ConsensusGroupId, ConsumerGroupId, Epoch, MemberId, NodeId, Offset, ServerError, Term, Timestamp};

/// What a request asks of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part<T> {
    /// The partition's consensus group.
    pub group: ConsensusGroupId,
    /// What is asked.
    pub ask: T,
}

/// One outcome for each partition of the request, in its order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcomes<T> {
    /// The outcomes.
    pub partitions: Vec<Result<T, ServerError>>,
}

impl<T: Body> Body for Outcomes<T> {
    fn payloads(&mut self, visit: &mut dyn FnMut(&mut Payload)) {
        self.partitions.iter_mut().flatten().for_each(|outcome| outcome.payloads(visit));
    }

    fn write_tagged(&self, out: &mut Vec<u8>) {
        write_items(out, 1, self.partitions.iter().flatten());
    }

    fn read_tagged(&mut self, sections: &mut Sections<'_>) -> Result<(), SectionError> {
        sections.take_items(1, self.partitions.iter_mut().flatten())
    }
}

/// A request of the partition plane.
pub trait PartitionCall: Call<Reply = Outcomes<Self::Outcome>> + Clone {
    /// What it asks of each partition.
    type Ask;
    /// What each partition answers.
    type Outcome;

    /// The partitions that it names.
    fn parts(&self) -> &[Part<Self::Ask>];
    /// The same, for changing.
    fn parts_mut(&mut self) -> &mut Vec<Part<Self::Ask>>;
}

macro_rules! partition_calls {
    ($($call:ident: $ask:ty => $outcome:ty;)*) => {$(
        impl PartitionCall for $call {
            type Ask = $ask;
            type Outcome = $outcome;

            fn parts(&self) -> &[Part<$ask>] {
                &self.partitions
            }

            fn parts_mut(&mut self) -> &mut Vec<Part<$ask>> {
                &mut self.partitions
            }
        }
    )*};
}

partition_calls! {
    Produce: Payload => Produced;
    Fetch: FetchFrom => Fetched;
    DescribePartitions: () => PartitionReport;
    FindOffsets: OffsetSpec => FoundOffset;
    Trim: Offset => Trimmed;
    Claim: Epoch => Progress;
    Commit: CommitAt => Done;
    FetchOffsets: () => Progress;
    AcceptLoss: () => Losses;
    ElectPreferred: () => Done;
    DescribeReplicas: () => ReplicaReport;
    ReadLag: () => PartitionLag;
    StoreOffsets: StoreAt => Done;
    ReadOffsets: () => Option<CommittedOffset>;
    ProduceAt: BatchAt => Produced;
    Get: Bytes => Latest;
    Compact: Option<PassTicket> => PassProgress;
}

/// Appends batches. A partition may be named more than once, and takes its batches in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Produce {
    /// One batch each.
    pub partitions: Vec<Part<Payload>>,
}

impl Body for Produce {
    fn payloads(&mut self, visit: &mut dyn FnMut(&mut Payload)) {
        self.partitions.iter_mut().for_each(|part| visit(&mut part.ask));
    }
}

/// Committed batches of one partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetched {
    /// The partition's first offset.
    pub start: Offset,
    /// The offset after its last committed record.
    pub end: Offset,
    /// Whole batches. The first may begin before the offset that was asked for.
    pub batches: Vec<Payload>,
    /// Set in place of batches if the records from the offset asked for up to this one are lost.
    pub lost_until: Option<Offset>,
    /// Compaction may have dropped the tombstones below this offset. It is a tagged field.
    #[serde(skip)]
    pub tombstone_horizon: Offset,
}

impl Fetched {
    /// No batches of a partition that has these offsets.
    pub fn empty(start: Offset, end: Offset) -> Self {
        Self { start, end, batches: Vec::new(), lost_until: None, tombstone_horizon: Offset(0) }
    }
}

impl Body for Fetched {
    fn payloads(&mut self, visit: &mut dyn FnMut(&mut Payload)) {
        self.batches.iter_mut().for_each(visit);
    }

    fn write_tagged(&self, out: &mut Vec<u8>) {
        write_unless_default(out, 1, &self.tombstone_horizon);
    }

    fn read_tagged(&mut self, sections: &mut Sections<'_>) -> Result<(), SectionError> {
        sections.take(1).map(|horizon| self.tombstone_horizon = horizon.unwrap_or_default())
    }
}

/// A position in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OffsetSpec {
    /// Its first offset.
    Start,
    /// The offset after its last committed record.
    End,
    /// The first record whose timestamp is this or later, or else the end.
    Time(Timestamp),
    /// This offset, or the nearer of the start and the end if it lies outside them.
    Offset(Offset),
    /// The first record that a leader of a later term has logged, or else the end.
    AfterTerm(Term),
    /// The first record that has the largest timestamp, or else the end. A release of format 1 cannot read it.
    MaxTime,
}

messages! {
    /// A batch is on the disks of a majority.
    pub struct Produced {
        /// The offset of its first record.
        pub offset: Offset,
    } tagged {
        /// The partition's first offset. The tagged fields of an outcome do not leave the node.
        1 => pub start: Offset,
        /// The time that the leader has given the records, in a topic with append times.
        2 => pub append_time: Option<Timestamp>,
    }

    /// Reads committed records. It is answered when any partition has records or an error, or when the wait ends.
    pub struct Fetch {
        /// The group that the reader is a member of. Each partition then carries its grant's epoch.
        pub consumer_group: Option<ConsumerGroupId>,
        /// How long to wait for records.
        pub max_wait_ms: u32,
        /// The bytes of batches in the reply, given out in the order of `partitions`. The first batch comes anyway.
        pub max_bytes: u32,
        /// The bytes for one partition. Its first batch may be larger, while `max_bytes` allows.
        pub max_partition_bytes: u32,
        /// Where to read.
        pub partitions: Vec<Part<FetchFrom>>,
    } tagged {
        /// The reader's rack. A follower in it may serve the fetch, and a leader outside it refers to such a follower.
        1 => pub rack: Option<String>,
        /// Whether the reader knows sparse batches. Any other is refused the offsets that compaction has rewritten.
        2 => pub takes_sparse: bool,
    } parts 3

    /// Where to read one partition.
    #[derive(Copy, Default)]
    pub struct FetchFrom {
        /// The first offset wanted.
        pub offset: Offset,
        /// The epoch of the reader's grant. It means nothing without a consumer group.
        pub epoch: Epoch,
    } tagged {
        /// Whether the leader is to serve it, whatever the reader's rack.
        1 => pub at_leader: bool,
        /// The leader's term as the reader knows it. A replica in another term refuses.
        2 => pub term: Option<Term>,
        /// Takes the place of the fetch's `max_partition_bytes`. Only the first batch of the reply may pass it.
        3 => pub max_bytes: Option<u32>,
    }

    /// Asks the leaders of partitions for their offsets and in-sync replicas.
    pub struct DescribePartitions {
        /// The partitions.
        pub partitions: Vec<Part<()>>,
    }

    /// A partition, as its leader sees it.
    pub struct PartitionReport {
        /// The leader's term.
        pub term: Term,
        /// Its first offset.
        pub start: Offset,
        /// The offset after its last committed record.
        pub end: Offset,
        /// The nodes whose replicas keep up, the leader's among them.
        pub in_sync: Vec<NodeId>,
        /// While a new replica catches up, the percentage of the log that it holds.
        pub copied: Option<u8>,
    }

    /// Resolves positions to offsets.
    pub struct FindOffsets {
        /// The places.
        pub partitions: Vec<Part<OffsetSpec>>,
    }

    /// The offset of a position.
    #[derive(Default)]
    pub struct FoundOffset {
        /// The offset.
        pub offset: Offset,
        /// For [`OffsetSpec::Time`] and [`OffsetSpec::Offset`], when the leader logged the record there, if there is
        /// one.
        pub logged_at: Option<Timestamp>,
        /// For [`OffsetSpec::Time`], the record's own timestamp, and likewise for [`OffsetSpec::MaxTime`]. `None` if
        /// there is no such record.
        pub record_time: Option<Timestamp>,
    } tagged {
        /// The term of the record that was found by time. For the start, that of the log's first entry.
        1 => pub term: Option<Term>,
    }

    /// Deletes the records before an offset, which must not lie beyond the end.
    pub struct Trim {
        /// The new first offset of each partition. A start never moves back.
        pub partitions: Vec<Part<Offset>>,
    }

    /// A partition after a trim.
    pub struct Trimmed {
        /// Its first offset.
        pub start: Offset,
    }

    /// Raises the fences of partitions to the epochs of new grants. A retry is harmless.
    pub struct Claim {
        /// The consumer group.
        pub consumer_group: ConsumerGroupId,
        /// The member that holds the grants, or `None` after a reset.
        pub member: Option<MemberId>,
        /// The epoch of each grant.
        pub partitions: Vec<Part<Epoch>>,
    }

    /// How far a consumer group has come in a partition.
    pub struct Progress {
        /// The next offset to read, if the group has ever committed one.
        pub committed: Option<Offset>,
        /// The partition's first offset.
        pub start: Offset,
        /// The offset after its last committed record.
        pub end: Offset,
    }

    /// Stores a consumer group's offsets in claimed partitions.
    pub struct Commit {
        /// The consumer group.
        pub consumer_group: ConsumerGroupId,
        /// The offsets.
        pub partitions: Vec<Part<CommitAt>>,
    }

    /// One partition's commit.
    #[derive(Copy)]
    pub struct CommitAt {
        /// The epoch that the partition was claimed with.
        pub epoch: Epoch,
        /// Rises with each commit under that epoch, from 1. A retry repeats it with the same offset.
        pub number: u64,
        /// The next offset to read.
        pub offset: Offset,
    }

    /// Reads a consumer group's offsets, once each leader has made sure that it still leads.
    pub struct FetchOffsets {
        /// The consumer group.
        pub consumer_group: ConsumerGroupId,
        /// The partitions.
        pub partitions: Vec<Part<()>>,
    }

    /// Like [`FetchOffsets`], for monitoring. It wakes no follower, so a deposed leader may give an old answer.
    pub struct ReadLag {
        /// The consumer group.
        pub consumer_group: ConsumerGroupId,
        /// The partitions.
        pub partitions: Vec<Part<()>>,
    }

    /// How far a consumer group is behind in a partition.
    pub struct PartitionLag {
        /// How far it has come.
        pub progress: Progress,
        /// The records that it has yet to commit. The offsets of a gap do not count.
        pub records: u64,
    }

    /// Gives up the damaged entries of which every replica has said that it has no good copy. Readers then skip them.
    pub struct AcceptLoss {
        /// Whether only to tell what would be given up.
        pub dry_run: bool,
        /// The partitions.
        pub partitions: Vec<Part<()>>,
    }

    /// What a partition has lost.
    pub struct Losses {
        /// The first offset of each damaged range, and the one after it. They are equal if it held no records.
        pub ranges: Vec<(Offset, Offset)>,
    }
}

impl Produced {
    /// All that travels of it.
    pub fn at(offset: Offset) -> Self {
        Self { offset, start: Offset(0), append_time: None }
    }
}
