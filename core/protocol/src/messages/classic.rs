//! Messages of Kafka's classic groups, in which one member computes the assignment for all.

use crate::{ConsumerGroupId, QualifiedName, TopicId, UserId};

messages! {
    /// Who a Kafka client says it is in a group.
    pub struct KafkaSession {
        /// Its member id.
        pub member: String,
        /// Its stable name, if it has one.
        pub instance: Option<String>,
        /// The generation that it has joined, or its member epoch outside the classic protocol.
        pub generation: i32,
    }

    /// Asks for a place in the group's next generation. It is answered when all members have asked, or time is up.
    pub struct JoinClassicGroup {
        /// The group.
        pub name: QualifiedName,
        /// The id that the member was given, or empty.
        pub member: String,
        /// A stable name. A join under the name of a present member takes over its assignment, with no rebalance.
        pub instance: Option<String>,
        /// What the client calls itself.
        pub client: String,
        /// The member expires when it has been silent for this long.
        pub session_timeout_ms: u32,
        /// How long a rebalance waits for the member.
        pub rebalance_timeout_ms: u32,
        /// What the group is for, such as `consumer`. All members must agree.
        pub kind: String,
        /// The assignors that it can use, the best first.
        pub assignors: Vec<Assignor>,
        /// Whether a new member is first given an id, and joins with that. A lost reply then leaves no member behind.
        pub id_first: bool,
        /// Whether it understands [`ClassicRound::assigned`].
        pub can_skip_assignment: bool,
    } tagged {
        /// The client's address.
        1 => pub host: String,
    }

    /// One way of sharing out a group's work.
    pub struct Assignor {
        /// Its name.
        pub name: String,
        /// What the member tells the leader if this one is chosen.
        pub metadata: Vec<u8>,
    }

    /// The outcome of a join.
    pub struct ClassicJoined {
        /// The member's id.
        pub member: String,
        /// The generation, or `None` if the member is to join again with its id.
        pub round: Option<ClassicRound>,
    }

    /// A generation whose members are settled.
    pub struct ClassicRound {
        /// Its number.
        pub generation: i32,
        /// The assignor that the members have chosen.
        pub assignor: String,
        /// The member that runs it.
        pub leader: String,
        /// Whether the generation has its assignment already, so that the leader need not compute one.
        pub assigned: bool,
        /// For the leader, all members.
        pub members: Vec<RoundMember>,
    }

    /// A member, as its group's leader sees it.
    pub struct RoundMember {
        /// Its id.
        pub id: String,
        /// Its stable name, if it has one.
        pub instance: Option<String>,
        /// What it has sent for the chosen assignor.
        pub metadata: Vec<u8>,
    }

    /// Asks for the member's assignment. It is answered when the leader's assignments are in the log.
    pub struct SyncClassicGroup {
        /// The group.
        pub name: QualifiedName,
        /// The member.
        pub session: KafkaSession,
        /// What it takes the group's kind to be.
        pub kind: Option<String>,
        /// What it takes the chosen assignor to be.
        pub assignor: Option<String>,
        /// From the leader, each member's id and assignment.
        pub assignments: Vec<(String, Vec<u8>)>,
    }

    /// A member's part of a generation.
    pub struct ClassicSynced {
        /// The group's kind.
        pub kind: String,
        /// The chosen assignor.
        pub assignor: String,
        /// What the leader has assigned to the member.
        pub assignment: Vec<u8>,
    }

    /// Keeps a member's session alive. An error tells it to join again.
    pub struct ClassicHeartbeat {
        /// The group.
        pub name: QualifiedName,
        /// The member.
        pub session: KafkaSession,
    }

    /// Removes a member, and starts a rebalance of the others.
    pub struct LeaveClassicGroup {
        /// The group.
        pub name: QualifiedName,
        /// The member's id, or empty for whoever has the stable name.
        pub member: String,
        /// Its stable name, if it has one.
        pub instance: Option<String>,
    }

    /// What the metadata leader logs before any member learns its assignment, when the last member has gone, and when
    /// the first one starts a group.
    pub struct RecordGeneration {
        /// The group, which is created if it is missing.
        pub name: QualifiedName,
        /// Its id, if it is known to have existed. It is then not created anew.
        pub group: Option<ConsumerGroupId>,
        /// The generation, or `None` if there are no members.
        pub generation: Option<ClassicGeneration>,
    } tagged {
        /// The addresses of the generation's members.
        1 => pub hosts: Vec<String>,
        /// Without a generation, the group's kind and the last number that it has used.
        2 => pub empty: Option<(String, i32)>,
    }

    /// A generation with its assignments.
    pub struct ClassicGeneration {
        /// Its number.
        pub number: i32,
        /// The group's kind.
        pub kind: String,
        /// The chosen assignor.
        pub assignor: String,
        /// The member that ran it.
        pub leader: String,
        /// The members, by id.
        pub members: Vec<ClassicMember>,
    }

    /// A member of a generation.
    pub struct ClassicMember {
        /// Its id.
        pub id: String,
        /// The user that joined.
        pub user: UserId,
        /// Its stable name, if it has one.
        pub instance: Option<String>,
        /// What the client calls itself.
        pub client: String,
        /// It expires when it has been silent for this long.
        pub session_timeout_ms: u32,
        /// How long a rebalance waits for it.
        pub rebalance_timeout_ms: u32,
        /// What it has sent for the chosen assignor.
        pub metadata: Vec<u8>,
        /// What the leader has assigned to it.
        pub assignment: Vec<u8>,
        /// The partitions that the assignment names.
        pub partitions: Vec<(TopicId, Vec<u32>)>,
    }
}
