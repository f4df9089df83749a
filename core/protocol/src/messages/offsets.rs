//! Messages through which Kafka's clients, which know nothing of grants, reach a consumer group's offsets.

use super::KafkaSession;
use crate::{ConsensusGroupId, ConsumerGroupId, Epoch, ErrorCode, MemberId, QualifiedName, TopicId};

messages! {
    /// Asks under which epochs and number a Kafka client may commit partitions.
    pub struct PrepareCommit {
        /// The group, which is created if it is missing and there is no session.
        pub name: QualifiedName,
        /// The member. Without one, the group must have no members.
        pub session: Option<KafkaSession>,
        /// The partitions.
        pub partitions: Vec<ConsensusGroupId>,
    }

    /// The outcome of [`PrepareCommit`].
    pub struct CommitPrepared {
        /// `None` if the group first had to take on the topics. It has, so ask again.
        pub permit: Option<CommitPermit>,
    } tagged {
        /// The partitions that the permit refuses because another member owns them, with their owners' epochs. The
        /// client may move those forward.
        1 => pub of_others: Vec<(ConsensusGroupId, Epoch)>,
    }

    /// What to claim and commit with.
    pub struct CommitPermit {
        /// The group.
        pub group: ConsumerGroupId,
        /// The member that holds the grants, or `None` if one epoch holds all partitions.
        pub member: Option<MemberId>,
        /// The commit's number, which is higher than that of any earlier permit.
        pub number: u64,
        /// For each partition of the request, its epoch or why it may not be committed.
        pub epochs: Vec<Result<Epoch, ErrorCode>>,
    }

    /// Asks how a Kafka client is to read a group's offsets.
    pub struct LocateOffsets {
        /// The group.
        pub name: QualifiedName,
        /// The member, if the client names one. Members of a classic group do not.
        pub session: Option<KafkaSession>,
        /// Answer only once confirmed as the leader. For a caller that will say that a topic has no offsets.
        pub logged: bool,
    }

    /// How to read a group's offsets. Whoever may have come to own a partition claims it, which fences the former
    /// owner.
    pub struct OffsetsLocated {
        /// The group.
        pub group: ConsumerGroupId,
        /// Its topics.
        pub topics: Vec<TopicId>,
        /// The epoch that holds all partitions, if the caller has a member in a classic generation.
        pub shared: Option<Epoch>,
        /// The member that holds `grants`.
        pub member: Option<MemberId>,
        /// The partitions that the member owns, with their epochs.
        pub grants: Vec<(ConsensusGroupId, Epoch)>,
    } tagged {
        /// The other topics that it may have offsets in.
        1 => pub unread: Vec<(TopicId, QualifiedName)>,
    }

    /// What the metadata leader logs before a commit to topics for which the group has no epoch.
    pub struct OpenOffsets {
        /// The group, which is created if it is missing.
        pub name: QualifiedName,
        /// The topics that it takes on.
        pub topics: Vec<TopicId>,
    }
}
