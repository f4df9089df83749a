//! The reply to a Produce, with Kafka's codes for what is wrong with a batch.

use bytes::BufMut;
use corelog_protocol::batch::BatchError;
use corelog_protocol::messages::Produced;
use corelog_protocol::{ErrorCode, RefusedBatch, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{BatchIndexAndErrorMessage, PartitionProduceResponse};

use super::FIRST_WITH_BATCHES;
use crate::codec::{ResponseBody, ResponseFrame};
use crate::names::text;
use crate::{ConnectionError, errors};

/// A reply that is sent only if it is wanted.
pub(crate) struct ProduceReply {
    pub(super) response: ProduceResponse,
    pub(super) is_wanted: bool,
}

/// Fills in what a partition's leader has answered.
pub(super) fn report(outcome: Result<Produced, ServerError>, response: &mut PartitionProduceResponse) {
    let mut error = match outcome {
        Ok(Produced { offset, start, append_time }) => {
            (response.base_offset, response.log_start_offset) = (offset.0 as i64, start.0 as i64);
            return response.log_append_time_ms = append_time.map_or(-1, |time| time.0);
        }
        Err(error) => error,
    };
    let (start, fault) = error.batch.take().map(|it| *it).map(|RefusedBatch { start, fault }| (start, fault)).unzip();
    let fault = fault.flatten();
    let code = match (&fault, error.code) {
        (Some(fault), _) => batch_code(fault).code(),
        (None, ErrorCode::LimitExceeded) => Kafka::MessageTooLarge.code(),
        // The batch is taken when it comes again. UNKNOWN_PRODUCER_ID would be fatal to most clients.
        (None, ErrorCode::UnknownProducer) => {
            error.message = "the partition does not know the producer; send its oldest open batch again".to_owned();
            Kafka::NotLeaderOrFollower.code()
        }
        (None, _) => errors::code(&error),
    };
    let listed = match fault {
        Some(BatchError::Untimely { positions, .. }) => Some((positions, "the record's timestamp is out of range")),
        Some(BatchError::Keyless(positions)) => Some((positions, "a compacted topic takes no record without a key")),
        _ => None,
    };
    if let Some((positions, cause)) = listed {
        let record = |position| {
            let record = BatchIndexAndErrorMessage::default().with_batch_index(position as i32);
            record.with_batch_index_error_message(Some(cause.into()))
        };
        response.record_errors = positions.into_iter().map(record).collect();
    }
    // With these, Kafka tells no start of the log.
    if ![Kafka::CorruptMessage, Kafka::MessageTooLarge, Kafka::NotLeaderOrFollower].map(|it| it.code()).contains(&code)
    {
        response.log_start_offset = start.map_or(-1, |start| start.0 as i64);
    }
    (response.error_code, response.error_message) = (code, Some(text(error.message)));
}

pub(super) fn batch_code(fault: &BatchError) -> Kafka {
    match fault {
        BatchError::TooLarge(_)
        | BatchError::TooLargeForTopic { .. }
        | BatchError::ExpandsTooFar
        | BatchError::NeedsMemory(_) => Kafka::MessageTooLarge,
        BatchError::Checksum { .. } => Kafka::CorruptMessage,
        BatchError::Untimely { .. } | BatchError::ClaimsAppendTime => Kafka::InvalidTimestamp,
        _ => Kafka::InvalidRecord,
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
