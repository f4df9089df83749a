//! A metadata leader whose log commits at once, and shorthands for its requests.

use std::collections::BTreeMap;
use std::fmt::Debug;

use corelog_metadata::{BootstrapConfig, Change, Command, GrantState, Metadata, Plan, Topic, View};
use corelog_protocol::messages::*;
use corelog_protocol::*;

pub type Outcome<T> = Result<T, ServerError>;

pub const LEADER: NodeId = NodeId(1);
pub const USER: UserId = UserId(7);
pub const SENDER: Principal = Principal { user: USER, proof: Proof::Node };

pub fn name(text: &str) -> QualifiedName {
    text.parse().unwrap()
}

pub fn node(id: u32, shards: u16) -> Registration {
    let (address, peer_address) = (format!("n{id}:7400"), format!("n{id}:7401"));
    let (id, directory, formats) = (NodeId(id), DirectoryId(id.into()), Formats::CURRENT);
    Registration { id, directory, shards, address, peer_address, kafka_address: None, rack: None, formats }
}

/// A node of the release that has format 1 only.
pub fn old_node(id: u32, shards: u16) -> Registration {
    Registration { formats: Formats { oldest: 1, newest: 1 }, ..node(id, shards) }
}

pub fn with_new_disk(id: u32, shards: u16, directory: u128) -> EnrollNode {
    EnrollNode { node: Registration { directory: DirectoryId(directory), ..node(id, shards) }, fresh: true }
}

pub fn creation(write: WriteId, name: QualifiedName, partitions: u32) -> CreateTopic {
    CreateTopic { write, name, partitions, replicas: None, retention: Retention::default() }
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Outcome<T>, code: ErrorCode, text: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code == code && error.message.contains(text), "{error:?}");
}

#[derive(Clone)]
pub struct World {
    pub metadata: Metadata,
    /// Those of the last command.
    pub changes: Vec<Change>,
    pub logged_bytes: usize,
    serial: u64,
}

impl World {
    pub fn of(founders: Vec<Registration>) -> Self {
        let metadata = Metadata::found(&BootstrapConfig { cluster: ClusterId(0xc0ffee), founders });
        Self { metadata, changes: Vec::new(), logged_bytes: 0, serial: 0 }
    }

    pub fn with_shards(shards: &[u16]) -> Self {
        Self::of((1..).zip(shards).map(|(id, shards)| node(id, *shards)).collect())
    }

    pub fn new() -> Self {
        Self::with_shards(&[2, 2, 2])
    }

    /// A cluster that has not switched to format 2.
    pub fn upgrading() -> Self {
        Self::of(vec![node(1, 2), node(2, 2), old_node(3, 2)])
    }

    pub fn finish_upgrade(&mut self) {
        self.call(EnrollNode { node: node(3, 2), fresh: false }).unwrap();
    }

    pub fn with_orders(partitions: u32) -> Self {
        let mut world = Self::new();
        world.create_topic("orders", partitions).unwrap();
        world
    }

    pub fn view(&self) -> &View {
        self.metadata.view()
    }

    pub fn write(&mut self) -> WriteId {
        self.serial += 1;
        WriteId { client: ClientId(1), number: self.serial }
    }

    /// The entry that the leader would log.
    pub fn plan(&self, request: impl Into<Request>) -> Request {
        match self.metadata.plan(USER, request.into(), LEADER).unwrap() {
            Plan::Log(request) => request,
            Plan::Answer(reply) => panic!("nothing to log: {reply:?}"),
        }
    }

    pub fn apply(&mut self, request: impl Into<Request>) -> Outcome<Reply> {
        self.apply_as(SENDER, request.into())
    }

    pub fn apply_as(&mut self, principal: Principal, request: Request) -> Outcome<Reply> {
        let entry = Command { principal, request }.encode();
        self.logged_bytes += entry.len();
        self.changes.clear();
        let revision = Revision(self.view().revision().0 + 1);
        self.metadata.apply(revision, Command::decode(&entry).unwrap(), &mut self.changes)
    }

    pub fn call<C: Call>(&mut self, call: C) -> Outcome<C::Reply> {
        self.call_as::<C>(SENDER, call.into())
    }

    /// Makes a call under the next write id.
    pub fn submit<C: Call>(&mut self, make: impl FnOnce(WriteId) -> C) -> Outcome<C::Reply> {
        let call = make(self.write());
        self.call(call)
    }

    pub fn call_as<C: Call>(&mut self, by: Principal, request: Request) -> Outcome<C::Reply> {
        let reply = match self.metadata.plan(by.user, request, LEADER)? {
            Plan::Answer(reply) => reply,
            Plan::Log(request) => self.apply_as(by, request)?,
        };
        Ok(C::unwrap(reply).expect("the reply is that of the call"))
    }

    /// Goes on from a snapshot, as a restarted node or a new leader does.
    pub fn restart(&mut self) {
        let restored = Metadata::restore(&self.metadata.snapshot()).unwrap();
        assert!(restored == self.metadata, "a snapshot holds the whole state");
        self.metadata = restored;
    }

    pub fn create_stream(&mut self, stream: &str) -> Outcome<StreamCreated> {
        self.submit(|write| CreateStream { write, name: stream.to_owned() })
    }

    pub fn delete_stream(&mut self, stream: &str) -> Outcome<Done> {
        self.submit(|write| DeleteStream { write, name: stream.to_owned() })
    }

    pub fn topic_request(&mut self, topic: &str, partitions: u32) -> CreateTopic {
        creation(self.write(), name(topic), partitions)
    }

    pub fn create_topic(&mut self, topic: &str, partitions: u32) -> Outcome<TopicChanged> {
        self.submit(|write| creation(write, name(topic), partitions))
    }

    pub fn create_replicated(&mut self, topic: &str, partitions: u32, replicas: u8) -> Outcome<TopicChanged> {
        self.submit(|write| CreateTopic { replicas: Some(replicas), ..creation(write, name(topic), partitions) })
    }

    pub fn delete_topic(&mut self, topic: &str) -> Outcome<Done> {
        self.submit(|write| DeleteTopic { write, name: name(topic) })
    }

    pub fn grow(&mut self, topic: &str, total: u32) -> Outcome<TopicChanged> {
        self.submit(|write| AddPartitions { write, name: name(topic), total })
    }

    pub fn shrink(&mut self, topic: &str, total: u32) -> Outcome<TopicChanged> {
        self.submit(|write| RemovePartitions { write, name: name(topic), total })
    }

    pub fn topic(&self, topic: &str) -> Topic {
        Topic::clone(self.view().topics().find(|known| known.name == name(topic)).unwrap())
    }

    pub fn create_group(&mut self, group: &str, topics: &[&str]) -> Outcome<ConsumerGroupCreated> {
        let topics = topics.iter().copied().map(name).collect();
        self.submit(|write| CreateConsumerGroup { write, name: name(group), topics })
    }

    pub fn delete_group(&mut self, group: &str) -> Outcome<Done> {
        self.submit(|write| DeleteConsumerGroup { write, name: name(group) })
    }

    pub fn reset(&mut self, group: &str) -> Outcome<ResetGranted> {
        self.submit(|write| ResetConsumerGroup { write, name: name(group) })
    }

    /// A join of the group `billing`.
    pub fn join_request(&mut self, topics: &[&str]) -> JoinConsumerGroup {
        JoinConsumerGroup {
            name: name("billing"),
            topics: topics.iter().copied().map(name).collect(),
            token: self.write().number.into(),
            instance: None,
            rejoining: None,
            session_timeout_ms: 10_000,
            revocation_timeout_ms: 30_000,
        }
    }

    pub fn join_reading(&mut self, topics: &[&str]) -> Outcome<Joined> {
        let request = self.join_request(topics);
        self.call(request)
    }

    pub fn join_as(&mut self, instance: &str, topics: &[&str]) -> Outcome<Joined> {
        let request = self.join_request(topics);
        self.call(JoinConsumerGroup { instance: Some(instance.into()), ..request })
    }

    pub fn join(&mut self) -> Joined {
        self.join_reading(&["orders"]).unwrap()
    }

    /// Members that have completed their handoffs.
    pub fn settled_members<const N: usize>(&mut self) -> [Joined; N] {
        let members = [(); N].map(|()| self.join());
        self.settle();
        members
    }

    pub fn leave(&mut self, session: Joined) -> Outcome<Done> {
        self.submit(|write| LeaveConsumerGroup { write, session })
    }

    pub fn grants(&self, session: Joined) -> Vec<(TopicId, Grant)> {
        let topics = self.view().sync(session, Revision(0)).unwrap().topics.unwrap();
        topics.into_iter().flat_map(|topic| topic.grants.into_iter().map(move |grant| (topic.id, grant))).collect()
    }

    pub fn counts(&self, sessions: &[Joined]) -> Vec<usize> {
        sessions.iter().map(|session| self.grants(*session).len()).collect()
    }

    pub fn revoking(&self, session: Joined) -> Vec<Release> {
        let revoking = self.grants(session).into_iter().filter(|(_, grant)| grant.revoking);
        revoking.map(|(topic, grant)| Release { topic, partition: grant.partition, epoch: grant.epoch }).collect()
    }

    pub fn release_revoking(&mut self, session: Joined) {
        self.call(ReleasePartitions { session, partitions: self.revoking(session) }).unwrap();
    }

    pub fn settle(&mut self) {
        self.view().clone().consumer_groups.sessions().for_each(|session| self.release_revoking(session));
    }

    pub fn check(&self, session: Joined, grant: &Release) -> Outcome<GrantState> {
        self.view().check_grant(session.group, grant.topic, grant.partition, grant.epoch)
    }

    pub fn changed(&self) -> Vec<Joined> {
        self.changes.iter().map(|Change::Member(session)| *session).collect()
    }

    pub fn billing(&mut self) -> ConsumerGroupDescription {
        self.call(DescribeConsumerGroup { name: name("billing") }).unwrap()
    }

    /// The owner and the target of each partition of `billing` that has them.
    pub fn ownerships(&mut self) -> BTreeMap<ConsensusGroupId, (MemberId, MemberId)> {
        let partitions = self.billing().partitions.into_iter().flatten();
        partitions.filter_map(|it| Some((it.placement.group, (it.owner?, it.target?)))).collect()
    }
}
