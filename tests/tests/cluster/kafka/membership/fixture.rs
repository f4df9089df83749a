//! Clients of groups, on the codec crate's messages.

use std::collections::BTreeSet;

use bytes::{BufMut, Bytes, BytesMut};
use corelog_tests::{KafkaWire, World, millis, password_of};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Request, StrBytes};

pub use crate::kafka::cluster;

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// One node, with these partitions of `orders`.
pub fn with_orders(seed: u64, partitions: u32) -> World {
    let world = cluster(seed, &[1], |_| ());
    world.create_topic(TOPIC, partitions);
    world
}

/// A connection that asks about one group.
pub struct Connection<'a> {
    world: &'a World,
    wire: KafkaWire,
    pub group: GroupId,
}

impl<'a> Connection<'a> {
    pub fn open(world: &'a World, node: u32, group: &str) -> Self {
        let address = world.config(node).kafka_address().unwrap();
        Self { world, wire: world.ok(KafkaWire::open(&world.io(), &address)), group: GroupId(text(group)) }
    }

    pub fn of(world: &'a World, user: &str, group: &str) -> Self {
        let mut connection = Self::open(world, 1, group);
        assert_eq!(world.ok(connection.wire.log_in(user, &password_of(user))), 0);
        connection
    }

    pub fn call<R: Request>(&mut self, request: R, version: i16) -> R::Response {
        self.world.ok(self.wire.call(&request, version))
    }

    pub fn coordinator(&mut self) -> u32 {
        self.call(FindCoordinatorRequest::default().with_key(self.group.0.clone()), 3).node_id.0 as u32
    }

    /// Each group with its protocol type, its state and its type.
    pub fn list(&mut self, states: &[&str], types: &[&str]) -> Vec<String> {
        let [states, types] = [states, types].map(|words| words.iter().copied().map(text).collect());
        let listed = self.call(ListGroupsRequest::default().with_states_filter(states).with_types_filter(types), 5);
        assert_eq!(listed.error_code, 0);
        let line = |it: &list_groups_response::ListedGroup| {
            format!("{} {} {} {}", it.group_id.0, it.protocol_type, it.group_state, it.group_type)
        };
        listed.groups.iter().map(line).collect()
    }

    pub fn describe_classic(&mut self, version: i16) -> describe_groups_response::DescribedGroup {
        self.call(DescribeGroupsRequest::default().with_groups(vec![self.group.clone()]), version).groups.remove(0)
    }

    pub fn describe(&mut self) -> consumer_group_describe_response::DescribedGroup {
        self.call(ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.group.clone()]), 1).groups.remove(0)
    }

    pub fn delete(&mut self) -> i16 {
        self.call(DeleteGroupsRequest::default().with_groups_names(vec![self.group.clone()]), 2).results[0].error_code
    }

    /// Commits offset 0 of partition 0, and returns the error code.
    pub fn commit(&mut self, member: &StrBytes, generation: i32, topic: &str) -> i16 {
        let topic = offset_commit_request::OffsetCommitRequestTopic::default().with_name(TopicName(text(topic)));
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(member.clone())
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic.with_partitions(vec![Default::default()])]);
        self.call(request, 9).topics[0].partitions[0].error_code
    }
}

/// A member of the classic protocol.
pub struct Classic<'a> {
    pub connection: Connection<'a>,
    pub instance: Option<StrBytes>,
    pub id: StrBytes,
    pub generation: i32,
    /// How many partitions it was last given.
    pub assigned: usize,
}

impl<'a> Classic<'a> {
    pub fn new(connection: Connection<'a>) -> Self {
        Self { connection, instance: None, id: StrBytes::default(), generation: -1, assigned: 0 }
    }

    pub fn begin_join(&mut self) {
        let protocol = JoinGroupRequestProtocol::default().with_name(text("range")).with_metadata(assignment(&[]));
        let request = JoinGroupRequest::default()
            .with_group_id(self.connection.group.clone())
            .with_session_timeout_ms(30_000)
            .with_rebalance_timeout_ms(60_000)
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol]);
        self.connection.world.ok(self.connection.wire.send(&request, self.join_version()));
    }

    /// How many members it is told of.
    pub fn joined(&mut self) -> Result<usize, i16> {
        let version = self.join_version();
        let joined = self.connection.world.ok(self.connection.wire.receive::<JoinGroupRequest>(version));
        (self.id, self.generation) = (joined.member_id, joined.generation_id);
        unless(joined.error_code, joined.members.len())
    }

    /// Joins an empty group, and takes partition 0 of these topics.
    pub fn take(&mut self, topics: &[&str]) -> Result<(), i16> {
        self.begin_join();
        self.joined()?;
        let own = SyncGroupRequestAssignment::default().with_member_id(self.id.clone());
        let request = SyncGroupRequest::default()
            .with_group_id(self.connection.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_assignments(vec![own.with_assignment(assignment(topics))]);
        let synced = self.connection.call(request, 3);
        unless(synced.error_code, ())?;
        let given = ConsumerProtocolAssignment::decode(&mut synced.assignment.slice(2..), 0).unwrap();
        self.assigned = given.assigned_partitions.iter().map(|topic| topic.partitions.len()).sum();
        Ok(())
    }

    pub fn heartbeat(&mut self) -> i16 {
        let request = HeartbeatRequest::default().with_group_id(self.connection.group.clone());
        self.connection.call(request.with_generation_id(self.generation).with_member_id(self.id.clone()), 3).error_code
    }

    pub fn commit(&mut self, topic: &str) -> i16 {
        self.connection.commit(&self.id, self.generation, topic)
    }

    pub fn leave(&mut self) {
        let request = LeaveGroupRequest::default().with_group_id(self.connection.group.clone());
        assert_eq!(self.connection.call(request.with_member_id(std::mem::take(&mut self.id)), 2).error_code, 0);
    }

    /// Before version 4, a join takes one request.
    fn join_version(&self) -> i16 {
        if self.instance.is_some() { 5 } else { 3 }
    }
}

fn assignment(topics: &[&str]) -> Bytes {
    let topic = |name: &&str| {
        consumer_protocol_assignment::TopicPartition::default()
            .with_topic(TopicName(text(name)))
            .with_partitions(vec![0])
    };
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    let message = ConsumerProtocolAssignment::default().with_assigned_partitions(topics.iter().map(topic).collect());
    message.encode(&mut bytes, 0).unwrap();
    bytes.freeze()
}

fn unless<T>(error: i16, value: T) -> Result<T, i16> {
    if error == 0 { Ok(value) } else { Err(error) }
}

/// A member of the consumer protocol, which says each thing once.
pub struct Consumer<'a> {
    pub connection: Connection<'a>,
    /// Its next heartbeat.
    pub next: ConsumerGroupHeartbeatRequest,
    /// Whether it reports what it was last told to hold.
    pub obeys: bool,
    pub interval_ms: i32,
    told: Vec<consumer_group_heartbeat_response::TopicPartitions>,
}

impl<'a> Consumer<'a> {
    pub fn new(connection: Connection<'a>, id: &str, topics: &[&str]) -> Self {
        let next = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(connection.group.clone())
            .with_member_id(text(id))
            .with_rebalance_timeout_ms(10_000)
            .with_subscribed_topic_names(Some(topics.iter().map(|topic| TopicName(text(topic))).collect()))
            .with_topic_partitions(Some(Vec::new()));
        Self { connection, next, obeys: true, interval_ms: 0, told: Vec::new() }
    }

    pub fn at(world: &'a World, id: &str, topics: &[&str]) -> Self {
        Self::new(Connection::open(world, 1, GROUP), id, topics)
    }

    pub fn with(mut self, change: impl FnOnce(&mut ConsumerGroupHeartbeatRequest)) -> Self {
        change(&mut self.next);
        self
    }

    pub fn beat(&mut self) -> Result<(), i16> {
        let answer = self.connection.call(self.next.clone(), 1);
        unless(answer.error_code, ())?;
        self.interval_ms = answer.heartbeat_interval_ms;
        self.next = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.next.group_id.clone())
            .with_member_id(self.next.member_id.clone())
            .with_instance_id(self.next.instance_id.take())
            .with_member_epoch(answer.member_epoch);
        if let Some(assignment) = answer.assignment
            && std::mem::replace(&mut self.told, assignment.topic_partitions) != self.told
        {
            self.report();
        }
        Ok(())
    }

    /// Has its next heartbeat say what it holds.
    pub fn report(&mut self) {
        let held = self.told.iter().map(|it| {
            let topic = consumer_group_heartbeat_request::TopicPartitions::default().with_topic_id(it.topic_id);
            topic.with_partitions(it.partitions.clone())
        });
        self.next.topic_partitions = self.obeys.then(|| held.collect());
    }

    pub fn leave(&mut self, epoch: i32) -> Result<(), i16> {
        self.next.member_epoch = epoch;
        self.beat()
    }

    /// The numbers of its partitions, for each of its topics from the oldest on.
    pub fn held(&self) -> Vec<Vec<i32>> {
        let topics: BTreeSet<_> = self.told.iter().map(|it| (it.topic_id, it.partitions.clone())).collect();
        topics.into_iter().map(|(_, numbers)| numbers).collect()
    }
}

/// Lets them follow their heartbeats, and returns how many partitions each holds then.
pub fn settle<const N: usize>(mut members: [&mut Consumer; N]) -> [usize; N] {
    for _ in 0..5 {
        for member in &mut members {
            member.beat().unwrap();
            member.connection.world.run_for(millis(20));
        }
    }
    members.map(|member| member.held().concat().len())
}
