//! Messages for the members that speak Kafka's consumer protocol, in which the broker assigns the partitions.

use serde::{Deserialize, Serialize};

use super::{MemberOrigin, WriteId};
use crate::{QualifiedName, TopicId};

/// How the broker shares out a group's partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServerAssignor {
    /// Evenly over all topics, with the fewest moves.
    Uniform,
    /// In consecutive runs, topic by topic. Topics of one size are divided alike, so their records can be joined.
    Range,
}

messages! {
    /// Joins a consumer group, stays in it, gives partitions up, or leaves. A retry is harmless.
    #[derive(Default)]
    pub struct ConsumerHeartbeat {
        /// The group. Joining creates it if it is missing.
        pub name: QualifiedName,
        /// The id that the member has chosen for itself. In a leave, empty stands for the holder of `instance`.
        pub member: String,
        /// The name of its client, for descriptions.
        pub client: String,
        /// The last [`ConsumerAssigned::epoch`] that it has seen, or one of this type's constants.
        pub epoch: i32,
        /// A stable name. A join under the name of a paused or a native member takes over its partitions.
        pub instance: Option<String>,
        /// On joining, how long it may go without a heartbeat.
        pub session_timeout_ms: u32,
        /// On joining, how long it may take to give a partition up.
        pub revocation_timeout_ms: u32,
        /// The topics of the group's stream that it reads, or `None` if they are unchanged. They need not exist.
        pub topics: Option<Vec<String>>,
        /// The partitions that it holds, or `None` if they are unchanged.
        pub owned: Option<Vec<(TopicId, Vec<u32>)>>,
    } tagged {
        /// Boxed, so that it does not make every request larger.
        1 => pub details: Box<HeartbeatDetails>,
    }

    /// What format 2 adds to a heartbeat.
    #[derive(Default)]
    pub struct HeartbeatDetails {
        /// On joining, where the member runs.
        pub origin: MemberOrigin,
        /// It also reads the topics whose whole names match this regular expression. Empty for none, `None` if unchanged.
        pub pattern: Option<String>,
        /// The assignor that it votes for, or `None` if that is unchanged.
        pub assignor: Option<ServerAssignor>,
        /// The topics that its pattern matches, in order, if they have changed. Only the metadata leader sets this.
        pub matched: Option<Vec<TopicId>>,
    }

    /// What a member is to hold.
    pub struct ConsumerAssigned {
        /// The epoch for its next heartbeats and commits.
        pub epoch: i32,
        /// Its partitions, or `None` if it knows them.
        pub partitions: Option<Vec<(TopicId, Vec<u32>)>>,
        /// Whether more are to come as soon as other members have given them up.
        pub awaiting: bool,
    } tagged {
        /// Confirms the heartbeat's pattern or assignor. Around the switch to format 2, they can be lost on the way.
        1 => pub confirmed: bool,
    }

    /// Changes the settings for a group's members of this protocol. The group need not exist, and they outlast it.
    pub struct AlterConsumerGroup {
        /// Names this write.
        pub write: WriteId,
        /// The group.
        pub name: QualifiedName,
        /// How long a member may go without a heartbeat. `None` keeps the setting, and `Some(None)` clears it.
        pub session_timeout_ms: Option<Option<u32>>,
        /// The time between a member's heartbeats, likewise.
        pub heartbeat_interval_ms: Option<Option<u32>>,
    }
}

impl ConsumerHeartbeat {
    /// The epoch of a member that holds nothing, and joins.
    pub const JOIN: i32 = 0;
    /// The epoch of a member that leaves.
    pub const LEAVE: i32 = -1;
    /// The epoch of a member that stops, and leaves its partitions to the next process of its instance name.
    pub const PAUSE: i32 = -2;
}
