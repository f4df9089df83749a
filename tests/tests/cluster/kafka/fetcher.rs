//! A connection that fetches in the newest version, and what its replies say.

use corelog_protocol::batch::Records;
use corelog_tests::{KafkaWire, World};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse, MetadataRequest, TopicName};
use kafka_protocol::protocol::Request;

use super::TOPIC;

pub const VERSION: i16 = 18;

pub struct Fetcher<'a> {
    world: &'a World,
    pub wire: KafkaWire,
    /// Names [`TOPIC`], in any version.
    topic: FetchTopic,
}

/// What a reply says of one partition.
#[derive(Clone, Debug, PartialEq)]
pub enum Got {
    /// The values, and the high watermark.
    Values(Vec<String>, i64),
    /// The preferred read replica.
    Referral(u32),
    Error(ResponseError),
}

pub fn values(values: &[&str], end: i64) -> Got {
    Got::Values(values.iter().map(|value| value.to_string()).collect(), end)
}

impl<'a> Fetcher<'a> {
    pub fn connect(world: &'a World, node: u32) -> Self {
        Self::connect_as(world, node, None)
    }

    pub fn connect_as(world: &'a World, node: u32, user: Option<&str>) -> Self {
        let address = world.config(node).kafka.as_ref().unwrap().listen.to_string();
        let mut wire = world.ok(KafkaWire::open(&world.io(), &address));
        if let Some(user) = user {
            assert_eq!(world.ok(wire.log_in(user, &corelog_tests::password_of(user))), 0);
        }
        let name = TopicName(TOPIC.into());
        let topics = world.ok(wire.call(&MetadataRequest::default().with_topics(None), 12)).topics;
        let id = topics.iter().find(|topic| topic.name.as_ref() == Some(&name)).unwrap().topic_id;
        Self { world, wire, topic: FetchTopic::default().with_topic(name).with_topic_id(id) }
    }

    /// A fetch without a session that does not wait.
    pub fn request(&self, offsets: &[(i32, i64)]) -> FetchRequest {
        let from = |&(partition, offset): &(i32, i64)| {
            let from = FetchPartition::default().with_partition(partition).with_fetch_offset(offset);
            from.with_partition_max_bytes(1 << 20)
        };
        let topic = self.topic.clone().with_partitions(offsets.iter().map(from).collect());
        FetchRequest::default().with_min_bytes(1).with_topics(Vec::from_iter((!offsets.is_empty()).then_some(topic)))
    }

    pub fn forgotten(&self, partitions: &[i32]) -> Vec<ForgottenTopic> {
        let topic = ForgottenTopic::default().with_topic(self.topic.topic.clone()).with_topic_id(self.topic.topic_id);
        vec![topic.with_partitions(partitions.to_vec())]
    }

    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.world.ok(self.wire.call(request, version))
    }

    pub fn send(&mut self, request: &FetchRequest) {
        self.world.ok(self.wire.send(request, VERSION));
    }

    pub fn receive(&mut self) -> FetchResponse {
        self.world.ok(self.wire.receive::<FetchRequest>(VERSION))
    }

    /// What is said of the request's one partition.
    #[track_caller]
    pub fn fetch_one(&mut self, request: &FetchRequest) -> Got {
        let [(_, got)] = got(self.call(request, VERSION)).try_into().unwrap();
        got
    }

    /// The leader epoch of partition 0.
    pub fn epoch(&mut self) -> i32 {
        self.call(&MetadataRequest::default().with_topics(None), 12).topics[0].partitions[0].leader_epoch
    }
}

/// The partitions that a reply lists.
#[track_caller]
pub fn got(response: FetchResponse) -> Vec<(i32, Got)> {
    assert_eq!(response.error_code, 0);
    let partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
    partitions.map(|partition| (partition.partition_index, read(partition))).collect()
}

fn read(partition: PartitionData) -> Got {
    if let Some(error) = ResponseError::try_from_code(partition.error_code) {
        return Got::Error(error);
    }
    if let Ok(node) = partition.preferred_read_replica.0.try_into() {
        return Got::Referral(node);
    }
    let (mut batches, mut values) = (partition.records.unwrap(), Vec::new());
    while let Some(length) = batches.get(8..12) {
        let batch = batches.split_to(12 + u32::from_be_bytes(length.try_into().unwrap()) as usize);
        let records = Records::new(batch).unwrap().map(|record| record.unwrap().value.unwrap());
        values.extend(records.map(|value| String::from_utf8(value.into()).unwrap()));
    }
    Got::Values(values, partition.high_watermark)
}
