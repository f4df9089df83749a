//! ACLs, SCRAM credentials, quotas and sessions.

mod acls;
mod credentials;
mod quotas;
mod sessions;

use corelog_protocol::Secret;
use corelog_tests::{KafkaWire, World, batch, password_of};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};

use super::{TOPIC, cluster};

const DENIED: i16 = 31;

struct Connection<'a> {
    world: &'a World,
    wire: KafkaWire,
}

/// One node with the topic `orders`, and a user `ada` who may do nothing.
fn secured(seed: u64) -> World {
    let world = cluster(seed, &[1], World::secure);
    world.create_topic(TOPIC, 1);
    world.add_user("ada", &[]);
    world
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn topic(name: &str) -> TopicName {
    TopicName(text(name))
}

/// The audit's lines about changes since the last call.
fn changes() -> Vec<String> {
    corelog_tests::take_audit_lines().into_iter().filter(|line| line.starts_with("change")).collect()
}

impl<'a> Connection<'a> {
    fn open(world: &'a World, node: u32) -> Self {
        let address = world.config(node).kafka.as_ref().unwrap().listen.to_string();
        Self { world, wire: world.ok(KafkaWire::open(&world.io(), &address)) }
    }

    fn plain(world: &'a World, node: u32, user: &str, secret: &Secret) -> Option<Self> {
        let mut connection = Self::open(world, node);
        (world.ok(connection.wire.log_in(user, secret)) == 0).then_some(connection)
    }

    #[track_caller]
    fn of(world: &'a World, user: &str) -> Self {
        Self::plain(world, 1, user, &password_of(user)).expect("the user logs in")
    }

    #[track_caller]
    fn call<R: Request>(&mut self, request: R, version: i16) -> R::Response {
        self.try_call(request, version).expect("the connection lasts")
    }

    fn try_call<R: Request>(&mut self, request: R, version: i16) -> Option<R::Response> {
        self.world.run(self.wire.call(&request, version)).ok()
    }

    fn produce(&mut self, name: &str, value: &str) -> ProduceResponse {
        let partition = PartitionProduceData::default().with_records(Some(batch(&[value], None).to_vec().into()));
        let data = TopicProduceData::default().with_name(topic(name)).with_partition_data(vec![partition]);
        self.call(ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![data]), 9)
    }

    fn fetch(&mut self, name: &str, offset: i64) -> FetchResponse {
        let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1);
        let from = FetchTopic::default().with_topic(topic(name)).with_partitions(vec![partition]);
        self.call(FetchRequest::default().with_min_bytes(1).with_topics(vec![from]), 12)
    }

    fn may_produce(&mut self, name: &str) -> bool {
        is_allowed(self.produce(name, "a").responses[0].partition_responses[0].error_code)
    }

    fn may_fetch(&mut self, name: &str) -> bool {
        is_allowed(self.fetch(name, 0).responses[0].partitions[0].error_code)
    }
}

#[track_caller]
fn is_allowed(code: i16) -> bool {
    assert!([0, Kafka::TopicAuthorizationFailed.code()].contains(&code), "error {code}");
    code == 0
}
