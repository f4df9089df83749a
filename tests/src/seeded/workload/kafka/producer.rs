//! An idempotent Kafka producer, with several batches in flight. It repeats each until it is acknowledged.

use std::collections::{BTreeMap, VecDeque};

use corelog_protocol::batch::{BatchBuilder, Compression, ProducerStamp, seal};
use corelog_protocol::{ProducerId, Timestamp};
use corelog_runtime::Io;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::{KafkaClient, REQUEST_TIMEOUT, topic_name};
use crate::millis;
use crate::seeded::workload::Actor;

/// The numbers of a batch's records, and its request.
type Batch = (Vec<usize>, ProduceRequest);

struct Producer {
    id: ProducerId,
    /// What the model knows it by.
    number: usize,
    sequences: BTreeMap<u32, u32>,
}

pub(crate) async fn run(actor: Actor) {
    let mut client = KafkaClient::new(actor);
    while client.actor.goes_on() {
        client.actor.rest(millis(200)).await;
        client.refresh().await;
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let granted = client.call_any(request, 4).await.filter(|it| it.error_code == 0 && !client.leaders.is_empty());
        let Some(id) = granted.map(|it| ProducerId(it.producer_id.0 as u64)) else { continue };
        client.actor.run_state.model.borrow_mut().issued("producer", id.0);
        let number = client.actor.run_state.model.borrow_mut().records.new_producer();
        let mut producer = Producer { id, number, sequences: BTreeMap::new() };
        while client.actor.rng.u8(..50) > 0 && producer.send_some(&mut client).await {
            client.actor.rest(millis(300)).await;
        }
    }
}

impl Producer {
    /// Whether the producer can go on.
    async fn send_some(&mut self, client: &mut KafkaClient) -> bool {
        let partition = client.actor.rng.u32(..client.leaders.len() as u32);
        let count = client.actor.pick(&[1, 1, 2, 5]);
        let mut batches: VecDeque<_> = (0..count).map(|_| self.batch(client, partition)).collect();
        while !batches.is_empty() && client.actor.goes_on() {
            let Some(leader) = client.leader(partition).await else { continue };
            let requests = Vec::from_iter(batches.iter().map(|(_, request)| request.clone()));
            let responses = client.pipeline(leader, &requests, 12, REQUEST_TIMEOUT).await;
            // A batch is done with once it and all before it are acknowledged.
            let (mut done, mut is_first) = (0, true);
            for ((records, _), mut response) in batches.iter().zip(responses) {
                let response = response.responses.remove(0).partition_responses.remove(0);
                match ResponseError::try_from_code(response.error_code) {
                    None => {
                        done += usize::from(is_first);
                        client.actor.run_state.count("kafka: a batch is acknowledged");
                        let model = &mut client.actor.run_state.model.borrow_mut().records;
                        for (&record, offset) in records.iter().zip(response.base_offset as u64..) {
                            model.answered(record, Ok((partition, offset)));
                        }
                    }
                    Some(ResponseError::OutOfOrderSequenceNumber) if !is_first => {}
                    Some(error) if error.is_retriable() => is_first = false,
                    Some(error) => {
                        assert!(client.may_have_lost_writes(), "a Kafka producer has failed: {error:?} {response:?}");
                        return false;
                    }
                }
            }
            batches.drain(..done);
            if !batches.is_empty() {
                client.actor.run_state.count("kafka: a batch is sent again");
                client.forget_leader(partition);
            }
        }
        client.actor.goes_on()
    }

    fn batch(&mut self, client: &mut KafkaClient, partition: u32) -> Batch {
        let (actor, mut builder) = (&mut client.actor, BatchBuilder::with_capacity(0));
        let time = Timestamp(actor.app.io().wall_clock().as_millis() as i64);
        let records = Vec::from_iter((0..actor.pick(&[1, 1, 3])).map(|_| {
            let size = actor.pick(&[0, 100, 1500]);
            let model = &mut actor.run_state.model.borrow_mut().records;
            let (record, value) = model.sending(client.topic, self.number, None, size, actor.now());
            builder.push(time, None, Some(&value), &[]);
            record
        }));
        let sequence = self.sequences.entry(partition).or_default();
        let mut batch = builder.finish(actor.pick(&[Compression::None, Compression::Lz4]));
        seal(&mut batch, Some(ProducerStamp { id: self.id, epoch: 0, sequence: *sequence }));
        *sequence += records.len() as u32;
        let data = PartitionProduceData::default().with_index(partition as i32).with_records(Some(batch.freeze()));
        let topic = TopicProduceData::default().with_name(topic_name()).with_partition_data(vec![data]);
        (records, ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic]))
    }
}
