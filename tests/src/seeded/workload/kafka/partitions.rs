//! What a member does with its partitions, in either protocol: it finds where to start, reads and commits.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use corelog_protocol::batch::{BATCH_HEADER_BYTES, Records};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{FetchRequest, GroupId, ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest};
use kafka_protocol::protocol::StrBytes;

use super::{KafkaClient, REQUEST_TIMEOUT, topic_name};
use crate::seeded::model::Tenure;
use crate::seeded::workload::Actor;

const EARLIEST: i64 = -2;

struct Owned {
    tenure: Tenure,
    /// The next offset to read, once the committed one is known.
    position: Option<u64>,
    committed: u64,
}

pub(super) struct OwnedPartitions {
    group: &'static str,
    /// The member's id.
    pub member: StrBytes,
    /// Its generation, or its epoch.
    pub generation: i32,
    partitions: BTreeMap<u32, Owned>,
}

impl OwnedPartitions {
    pub fn new(group: &'static str) -> Self {
        Self { group, member: StrBytes::default(), generation: 0, partitions: BTreeMap::new() }
    }

    pub fn numbers(&self) -> Vec<i32> {
        self.partitions.keys().map(|number| *number as i32).collect()
    }

    /// Gives up all other partitions.
    pub fn retain(&mut self, actor: &Actor, kept: &[i32]) {
        for (number, _) in self.partitions.extract_if(.., |number, _| !kept.contains(&(*number as i32))) {
            actor.run_state.model.borrow_mut().kafka_groups.revoked(self.group, number);
        }
    }

    pub fn add(&mut self, actor: &Actor, numbers: &[i32]) {
        for number in numbers.iter().map(|number| *number as u32) {
            self.partitions.entry(number).or_insert_with(|| {
                actor.run_state.count(format!("kafka: {} assigns a partition", self.group));
                let groups = &mut actor.run_state.model.borrow_mut().kafka_groups;
                let tenure = groups.assigned(self.group, number, actor.run_state.is_disturbed());
                Owned { tenure, position: None, committed: 0 }
            });
        }
    }

    /// The group has gone on without this member.
    pub fn lose(&mut self, actor: &Actor, error: Kafka) {
        assert!(actor.run_state.is_disturbed(), "with no fault, a member of {} gets {error:?}", self.group);
        actor.run_state.count("kafka: a member is fenced");
        self.retain(actor, &[]);
    }

    pub fn has_committed(&self, ends: &[u64]) -> bool {
        (0..).zip(ends).all(|(number, end)| self.partitions.get(&number).is_some_and(|owned| owned.committed >= *end))
    }

    /// Takes one step in one partition.
    pub async fn fetch_one(&mut self, client: &mut KafkaClient) {
        if self.partitions.is_empty() {
            return client.back_off().await;
        }
        let number = client.actor.pick(&self.numbers()) as u32;
        let owned = self.partitions.get_mut(&number).expect("it was picked");
        match owned.position {
            Some(position) => owned.position = fetch(client, number, position).await.or(owned.position),
            None => {
                owned.position = committed_offset(client, self.group, number).await;
                owned.committed = owned.position.unwrap_or(0);
            }
        }
    }

    /// Makes one attempt. Each commit carries its number as its metadata.
    pub async fn commit(&mut self, client: &mut KafkaClient) {
        let (group, run_state, mut commits) = (self.group, client.actor.run_state.clone(), BTreeMap::new());
        for (&number, owned) in &self.partitions {
            if let Some(offset) = owned.position.filter(|position| *position > owned.committed) {
                let commit = run_state.model.borrow_mut().kafka_groups.committing(group, number, owned.tenure, offset);
                commits.insert(number, (commit, offset));
            }
        }
        if commits.is_empty() {
            return;
        }
        let partitions = commits.iter().map(|(number, (commit, offset))| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(*number as i32)
                .with_committed_offset(*offset as i64)
                .with_committed_metadata(Some(commit.to_string().into()))
        });
        let topic = OffsetCommitRequestTopic::default().with_name(topic_name()).with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId(group.into()))
            .with_member_id(self.member.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic]);
        let Some(response) = client.call_coordinator(group, request, 9, REQUEST_TIMEOUT).await else { return };
        for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
            let number = partition.partition_index as u32;
            match Kafka::try_from_code(partition.error_code) {
                None => {
                    run_state.count("kafka: a commit is acknowledged");
                    run_state.model.borrow_mut().kafka_groups.committed(group, number, commits[&number].0);
                    self.partitions.entry(number).and_modify(|owned| owned.committed = commits[&number].1);
                }
                // The next heartbeat says what to do.
                Some(
                    Kafka::RebalanceInProgress
                    | Kafka::IllegalGeneration
                    | Kafka::UnknownMemberId
                    | Kafka::StaleMemberEpoch,
                ) => {}
                Some(error) => client.lose_coordinator("a commit", error).await,
            }
        }
    }
}

/// Where the group has got to, which is 0 if it has committed nothing.
async fn committed_offset(client: &mut KafkaClient, group: &'static str, number: u32) -> Option<u64> {
    let run_state = client.actor.run_state.clone();
    let floor = run_state.model.borrow_mut().kafka_groups.floor(group, number);
    let topic = OffsetFetchRequestTopic::default().with_name(topic_name()).with_partition_indexes(vec![number as i32]);
    let request = OffsetFetchRequest::default().with_group_id(GroupId(group.into())).with_topics(Some(vec![topic]));
    let response = client.call_coordinator(group, request, 7, REQUEST_TIMEOUT).await?;
    let partition = response.topics.first().and_then(|topic| topic.partitions.first());
    let code = if response.error_code == 0 { partition?.error_code } else { response.error_code };
    if let Some(error) = Kafka::try_from_code(code) {
        client.lose_coordinator("reading an offset", error).await;
        return None;
    }
    let commit = || partition?.metadata.as_ref()?.parse().ok();
    let offset = u64::try_from(partition?.committed_offset).ok();
    let found = offset.map(|offset| (commit().expect("a commit keeps its metadata"), offset));
    let floor = if client.may_have_lost_writes() { 0 } else { floor };
    run_state.model.borrow_mut().kafka_groups.read(group, number, floor, found);
    Some(offset.unwrap_or(0))
}

/// Returns the next position.
async fn fetch(client: &mut KafkaClient, number: u32, position: u64) -> Option<u64> {
    let leader = client.leader(number).await?;
    let partition = FetchPartition::default()
        .with_partition(number as i32)
        .with_current_leader_epoch(client.leaders[number as usize].0)
        .with_fetch_offset(position as i64)
        .with_partition_max_bytes(client.actor.pick(&[1, 4 << 10, 1 << 20]));
    let topic = FetchTopic::default().with_topic(topic_name()).with_partitions(vec![partition]);
    let request = FetchRequest::default().with_max_wait_ms(30).with_min_bytes(1).with_topics(vec![topic]);
    let fetched = client.call(leader, request, 12).await.map(|mut it| it.responses.remove(0).partitions.remove(0));
    match fetched.map(|it| (Kafka::try_from_code(it.error_code), it.records)) {
        Some((None, batches)) => return Some(follow(client, number, position, batches.unwrap_or_default())),
        Some((Some(Kafka::OffsetOutOfRange), _)) => {
            // Nobody asks beyond the end, so the record at this position must have been deleted.
            client.actor.run_state.count("kafka: an offset is out of range");
            skip(client, number, position, position + 1);
            if let Some(start) = earliest(client, leader, number).await.filter(|start| *start > position) {
                skip(client, number, position, start);
                return Some(start);
            }
        }
        Some((Some(error), _)) => {
            assert!(error.is_retriable() || client.may_have_lost_writes(), "a fetch has failed with {error:?}");
        }
        None => {}
    }
    client.forget_leader(number);
    None
}

async fn earliest(client: &mut KafkaClient, leader: u32, number: u32) -> Option<u64> {
    let partition = ListOffsetsPartition::default().with_partition_index(number as i32).with_timestamp(EARLIEST);
    let topic = ListOffsetsTopic::default().with_name(topic_name()).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let found = client.call(leader, request, 6).await?.topics.remove(0).partitions.remove(0);
    (found.error_code == 0).then_some(found.offset as u64)
}

fn skip(client: &KafkaClient, number: u32, from: u64, to: u64) {
    client.actor.run_state.model.borrow_mut().records.skipped(client.topic, number, from, to, client.actor.now());
}

/// Hands the records from `position` on to the model, and returns the next position.
fn follow(client: &KafkaClient, number: u32, mut position: u64, mut batches: Bytes) -> u64 {
    while let Some(mut header) = batches.get(..BATCH_HEADER_BYTES) {
        let (base, length) = (header.get_u64(), 12 + header.get_u32() as usize);
        let batch = batches.split_to(length);
        // A batch without records takes a reader past a gap.
        if length == BATCH_HEADER_BYTES {
            skip(client, number, position, base + 1);
            position = base + 1;
            continue;
        }
        for record in Records::new(batch).expect("a fetched batch is sound") {
            let record = record.expect("a fetched record is sound");
            if record.offset.0 >= position {
                // A gap shows only in the offsets. The model checks that no acknowledged record lay in it.
                if record.offset.0 > position {
                    skip(client, number, position, record.offset.0);
                    position = record.offset.0;
                }
                let model = &mut client.actor.run_state.model.borrow_mut().records;
                model.seen_at(client.topic, (number, position), &record.key, &record.value);
                position += 1;
            }
        }
    }
    position
}
