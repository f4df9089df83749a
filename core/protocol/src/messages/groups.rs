//! Messages about the membership of consumer groups.

use serde::{Deserialize, Serialize};

use super::{Placement, WriteId};
use crate::{ConsumerGroupId, Epoch, MemberId, QualifiedName, Revision, TopicId};

/// How the members of a consumer group share out its partitions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupProtocol {
    /// The members are native clients, or there are none and the last were not classic.
    Native,
    /// Some or all members speak Kafka's consumer protocol, in which the broker assigns.
    Consumer,
    /// The members speak Kafka's classic protocol, in which one member assigns for all, or the last ones did.
    Classic {
        /// What the group is for, such as `consumer`.
        kind: String,
        /// The assignor that they have chosen.
        assignor: String,
    },
}

/// The rebalance state of a consumer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupState {
    /// It has no members.
    Empty,
    /// Every partition is where it is to be.
    Stable,
    /// Some partitions are being handed over.
    Reconciling,
    /// The members of a classic group are joining its next generation.
    Joining,
    /// They await their assignments.
    Syncing,
}

messages! {
    /// Creates a consumer group without members.
    pub struct CreateConsumerGroup {
        /// Names this write.
        pub write: WriteId,
        /// The group.
        pub name: QualifiedName,
        /// The topics that its members share.
        pub topics: Vec<QualifiedName>,
    }

    /// A new consumer group.
    pub struct ConsumerGroupCreated {
        /// Its id.
        pub id: ConsumerGroupId,
    }

    /// Deletes a consumer group and its offsets. Its members get an error.
    pub struct DeleteConsumerGroup {
        /// Names this write.
        pub write: WriteId,
        /// The group.
        pub name: QualifiedName,
    }

    /// Deletes a consumer group and its offsets, unless it has members.
    pub struct DeleteEmptyGroup {
        /// Names this write.
        pub write: WriteId,
        /// The group.
        pub name: QualifiedName,
    }

    /// Lists the consumer groups of all streams.
    pub struct ListConsumerGroups {
        /// The last name of the previous page.
        pub after: Option<QualifiedName>,
    }

    /// A line of the list of consumer groups.
    pub struct ConsumerGroupSummary {
        /// Its id.
        pub id: ConsumerGroupId,
        /// Its name.
        pub name: QualifiedName,
        /// Rises each time the target assignment is computed anew.
        pub generation: u64,
        /// How many members it has.
        pub members: u32,
        /// Its topics.
        pub topics: Vec<(TopicId, QualifiedName)>,
        /// What its members speak.
        pub protocol: GroupProtocol,
        /// Whether it is rebalancing.
        pub state: GroupState,
    }

    /// Asks who owns what in a consumer group.
    pub struct DescribeConsumerGroup {
        /// The group.
        pub name: QualifiedName,
    }

    /// A consumer group's members and partitions. Its offsets are at the partitions.
    pub struct ConsumerGroupDescription {
        /// The group.
        pub summary: ConsumerGroupSummary,
        /// Its members, by id.
        pub members: Vec<MemberDescription>,
        /// For each of the summary's topics, its partitions in order.
        pub partitions: Vec<Vec<Ownership>>,
    } tagged {
        /// Where each of the members runs. Empty if that is known of none.
        1 => pub origins: Vec<MemberOrigin>,
        /// While a classic group rebalances, its members as they are now. `members` has its last complete generation.
        2 => pub rebalancing: Vec<RebalancingMember>,
    }

    /// Where a Kafka client runs.
    #[derive(Default)]
    pub struct MemberOrigin {
        /// The address that it has joined from, or empty.
        pub host: String,
        /// The rack that it has named.
        pub rack: Option<String>,
    }

    /// A member of a classic group that is rebalancing.
    pub struct RebalancingMember {
        /// The id that it knows itself by.
        pub id: String,
        /// Its stable name, if it has one.
        pub instance: Option<String>,
        /// What the client calls itself.
        pub client: String,
        /// The address that it has joined from, or empty.
        pub host: String,
    }

    /// One member.
    pub struct MemberDescription {
        /// Its id.
        pub id: MemberId,
        /// Its stable name, if it has one.
        pub instance: Option<String>,
        /// Set if it is a Kafka client.
        pub kafka: Option<KafkaMember>,
    }

    /// A member, as Kafka's tools show it.
    pub struct KafkaMember {
        /// The id that it knows itself by.
        pub id: String,
        /// What the client calls itself.
        pub client: String,
        /// In a classic group, what it has told the leader.
        pub metadata: Vec<u8>,
        /// In a classic group, what the leader has assigned to it.
        pub assignment: Vec<u8>,
    }

    /// Who has a partition. It is revoking while it has an owner that is not its target.
    pub struct Ownership {
        /// Where the partition is.
        pub placement: Placement,
        /// The member that may commit it.
        pub owner: Option<MemberId>,
        /// The member that is to have it.
        pub target: Option<MemberId>,
    }

    /// Joins a consumer group, and creates it if it is missing.
    pub struct JoinConsumerGroup {
        /// The group.
        pub name: QualifiedName,
        /// The topics to read. None at all means those that the group has. In format 1 all members must agree.
        pub topics: Vec<QualifiedName>,
        /// Random, and new for each session. A second join with the same token changes nothing.
        pub token: u128,
        /// A stable name. A join under the name of a present member takes over its partitions, with no rebalance.
        pub instance: Option<String>,
        /// Set by a consumer that lost its session in this group. Such a join is refused if the group has been
        /// deleted, or if another process holds the instance name.
        pub rejoining: Option<ConsumerGroupId>,
        /// The member expires when it has sent no sync for this long.
        pub session_timeout_ms: u32,
        /// A revoking partition is taken from the member after this long.
        pub revocation_timeout_ms: u32,
    }

    /// Joins a consumer group to read topics by name prefix, or adds those that have been created since.
    pub struct Subscribe {
        /// The join. Its topics are read too, and may be none.
        pub join: JoinConsumerGroup,
        /// Whether the session of that join is to read more. It is then not started if it has ended.
        pub renewal: bool,
        /// Each stands for those topics of its stream that start with its name, and that the user may consume.
        pub prefixes: Vec<QualifiedName>,
    }

    /// A session in a consumer group.
    #[derive(Copy, PartialOrd, Ord)]
    pub struct Joined {
        /// The group.
        pub group: ConsumerGroupId,
        /// The member.
        pub member: MemberId,
    }

    /// Ends a session. Its partitions move at once, so commit first.
    pub struct LeaveConsumerGroup {
        /// Names this write.
        pub write: WriteId,
        /// The session.
        pub session: Joined,
    }

    /// A member's heartbeat, and a long poll for a change of its grants.
    pub struct SyncConsumerGroup {
        /// The session.
        pub session: Joined,
        /// The `version` of the grants that the member holds, or 0.
        pub known: Revision,
        /// How long to wait for a change. The leader waits a third of the session timeout at most.
        pub max_wait_ms: u32,
    }

    /// A member's grants.
    pub struct Synced {
        /// The revision that last changed them.
        pub version: Revision,
        /// All of its grants, or `None` if `version` is not later than what the member knows.
        pub topics: Option<Vec<TopicGrants>>,
    }

    /// A member's grants in one topic. Every topic that it reads is listed, also with no grants.
    pub struct TopicGrants {
        /// The topic's id.
        pub id: TopicId,
        /// Its name.
        pub name: QualifiedName,
        /// The partitions that the member owns, in order.
        pub grants: Vec<Grant>,
    }

    /// A partition that a member owns.
    pub struct Grant {
        /// The partition's number.
        pub partition: u32,
        /// Where it is.
        pub placement: Placement,
        /// The epoch for its claim, fetches, commits and release.
        pub epoch: Epoch,
        /// Whether the member is to commit what it has finished with and release the partition.
        pub revoking: bool,
    }

    /// Gives partitions up. Each goes to its target under a new epoch, even if the target is the same member by now.
    pub struct ReleasePartitions {
        /// The session.
        pub session: Joined,
        /// The grants. One that has already ended is passed over, so a retry is harmless.
        pub partitions: Vec<Release>,
    }

    /// One grant to give up.
    pub struct Release {
        /// The topic.
        pub topic: TopicId,
        /// The partition's number.
        pub partition: u32,
        /// The grant's epoch.
        pub epoch: Epoch,
    }

    /// Grants all partitions of a group without members to the caller, which then claims and commits them.
    pub struct ResetConsumerGroup {
        /// Names this write.
        pub write: WriteId,
        /// The group.
        pub name: QualifiedName,
    }

    /// The right to set a group's offsets, until a member joins.
    pub struct ResetGranted {
        /// The group.
        pub group: ConsumerGroupId,
        /// The epoch to claim and commit with.
        pub epoch: Epoch,
    }

    /// What the metadata leader logs for each hour that it leads while unused consumer groups or cached replies need
    /// ageing.
    pub struct AdvanceClock {}

    /// What the metadata leader logs when a session times out.
    pub struct ExpireMember {
        /// The session.
        pub session: Joined,
    }

    /// What the metadata leader logs when a member has not released in time.
    pub struct ForceTransfer {
        /// The session.
        pub session: Joined,
        /// The member loses the partitions that have been revoking since this revision or an earlier one.
        pub since: Revision,
    }
}
