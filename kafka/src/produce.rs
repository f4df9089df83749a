//! Produce and InitProducerId. A batch goes to its leader in the memory that it arrived in.

use std::ops::Range;

use bytes::{Buf, BufMut, BytesMut};
use corelog_protocol::batch::{BatchError, BatchHeader};
use corelog_protocol::frame::Payload;
use corelog_protocol::messages::{AllocateProducer, Part, Produce, Produced};
use corelog_protocol::{ConsensusGroupId, ErrorCode, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, ProduceResponse, ProducerId, TopicName,
};
use kafka_protocol::protocol::{Decodable, StrBytes};

use crate::codec::{RequestBody, ResponseBody, ResponseFrame};
use crate::names::{self, text};
use crate::{ConnectionError, Context, errors};

/// The first version whose batches have today's format. Those before it are listed only because older releases of
/// librdkafka compress nothing unless version 0 is.
const FIRST_WITH_BATCHES: i16 = 3;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// Where a batch of any format states that format.
const MAGIC_AT: usize = 16;

/// A Produce whose batches are each writable in place, so that their leaders can stamp them.
pub(crate) struct ProduceBatches {
    /// The request, with its records taken out.
    request: ProduceRequest,
    /// One for each partition of the request.
    batches: Vec<BytesMut>,
}

/// A reply that is sent only if it is wanted.
pub(crate) struct ProduceReply {
    response: ProduceResponse,
    is_wanted: bool,
}

type Refusal = (i16, StrBytes);

impl RequestBody for ProduceBatches {
    fn read(mut body: BytesMut, version: i16) -> Result<(Self, usize), ConnectionError> {
        if version < FIRST_WITH_BATCHES {
            // These versions lack only the transactional id.
            body = BytesMut::from(&[&[0xff, 0xff], &body[..]].concat()[..]);
        }
        let whole = body.freeze();
        let mut rest = whole.clone();
        let mut request = ProduceRequest::decode(&mut rest, version.max(FIRST_WITH_BATCHES))
            .map_err(|error| ConnectionError::Malformed(error.to_string()))?;
        let left = rest.len();
        drop(rest);

        // Whatever still shares the frame would make it read-only, and every batch would be copied.
        request.transactional_id = request.transactional_id.take().map(|_| Default::default());
        request.unknown_tagged_fields.clear();
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for topic in &mut request.topic_data {
            topic.name = TopicName(text(topic.name.as_str()));
            topic.unknown_tagged_fields.clear();
            for partition in &mut topic.partition_data {
                partition.unknown_tagged_fields.clear();
                let after = ranges.last().map_or(0, |range| range.end);
                ranges.push(partition.records.take().filter(|batch| !batch.is_empty()).map_or(after..after, |batch| {
                    let start = batch.as_ptr().addr() - whole.as_ptr().addr();
                    start..start + batch.len()
                }));
            }
        }
        let (mut frame, mut passed) = (BytesMut::from(whole), 0);
        let cut = |range: Range<usize>| {
            frame.advance(range.start - passed);
            passed = range.end;
            frame.split_to(range.len())
        };
        Ok((Self { request, batches: ranges.into_iter().map(cut).collect() }, left))
    }
}

pub(crate) async fn produce(
    cx: &Context,
    ProduceBatches { request, batches }: ProduceBatches,
    version: i16,
) -> ProduceReply {
    let refusal = if version < FIRST_WITH_BATCHES {
        Some(old_format())
    } else if request.transactional_id.is_some() {
        Some((Kafka::TransactionalIdAuthorizationFailed.code(), "transactions are not offered".into()))
    } else if !(-1..=1).contains(&request.acks) {
        Some((Kafka::InvalidRequiredAcks.code(), "acks must be -1, 0 or 1".into()))
    } else {
        None
    };
    let (mut batches, mut parts, mut positions) = (batches.into_iter(), Vec::new(), Vec::new());
    let mut responses = Vec::with_capacity(request.topic_data.len());
    for data in request.topic_data {
        let by_id = version >= FIRST_WITH_TOPIC_IDS;
        let topic = if by_id { cx.topic_by_id(data.topic_id) } else { cx.topic(&data.name) };
        let topic = topic.map_err(|error| (errors::lookup_code(&error, by_id), text(error.message)));
        let mut partitions = Vec::with_capacity(data.partition_data.len());
        for (partition, batch) in data.partition_data.iter().zip(&mut batches) {
            let mut response = PartitionProduceResponse::default().with_index(partition.index).with_base_offset(-1);
            let topic = refusal.as_ref().map_or(topic.as_ref(), Err).map_err(Refusal::clone);
            let group = topic.and_then(|topic| names::partition(topic, partition.index).map_err(refuse));
            match group.and_then(|group| Ok((group, check(&batch)?))) {
                Ok((group, header)) => {
                    let opens = header.producer.is_some_and(|stamp| stamp.sequence == 0);
                    if opens {
                        cx.opening.borrow_mut().insert(group);
                    }
                    positions.push((responses.len(), partitions.len(), group));
                    parts.push(Part { group, ask: Payload::from(batch) });
                }
                Err((code, message)) => (response.error_code, response.error_message) = (code, Some(message)),
            }
            partitions.push(response);
        }
        let response = TopicProduceResponse::default().with_name(data.name).with_topic_id(data.topic_id);
        responses.push(response.with_partition_responses(partitions));
    }

    let outcomes = cx.call_in_shares(&Produce { partitions: Vec::new() }, parts).await;
    for ((topic, partition, group), outcome) in positions.into_iter().zip(outcomes) {
        report(cx, group, outcome, &mut responses[topic].partition_responses[partition]);
    }
    ProduceReply { response: ProduceResponse::default().with_responses(responses), is_wanted: request.acks != 0 }
}

/// What the header alone shows, where Kafka has a code of its own for it. The leader checks all the rest.
fn check(batch: &[u8]) -> Result<BatchHeader, Refusal> {
    if let Some(0 | 1) = batch.get(MAGIC_AT) {
        return Err(old_format());
    }
    BatchHeader::parse(batch).map_err(|error: BatchError| refuse(error.into()))
}

fn old_format() -> Refusal {
    let text = "message formats 0 and 1 are not offered; use a client for Kafka 0.11 or later";
    (Kafka::UnsupportedForMessageFormat.code(), text.into())
}

fn refuse(error: ServerError) -> Refusal {
    let code =
        if error.code == ErrorCode::LimitExceeded { Kafka::MessageTooLarge.code() } else { errors::code(&error) };
    (code, text(error.message))
}

fn report(
    cx: &Context,
    group: ConsensusGroupId,
    outcome: Result<Produced, ServerError>,
    response: &mut PartitionProduceResponse,
) {
    let error = match outcome {
        Ok(Produced { offset }) => {
            cx.opening.borrow_mut().remove(&group);
            return response.base_offset = offset.0 as i64;
        }
        Err(error) => error,
    };
    let is_unknown = error.code == ErrorCode::UnknownProducer;
    let (code, message) = refuse(error);
    (response.error_code, response.error_message) = (code, Some(message));
    if is_unknown && cx.opening.borrow().contains(&group) {
        // The producer is not forgotten: its first batch was refused, and it should send both again as they are.
        response.error_code = Kafka::OutOfOrderSequenceNumber.code();
    } else if is_unknown {
        // Java's producer starts a new epoch only if it is told some start of the log.
        response.log_start_offset = 0;
    }
}

impl ResponseBody for ProduceReply {
    fn write(self, version: i16, out: &mut ResponseFrame) -> Result<(), ConnectionError> {
        let topics = &self.response.responses;
        if !self.is_wanted {
            *out = ResponseFrame::default();
            let refused = topics.iter().flat_map(|topic| &topic.partition_responses).find(|it| it.error_code != 0);
            let reason = |refused: &PartitionProduceResponse| refused.error_message.clone().unwrap_or_default();
            return refused.map_or(Ok(()), |refused| Err(ConnectionError::Unacknowledged(reason(refused).to_string())));
        }
        if version >= FIRST_WITH_BATCHES - 1 {
            return self.response.write(version.max(FIRST_WITH_BATCHES), out);
        }
        let out = &mut out.tail;
        out.put_i32(topics.len() as i32);
        for topic in topics {
            out.put_i16(topic.name.len() as i16);
            out.put_slice(topic.name.as_bytes());
            out.put_i32(topic.partition_responses.len() as i32);
            for partition in &topic.partition_responses {
                out.put_i32(partition.index);
                out.put_i16(partition.error_code);
                out.put_i64(partition.base_offset);
            }
        }
        if version == 1 {
            out.put_i32(self.response.throttle_time_ms);
        }
        Ok(())
    }
}

/// As in Kafka, a producer without a transactional id gets a new id each time, and raises its epoch by itself.
pub(crate) async fn init_producer_id(cx: &Context, request: InitProducerIdRequest, _: i16) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default().with_producer_id(ProducerId(-1)).with_producer_epoch(-1);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_batch_stays_where_it_arrived() {
        let mut body = BytesMut::from(&b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x03"[..]);
        let mut starts = Vec::new();
        for batch in [&b"first"[..], b"", b"third"] {
            body.put_i32(0);
            body.put_i32(batch.len() as i32);
            starts.push(body.len());
            body.put_slice(batch);
        }
        let start = body.as_ptr().addr();
        let (ProduceBatches { batches, .. }, _) = ProduceBatches::read(body, 8).unwrap();
        assert_eq!(batches, [&b"first"[..], b"", b"third"]);
        assert_eq!([0, 2].map(|at| batches[at].as_ptr().addr() - start), [starts[0], starts[2]]);
    }
}
