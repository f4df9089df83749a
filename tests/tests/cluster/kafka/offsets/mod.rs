//! What Kafka's clients commit, read back and delete.

mod contents;
mod deletion;
mod members;
mod outages;

use corelog_tests::{KafkaWire, World};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::groups::filled;
use super::member::{GROUP, Member};
use super::{TOPIC, cluster};

/// A connection that commits for `billing`: from outside the group, until it has a member's id and epoch.
struct Committer<'a> {
    world: &'a World,
    wire: KafkaWire,
    version: i16,
    member: String,
    epoch: i32,
    owned: Vec<TopicPartitions>,
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn offset(partition: i32, offset: i64) -> OffsetCommitRequestPartition {
    OffsetCommitRequestPartition::default().with_partition_index(partition).with_committed_offset(offset)
}

impl<'a> Committer<'a> {
    fn at(world: &'a World, node: u32) -> Self {
        let address = world.config(node).kafka.as_ref().unwrap().listen.to_string();
        let wire = world.ok(KafkaWire::open(&world.io(), &address));
        Self { world, wire, version: 9, member: String::new(), epoch: -1, owned: Vec::new() }
    }

    fn of_classic(world: &'a World, member: &Member) -> Self {
        Self { member: member.id.clone(), epoch: member.generation, ..Self::at(world, 1) }
    }

    /// Joins in the consumer protocol.
    fn joining(world: &'a World, member: &str, topics: &[&str]) -> Self {
        let mut this = Self { member: member.to_owned(), epoch: 0, ..Self::at(world, 1) };
        this.heartbeat(Some(topics));
        this
    }

    fn call<R: Request>(&mut self, request: R, version: i16) -> R::Response {
        self.world.ok(self.wire.call(&request, version))
    }

    /// Holds whatever it is told to.
    fn heartbeat(&mut self, topics: Option<&[&str]>) {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(GroupId(text(GROUP)))
            .with_member_id(text(&self.member))
            .with_member_epoch(self.epoch)
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(topics.map(|names| names.iter().map(|it| TopicName(text(it))).collect()))
            .with_topic_partitions(Some(self.owned.clone()));
        let response = self.call(request, 1);
        assert_eq!(response.error_code, 0, "{response:?}");
        self.epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let held =
                topics.map(|it| TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions));
            self.owned = held.collect();
        }
    }

    fn leave(&mut self) {
        self.epoch = -1;
        self.heartbeat(None);
    }

    fn commit_request(&self, topic: &str, partitions: Vec<OffsetCommitRequestPartition>) -> OffsetCommitRequest {
        OffsetCommitRequest::default()
            .with_group_id(GroupId(text(GROUP)))
            .with_member_id(text(&self.member))
            .with_generation_id_or_member_epoch(self.epoch)
            .with_topics(vec![
                OffsetCommitRequestTopic::default().with_name(TopicName(text(topic))).with_partitions(partitions),
            ])
    }

    fn commit_whole(&mut self, topic: &str, partitions: Vec<OffsetCommitRequestPartition>) -> Vec<Option<Kafka>> {
        let response = self.call(self.commit_request(topic, partitions), self.version);
        response.topics[0].partitions.iter().map(|it| Kafka::try_from_code(it.error_code)).collect()
    }

    fn commit(&mut self, topic: &str, offsets: &[(i32, i64)]) -> Vec<Option<Kafka>> {
        self.commit_whole(topic, offsets.iter().map(|(partition, next)| offset(*partition, *next)).collect())
    }

    /// These partitions of `orders`, or else all that have an offset.
    fn fetch(&mut self, partitions: Option<&[i32]>) -> OffsetFetchResponseGroup {
        let topic = OffsetFetchRequestTopics::default().with_name(TopicName(text(TOPIC)));
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(GroupId(text(GROUP)))
            .with_member_id(Some(text(&self.member)).filter(|id| !id.is_empty()))
            .with_member_epoch(self.epoch)
            .with_topics(partitions.map(|numbers| vec![topic.with_partition_indexes(numbers.to_vec())]));
        self.call(OffsetFetchRequest::default().with_groups(vec![group]), 9).groups.remove(0)
    }

    /// Every stored offset as `topic/partition=offset`, sorted.
    fn offsets(&mut self) -> Vec<String> {
        let (group, mut all) = (self.fetch(None), Vec::new());
        assert_eq!(group.error_code, 0);
        for topic in &group.topics {
            let name = topic.name.as_str();
            all.extend(
                topic.partitions.iter().map(|it| format!("{name}/{}={}", it.partition_index, it.committed_offset)),
            );
        }
        all.sort();
        all
    }
}

/// One member reads `orders`. Another has committed 1 of the 3 records of `refunds`, and left.
fn with_a_stopped_reader(world: &World) -> Committer<'_> {
    world.create_topic("refunds", 2);
    world.produce("refunds", 0, &["filler"; 3]);
    let mut stays = Committer::joining(world, "stays", &[TOPIC]);
    let mut stops = Committer::joining(world, "stops", &["refunds"]);
    stays.heartbeat(None);
    assert_eq!(stays.commit(TOPIC, &[(0, 10), (1, 10)]), [None; 2]);
    assert_eq!(stops.commit("refunds", &[(0, 1)]), [None]);
    stops.leave();
    (0..2).for_each(|_| stays.heartbeat(None));
    stays
}
