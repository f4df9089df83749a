//! Messages for the members that speak Kafka's consumer protocol, in which the broker assigns the partitions.

use crate::{QualifiedName, TopicId};

messages! {
    /// Joins a consumer group, stays in it, gives partitions up, or leaves. A retry is harmless.
    pub struct ConsumerHeartbeat {
        /// The group. Joining creates it if it is missing.
        pub name: QualifiedName,
        /// The id that the member has chosen for itself.
        pub member: String,
        /// The name of its client, for descriptions.
        pub client: String,
        /// The last [`ConsumerAssigned::epoch`] that it has seen, or one of this type's constants.
        pub epoch: i32,
        /// A stable name. A join under the name of a present member takes over its partitions.
        pub instance: Option<String>,
        /// On joining, how long it may go without a heartbeat.
        pub session_timeout_ms: u32,
        /// On joining, how long it may take to give a partition up.
        pub revocation_timeout_ms: u32,
        /// The topics of the group's stream that it reads, or `None` if they are unchanged. They need not exist.
        pub topics: Option<Vec<String>>,
        /// The partitions that it holds, or `None` if they are unchanged.
        pub owned: Option<Vec<(TopicId, Vec<u32>)>>,
    }

    /// What a member is to hold.
    pub struct ConsumerAssigned {
        /// The epoch for its next heartbeats and commits.
        pub epoch: i32,
        /// Its partitions, or `None` if it knows them.
        pub partitions: Option<Vec<(TopicId, Vec<u32>)>>,
        /// Whether more are to come as soon as other members have given them up.
        pub awaiting: bool,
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
