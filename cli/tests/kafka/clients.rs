//! Clusters with a Kafka port, and librdkafka's clients for them.

use std::process::Command;
use std::time::Duration;

use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::cluster::Cluster;
use crate::process::eventually;

/// For a call that is to succeed, or to be refused rather than to time out.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// How far a node's Kafka port lies after its port for native clients.
pub const KAFKA_PORT: u16 = 3;

/// A cluster, and the settings that all its Kafka clients have.
pub struct KafkaFixture {
    pub cluster: Cluster,
    pub settings: ClientConfig,
}

impl KafkaFixture {
    pub fn start(nodes: u16) -> Self {
        Self::start_with(nodes, &[])
    }

    pub fn with_topic(nodes: u16, topic: &str, partitions: u32) -> Self {
        let fixture = Self::start(nodes);
        fixture.cluster.run(&format!("topic create {topic} --partitions {partitions}")).ok();
        fixture
    }

    /// Its nodes get these variables.
    pub fn start_with(nodes: u16, variables: &'static [(&'static str, &'static str)]) -> Self {
        let cluster = Cluster::start_with(nodes, move |node: &mut Command, port| {
            node.arg(format!("--kafka-listen=127.0.0.1:{}", port + KAFKA_PORT)).envs(variables.iter().copied());
        });
        let brokers: Vec<_> = (1..=nodes).map(|id| format!("127.0.0.1:{}", cluster.port(id) + KAFKA_PORT)).collect();
        let mut settings = ClientConfig::new();
        settings.set("bootstrap.servers", brokers.join(",")).set("enable.metrics.push", "false");
        Self { cluster, settings }
    }

    pub fn config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.settings.clone();
        for (name, value) in settings {
            config.set(*name, *value);
        }
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config(&[]).create().unwrap()
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> FutureProducer {
        self.config(settings).set("message.timeout.ms", TIMEOUT.as_millis().to_string()).create().unwrap()
    }

    /// It starts at the first record, unless its group has committed.
    pub fn consumer_config(&self, group: &str, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.config(settings);
        config.set("group.id", group).set("auto.offset.reset", "earliest");
        config.set("check.crcs", "true").set("fetch.wait.max.ms", "100");
        config
    }

    pub fn consumer(&self, group: &str, settings: &[(&str, &str)]) -> BaseConsumer {
        self.consumer_config(group, settings).create().unwrap()
    }

    /// A consumer of the whole of partition 0 that is no member of its group.
    pub fn reader(&self, topic: &str) -> BaseConsumer {
        let reader = self.consumer("readers", &[("enable.auto.commit", "false")]);
        reader.assign(&at(topic, Offset::Beginning)).unwrap();
        reader
    }
}

/// An offset of partition 0.
pub fn at(topic: &str, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, offset).unwrap();
    list
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

/// Produces one record, and returns its offset.
pub fn send(producer: &FutureProducer, topic: &str, value: &str) -> Result<i64, RDKafkaErrorCode> {
    let delivery = block_on(producer.send(FutureRecord::<(), _>::to(topic).payload(value), TIMEOUT));
    delivery.map(|delivery| delivery.offset).map_err(|(error, _)| error.rdkafka_error_code().unwrap())
}

#[track_caller]
pub fn next(consumer: &BaseConsumer) -> KafkaResult<OwnedMessage> {
    let poll = || consumer.poll(Duration::from_millis(50)).map(|polled| polled.map(|message| message.detach()));
    eventually("a record or an error comes", poll)
}

#[track_caller]
pub fn take(consumer: &BaseConsumer, count: usize) -> Vec<OwnedMessage> {
    (0..count).map(|_| next(consumer).unwrap()).collect()
}

/// The code of the error that the consumer shows next.
#[track_caller]
pub fn refusal(consumer: &BaseConsumer) -> RDKafkaErrorCode {
    let error = next(consumer).unwrap_err();
    consumer.client().fatal_error().map_or_else(|| error.rdkafka_error_code().unwrap(), |(code, _)| code)
}
