//! For each operation, the least that it needs and a request that succeeds. A new one does not compile without them.

use corelog_protocol::credentials::{MIN_ITERATIONS, Mechanism, TokenHash, Verifier, new_token};
use corelog_protocol::messages::*;
use corelog_protocol::{
    Acl, Epoch, ErrorCode, NodeId, Offset, Operation, QualifiedName, Reply, Request, Revision, Right, Timestamp,
};
use corelog_tests::{batch, fetch, join_request, name, new_topic, one, password_of, privileges, produce, unaltered};

use super::table::{AccessCluster, TOPIC};

const MINUTE_MS: u32 = 60_000;

// What the cases need. `NEW` stands for the name of what a case makes or acts on.
const WATCHER: &[&str] = &["describe cluster"];
const MANAGER: &[&str] = &["manage cluster"];
const STREAM_OWNER: &[&str] = &["manage stream:NEW"];
const NEW_TOPIC_OWNER: &[&str] = &["manage topic:NEW"];
const TOPIC_OWNER: &[&str] = &["manage topic:orders"];
const TOPIC_WATCHER: &[&str] = &["describe topic:orders"];
const WRITER: &[&str] = &["produce topic:orders"];
const GROUP_OWNER: &[&str] = &["manage group:NEW"];
const GROUP_WATCHER: &[&str] = &["describe group:NEW"];
const PARTAKER: &[&str] = &["consume group:NEW"];
const SUBSCRIBER: &[&str] = &["consume group:NEW", "describe topic:orders"];
const MEMBER: &[&str] = &["consume group:NEW", "consume topic:orders"];

#[allow(clippy::large_enum_variant, reason = "nearly every case has a request")]
pub enum Case {
    /// It comes before the login, or is the login.
    Handshake,
    Internal,
    /// A request, and whether its reply holds what was asked for.
    Guarded(Request, fn(Reply) -> Result<(), ErrorCode>),
}

/// Grants what the operation needs, and makes what it acts on.
pub fn case(operation: Operation, cluster: &mut AccessCluster) -> Case {
    use Operation as O;
    let (write, partition, orders) = (cluster.world.write_id(), cluster.partition, name(TOPIC));
    let (text, new) = (cluster.name.clone(), name(&cluster.name));
    let (join, reading) = (join_request(&text, TOPIC, 1), privileges(&["consume cluster"]));
    match operation {
        O::Hello | O::Login => Case::Handshake,
        O::DescribeShard => cluster.needs(WATCHER).whole(|_| DescribeShard {}),
        O::MeasureShard => cluster.needs(WATCHER).whole(|_| MeasureShard { rows: 1 }),
        O::DescribeCluster => cluster.whole(|_| DescribeCluster {}),
        O::DescribeNode => cluster.needs(WATCHER).whole(|_| DescribeNode { node: NodeId(1) }),
        O::DescribeDisk => cluster.needs(WATCHER).whole(|_| DescribeDisk {}),
        O::DescribeQuorum => cluster.needs(WATCHER).whole(|_| DescribeQuorum {}),
        O::ElectPreferred => cluster.needs(MANAGER).parts(|_| ElectPreferred { partitions: one(partition, ()) }),
        O::Reassign => {
            let partitions = vec![(0, Reassignment::Unpin)];
            cluster.needs(MANAGER).whole(|_| Reassign { write, name: orders, partitions })
        }
        O::ListPins => cluster.needs(TOPIC_WATCHER).whole(|_| ListPins { name: orders }),
        O::DescribeReplicas => {
            cluster.needs(TOPIC_WATCHER).parts(|_| DescribeReplicas { partitions: one(partition, ()) })
        }
        O::SetNodeState => {
            cluster.needs(MANAGER).whole(|_| SetNodeState { write, node: NodeId(1), state: NodeState::Active })
        }

        O::CreateStream => cluster.needs(STREAM_OWNER).whole(|_| CreateStream { write, name: text }),
        O::DeleteStream => cluster.needs(STREAM_OWNER).whole(|it| DeleteStream { write, name: it.stream() }),
        O::ListStreams => {
            cluster.needs(&["describe stream:default"]);
            Case::Guarded(ListStreams { after: None }.into(), |it| {
                listed(matches!(it, Reply::ListStreams(it) if it.items.len() == 1))
            })
        }
        O::CreateTopic => cluster.needs(NEW_TOPIC_OWNER).whole(|_| new_topic(write, &text, 1)),
        O::DeleteTopic => cluster.needs(NEW_TOPIC_OWNER).whole(|it| DeleteTopic { write, name: it.topic() }),
        O::ListTopics => {
            cluster.needs(TOPIC_WATCHER);
            Case::Guarded(ListTopics { after: None }.into(), |it| {
                listed(matches!(it, Reply::ListTopics(it) if !it.items.is_empty()))
            })
        }
        O::DescribeTopic => cluster.needs(TOPIC_WATCHER).whole(|_| DescribeTopic { name: orders, known: Revision(0) }),
        O::AddPartitions => {
            cluster.needs(NEW_TOPIC_OWNER).whole(|it| AddPartitions { write, name: it.topic(), total: 3 })
        }
        O::RemovePartitions => {
            cluster.needs(NEW_TOPIC_OWNER).whole(|it| RemovePartitions { write, name: it.topic(), total: 1 })
        }
        O::AllocateProducer => cluster.needs(WRITER).whole(|_| AllocateProducer {}),
        O::AlterTopic => {
            cluster.needs(TOPIC_OWNER).whole(|_| AlterTopic { write, name: orders, replace: true, changes: Vec::new() })
        }
        O::DeclareTopic => cluster.needs(NEW_TOPIC_OWNER).whole(|_| DeclareTopic::from(new_topic(write, &text, 1))),
        O::PlacePartitions => cluster.needs(NEW_TOPIC_OWNER).whole(|it| PlacePartitions {
            growth: AddPartitions { write, name: it.topic(), total: 3 },
            nodes: vec![[1, 2, 3].map(NodeId).into()],
        }),
        O::DescribeSettings => cluster.needs(TOPIC_WATCHER).whole(|_| DescribeSettings { name: orders }),
        O::AlterNode => {
            cluster.needs(MANAGER).whole(|_| AlterNode { write, node: None, replace: true, changes: Vec::new() })
        }
        O::SetRetention => {
            cluster.needs(TOPIC_OWNER).whole(|_| SetRetention { write, name: orders, age: Some(None), bytes: None })
        }
        O::SetReplicas => cluster.needs(TOPIC_OWNER).whole(|_| SetReplicas { write, name: orders, replicas: 3 }),

        O::CreateConsumerGroup => {
            let needed = ["manage group:NEW", "consume topic:orders"];
            cluster.needs(&needed).whole(|_| CreateConsumerGroup { write, name: new, topics: vec![orders] })
        }
        O::DeleteConsumerGroup => {
            cluster.needs(GROUP_OWNER).whole(|it| DeleteConsumerGroup { write, name: it.group() })
        }
        O::DeleteEmptyGroup => cluster.needs(GROUP_OWNER).whole(|it| DeleteEmptyGroup { write, name: it.group() }),
        O::AlterConsumerGroup => cluster.needs(GROUP_OWNER).whole(|_| AlterConsumerGroup {
            write,
            name: new,
            session_timeout_ms: Some(Some(MINUTE_MS)),
            heartbeat_interval_ms: None,
        }),
        O::ResetConsumerGroup => cluster.needs(GROUP_OWNER).whole(|it| ResetConsumerGroup { write, name: it.group() }),
        O::DescribeConsumerGroup => cluster.needs(GROUP_WATCHER).whole(|it| DescribeConsumerGroup { name: it.group() }),
        O::ListConsumerGroups => {
            cluster.needs(GROUP_WATCHER).group();
            Case::Guarded(ListConsumerGroups { after: None }.into(), |it| {
                listed(matches!(it, Reply::ListConsumerGroups(it) if !it.items.is_empty()))
            })
        }
        O::JoinConsumerGroup => cluster.needs(MEMBER).whole(|_| join),
        O::Subscribe => cluster.needs(MEMBER).whole(|_| Subscribe { join, renewal: false, prefixes: Vec::new() }),
        O::LeaveConsumerGroup => {
            cluster.needs(PARTAKER).whole(|it| LeaveConsumerGroup { write, session: it.member().0 })
        }
        O::SyncConsumerGroup => cluster.needs(MEMBER).whole(|it| sync(it.member().0)),
        O::ReleasePartitions => {
            cluster.needs(PARTAKER).whole(|it| ReleasePartitions { session: it.member().0, partitions: Vec::new() })
        }

        O::JoinClassicGroup => cluster.needs(PARTAKER).whole(|it| it.classic_join_request()),
        O::SyncClassicGroup => cluster.needs(PARTAKER).whole(|it| it.classic_member()),
        O::ClassicHeartbeat => {
            cluster.needs(PARTAKER).whole(|it| ClassicHeartbeat { name: new, session: it.settled_classic_member() })
        }
        O::LeaveClassicGroup => cluster.needs(PARTAKER).whole(|it| LeaveClassicGroup {
            name: new,
            member: it.settled_classic_member().member,
            instance: None,
        }),
        O::PrepareCommit => {
            cluster.needs(MEMBER).whole(|_| PrepareCommit { name: new, session: None, partitions: vec![partition] })
        }
        O::LocateOffsets => {
            cluster.needs(GROUP_WATCHER).whole(|it| LocateOffsets { name: it.group(), session: None, logged: false })
        }
        O::BeginOffsetDeletion => cluster
            .needs(&["delete group:NEW", "consume topic:orders"])
            .whole(|it| BeginOffsetDeletion { name: it.group(), topic: orders, whole: true }),
        O::FinishOffsetDeletion => cluster
            .needs(&["delete group:NEW", "consume topic:orders"])
            .whole(|it| FinishOffsetDeletion { name: it.group(), topic: orders, epoch: Epoch(1) }),
        O::ConsumerHeartbeat => cluster.needs(SUBSCRIBER).whole(|_| ConsumerHeartbeat {
            name: new,
            member: text,
            client: "test".into(),
            epoch: ConsumerHeartbeat::JOIN,
            instance: None,
            session_timeout_ms: MINUTE_MS,
            revocation_timeout_ms: MINUTE_MS,
            topics: Some(vec![TOPIC.into()]),
            owned: Some(Vec::new()),
            ..Default::default()
        }),

        O::CreateUser => {
            cluster.needs(MANAGER).whole(|_| CreateUser { write, name: text, password: None, home: None, sha256: None })
        }
        O::DeleteUser => cluster.needs(MANAGER).whole(|it| DeleteUser { write, name: it.user() }),
        O::ListUsers => {
            cluster.needs(MANAGER);
            Case::Guarded(ListUsers { after: None }.into(), |it| {
                listed(matches!(it, Reply::ListUsers(it) if it.items.len() > 1))
            })
        }
        O::SetPassword => {
            let password = Verifier::new(&password_of(&text), MIN_ITERATIONS).unwrap();
            cluster.needs(MANAGER).whole(|it| SetPassword { write, user: Some(it.user()), password, sha256: None })
        }
        O::SetVerifier => {
            let (mechanism, verifier) = (Mechanism::Sha512, Verifier::new(&password_of(&text), MIN_ITERATIONS).ok());
            cluster.needs(MANAGER).whole(|it| SetVerifier { write, user: it.user(), mechanism, verifier })
        }
        O::AlterUser => {
            cluster.needs(MANAGER).whole(|it| AlterUser { locked: Some(true), ..unaltered(write, &it.user()) })
        }
        O::GrantAccess => {
            cluster.needs(MANAGER).whole(|it| GrantAccess { write, user: it.user(), privileges: reading })
        }
        O::RevokeAccess => {
            let user = cluster.user();
            cluster.by_root(|write| GrantAccess { write, user, privileges: reading.clone() });
            cluster.needs(MANAGER).whole(|_| RevokeAccess { write, user: text, privileges: reading })
        }
        O::CreateAcls => cluster.needs(MANAGER).whole(|_| CreateAcls { write, acls: vec![denial()] }),
        O::DeleteAcls => cluster.needs(MANAGER).whole(|_| DeleteAcls { write, acls: vec![denial()] }),
        O::ListAcls => cluster.needs(MANAGER).whole(|_| ListAcls { after: None }),
        O::CreateToken => cluster.needs(MANAGER).whole(|it| token(write, it.user())),
        O::DeleteToken => {
            let user = cluster.user();
            cluster.by_root(|write| token(write, user));
            cluster.needs(MANAGER).whole(|_| DeleteToken { write, user: Some(text), name: "ci".into() })
        }
        O::ListTokens => cluster.needs(MANAGER).whole(|it| ListTokens { user: Some(it.user()) }),

        O::Produce => cluster.needs(WRITER).parts(|_| produce(partition, batch(&["paid"], None))),
        O::ProduceAt => cluster.needs(WRITER).parts(|it| {
            let end = it.world.ok(it.world.caller().ask(FindOffsets { partitions: one(partition, OffsetSpec::End) }));
            ProduceAt { partitions: one(partition, BatchAt { offset: end.offset, batch: batch(&["paid"], None) }) }
        }),
        O::Get => cluster.needs(&["consume topic:orders"]).parts(|_| Get { partitions: one(partition, "key".into()) }),
        // No later case produces, so the topic can stay compacted.
        O::Compact => cluster.needs(TOPIC_OWNER).parts(|it| {
            let changes = vec![("cleanup.policy".to_owned(), SettingChange::Set("compact".to_owned()))];
            it.by_root(|write| AlterTopic { write, name: orders, replace: false, changes });
            Compact { partitions: one(partition, None) }
        }),
        O::Fetch => cluster.needs(MEMBER).parts(|it| {
            let (session, epoch) = it.claimant();
            let partitions = one(partition, FetchFrom { epoch, ..FetchFrom::default() });
            Fetch { consumer_group: Some(session.group), partitions, ..fetch(partition, 0, 1) }
        }),
        O::DescribePartitions => {
            cluster.needs(TOPIC_WATCHER).parts(|_| DescribePartitions { partitions: one(partition, ()) })
        }
        O::FindOffsets => cluster
            .needs(&["consume topic:orders"])
            .parts(|_| FindOffsets { partitions: one(partition, OffsetSpec::End) }),
        O::Trim => cluster.needs(TOPIC_OWNER).parts(|_| Trim { partitions: one(partition, Offset(0)) }),
        O::AcceptLoss => {
            cluster.needs(TOPIC_OWNER).parts(|_| AcceptLoss { dry_run: true, partitions: one(partition, ()) })
        }
        O::Claim => cluster.needs(MEMBER).parts(|it| {
            let (session, epoch) = it.member();
            it.claim(session, epoch)
        }),
        O::Commit => cluster.needs(MEMBER).parts(|it| {
            let (session, epoch) = it.claimant();
            let partitions = one(partition, CommitAt { epoch, number: 1, offset: Offset(0) });
            Commit { consumer_group: session.group, partitions }
        }),
        O::StoreOffsets => cluster.needs(MEMBER).parts(|it| {
            let (session, epoch) = it.member();
            StoreOffsets {
                consumer_group: session.group,
                partitions: one(partition, CommitAt { epoch, number: 1, offset: Offset(0) }.into()),
            }
        }),
        O::FetchOffsets | O::ReadLag | O::ReadOffsets => {
            let created = cluster.by_root(|write| CreateConsumerGroup { write, name: new, topics: vec![orders] });
            let consumer_group = created.id;
            let needed = ["describe group:NEW", "describe topic:orders"];
            if operation == O::ReadLag {
                cluster.needs(&needed).parts(|_| ReadLag { consumer_group, partitions: one(partition, ()) })
            } else if operation == O::ReadOffsets {
                cluster.needs(&needed).parts(|_| ReadOffsets { consumer_group, partitions: one(partition, ()) })
            } else {
                cluster.needs(&needed).parts(|_| FetchOffsets { consumer_group, partitions: one(partition, ()) })
            }
        }

        O::EnrollNode
        | O::CreateTopicWithAssignments
        | O::AddPartitionsWithAssignments
        | O::DeclareTopicWithAssignments
        | O::PlacePartitionsWithAssignments
        | O::ExpireMember
        | O::ForceTransfer
        | O::Rearrange
        | O::FinishMoves
        | O::ForgetNode
        | O::SeedRoot
        | O::RecordGeneration
        | O::AdvanceClock
        | O::ConfirmAccess
        | O::OpenOffsets => Case::Internal,
    }
}

/// A listing refuses by leaving out.
fn listed(is_there: bool) -> Result<(), ErrorCode> {
    if is_there { Ok(()) } else { Err(ErrorCode::Denied) }
}

fn denial() -> Acl {
    Acl { user: None, scope: "topic:secrets".parse().unwrap(), right: Right::Consume, denies: true }
}

fn sync(session: Joined) -> SyncConsumerGroup {
    SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 }
}

fn token(write: WriteId, user: String) -> CreateToken {
    CreateToken { write, user: Some(user), name: "ci".into(), hash: TokenHash::of(&new_token()), expires: Timestamp(0) }
}

impl AccessCluster {
    fn whole<R: Into<Request>>(&mut self, request: impl FnOnce(&mut Self) -> R) -> Case {
        Case::Guarded(request(self).into(), |_| Ok(()))
    }

    fn parts<C: PartitionCall>(&mut self, request: impl FnOnce(&mut Self) -> C) -> Case {
        let verdict = |reply| C::unwrap(reply).unwrap().partitions.remove(0).map(drop).map_err(|error| error.code);
        Case::Guarded(request(self).into(), verdict)
    }

    fn stream(&mut self) -> String {
        let name = self.name.clone();
        self.by_root(|write| CreateStream { write, name });
        self.name.clone()
    }

    fn topic(&mut self) -> QualifiedName {
        let topic = self.name.clone();
        self.by_root(|write| new_topic(write, &topic, 2));
        name(&topic)
    }

    fn group(&mut self) -> QualifiedName {
        let new = name(&self.name);
        self.by_root(|write| CreateConsumerGroup { write, name: new.clone(), topics: vec![name(TOPIC)] });
        new
    }

    fn user(&mut self) -> String {
        let name = self.name.clone();
        self.by_root(|write| CreateUser { write, name, password: None, home: None, sha256: None });
        self.name.clone()
    }

    /// The user's session in a new group, and the epoch of its one grant.
    fn member(&mut self) -> (Joined, Epoch) {
        let session = self.by_user(join_request(&self.name, TOPIC, 1));
        (session, self.by_user(sync(session)).topics.unwrap()[0].grants[0].epoch)
    }

    fn claim(&self, session: Joined, epoch: Epoch) -> Claim {
        Claim { consumer_group: session.group, member: Some(session.member), partitions: one(self.partition, epoch) }
    }

    fn claimant(&mut self) -> (Joined, Epoch) {
        let (session, epoch) = self.member();
        self.by_user(self.claim(session, epoch)).partitions.remove(0).unwrap();
        (session, epoch)
    }

    fn classic_join_request(&self) -> JoinClassicGroup {
        JoinClassicGroup {
            name: name(&self.name),
            member: String::new(),
            instance: None,
            client: "test".into(),
            session_timeout_ms: MINUTE_MS,
            rebalance_timeout_ms: MINUTE_MS,
            kind: "connect".into(),
            assignors: vec![Assignor { name: "any".into(), metadata: Vec::new() }],
            id_first: false,
            can_skip_assignment: false,
            host: String::new(),
        }
    }

    /// Joins a new classic group, and gives the sync that comes next.
    fn classic_member(&mut self) -> SyncClassicGroup {
        let ClassicJoined { member, round } = self.by_user(self.classic_join_request());
        let session = KafkaSession { member, instance: None, generation: round.unwrap().generation };
        SyncClassicGroup { name: name(&self.name), session, kind: None, assignor: None, assignments: Vec::new() }
    }

    fn settled_classic_member(&mut self) -> KafkaSession {
        let sync = self.classic_member();
        self.by_user(sync.clone());
        sync.session
    }
}
