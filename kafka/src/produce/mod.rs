//! Produce and InitProducerId.

mod reply;
mod request;
mod resumption;

use corelog_protocol::batch::{BatchError, BatchHeader, Compression, mark_oldest};
use corelog_protocol::frame::Payload;
use corelog_protocol::messages::{AllocateProducer, Part, Produce};
use corelog_protocol::{ErrorCode, Offset, Operation, ServerError, limits};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProduceResponse, ProducerId};
use kafka_protocol::protocol::StrBytes;

use self::reply::{ProduceReply, batch_code, report};
use self::request::ProduceBatches;
pub(crate) use self::resumption::Resumption;
use crate::names::{self, text};
use crate::{Context, abridge, errors};

/// The first version whose batches have today's format. Those before it are listed only because older releases of
/// librdkafka compress nothing unless version 0 is.
pub(crate) const FIRST_WITH_BATCHES: i16 = 3;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_HINTS: i16 = 10;
pub(crate) const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// Where a batch of any format states that format.
const MAGIC_AT: usize = 16;
/// The byte and the bit that mark a transactional batch.
const TRANSACTIONAL: (usize, u8) = (22, 0x10);

type Refusal = (i16, StrBytes);

pub(crate) async fn produce(
    cx: &Context,
    ProduceBatches { request, batches }: ProduceBatches,
    version: i16,
) -> ProduceReply {
    let refusal = if version < FIRST_WITH_BATCHES {
        let text = "message formats 0 and 1 are not offered; use a client for Kafka 0.11 or later";
        Some((Kafka::UnsupportedForMessageFormat.code(), text.into()))
    } else if request.transactional_id.is_some() {
        Some((Kafka::TransactionalIdAuthorizationFailed.code(), "transactions are not offered".into()))
    } else {
        None
    };
    let (mut batches, mut parts, mut sent) = (batches.into_iter(), Vec::new(), Vec::new());
    let mut responses = Vec::with_capacity(request.topic_data.len());
    for data in request.topic_data {
        let by_id = version >= FIRST_WITH_TOPIC_IDS;
        let not_found = |error: ServerError| (errors::use_code(&error, by_id), text(error.message));
        let topic = if by_id { cx.topic_by_id(data.topic_id) } else { cx.topic(&data.name) }.map_err(not_found);
        let mut partitions = Vec::with_capacity(data.partition_data.len());
        for (partition, mut batch) in data.partition_data.iter().zip(&mut batches) {
            let mut response = PartitionProduceResponse::default().with_index(partition.index).with_base_offset(-1);
            let topic = refusal.as_ref().map_or(topic.as_ref(), Err).map_err(Refusal::clone);
            let group = topic.and_then(|topic| names::partition(topic, partition.index).map_err(not_found));
            match (group, check(cx, &batch, version, request.acks)) {
                (Ok(group), Ok(BatchHeader { producer, .. })) => {
                    let is_alone = || cx.view().nodes().len() == 1;
                    if producer.is_some_and(|stamp| cx.resumption.borrow_mut().send(group, stamp, is_alone)) {
                        mark_oldest(&mut batch);
                    }
                    sent.push((responses.len(), partitions.len(), group, producer));
                    parts.push(Part { group, ask: Payload::from(batch) });
                }
                (Err((code, message)), Ok(BatchHeader { producer: Some(stamp), .. })) => {
                    cx.resumption.borrow_mut().miss(stamp);
                    (response.error_code, response.error_message) = (code, Some(message));
                }
                (Err((code, message)), _) | (_, Err((code, message))) => {
                    (response.error_code, response.error_message) = (code, Some(message));
                }
            }
            partitions.push(response);
        }
        let response = TopicProduceResponse::default().with_name(data.name).with_topic_id(data.topic_id);
        responses.push(response.with_partition_responses(partitions));
    }

    let outcomes = cx.call_in_shares(&Produce { partitions: Vec::new() }, parts).await;
    let mut leaders = Vec::new();
    for ((topic, partition, group, producer), outcome) in sent.into_iter().zip(outcomes) {
        if let Some(stamp) = producer {
            cx.resumption.borrow_mut().land(group, stamp, outcome.is_ok());
        }
        let response = &mut responses[topic].partition_responses[partition];
        report(outcome, response);
        if version >= FIRST_WITH_HINTS
            && let Some(hint) = cx.leader_hint(group, response.error_code)
        {
            hint.tell_producer(response, &mut leaders);
        }
    }
    let response = ProduceResponse::default().with_throttle_time_ms(cx.throttle_ms(Operation::Produce));
    ProduceReply {
        response: response.with_responses(responses).with_node_endpoints(leaders),
        is_wanted: request.acks != 0,
    }
}

/// What the header alone shows. The leader checks all the rest.
fn check(cx: &Context, batch: &[u8], version: i16, acks: i16) -> Result<BatchHeader, Refusal> {
    let parsed = match abridge::omitted(batch) {
        None => BatchHeader::parse(batch),
        Some(length) if length > limits::BATCH_BYTES => Err(BatchError::TooLarge(length)),
        Some(_) => {
            cx.resumption.borrow_mut().forget();
            let text = "the request passes 16 MiB, so this batch was not read; send it again";
            return Err((Kafka::NotLeaderOrFollower.code(), text.into()));
        }
    };
    let header = parsed.map_err(|fault| {
        let error = match (batch.get(MAGIC_AT), batch.get(TRANSACTIONAL.0), batch_code(&fault)) {
            (Some(3..0x80), _, Kafka::InvalidRecord) => Kafka::CorruptMessage,
            (Some(2), Some(bits), Kafka::InvalidRecord) if bits & TRANSACTIONAL.1 != 0 => {
                Kafka::TransactionalIdAuthorizationFailed
            }
            (.., error) => error,
        };
        (error.code(), text(fault.to_string()))
    })?;
    let (error, text) = if header.compression == Compression::Zstd && version < FIRST_WITH_ZSTD {
        (Kafka::UnsupportedCompressionType, "zstd needs version 7 of Produce; use a newer client, or another codec")
    } else if !(-1..=1).contains(&acks) {
        (Kafka::InvalidRequiredAcks, "acks must be -1, 0 or 1")
    } else if header.base_offset != Offset(0) {
        (Kafka::InvalidRecord, "the batch states an offset; leave it at 0 for the leader to fill")
    } else {
        return Ok(header);
    };
    Err((error.code(), text.into()))
}

/// As in Kafka, a producer without a transactional id gets a new id each time, and raises its epoch by itself.
pub(crate) async fn init_producer_id(cx: &Context, request: InitProducerIdRequest, _: i16) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default().with_producer_id(ProducerId(-1)).with_producer_epoch(-1);
    let is_half_known = (request.producer_id == ProducerId(-1)) != (request.producer_epoch == -1);
    if is_half_known || request.transactional_id.as_ref().is_some_and(|id| id.is_empty()) {
        return response.with_error_code(Kafka::InvalidRequest.code());
    }
    if request.transactional_id.is_some() {
        return response.with_error_code(Kafka::TransactionalIdAuthorizationFailed.code());
    }
    match cx.call_with_retry(AllocateProducer {}).await {
        Ok(allocated) => response.with_producer_id(ProducerId(allocated.id.0 as i64)).with_producer_epoch(0),
        Err(error) => response.with_error_code(match error.code {
            ErrorCode::Denied => Kafka::ClusterAuthorizationFailed.code(),
            passing if passing.is_retriable() => Kafka::CoordinatorLoadInProgress.code(),
            _ => errors::code(&error),
        }),
    }
}
