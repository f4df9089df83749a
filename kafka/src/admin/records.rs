//! DeleteRecords.

use corelog_protocol::messages::{FetchOffsets, Part, Trim};
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId, ErrorCode, Offset, Operation, ServerError};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsTopic;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use crate::{Context, errors, names};

/// Stands for a partition's end.
const END: i64 = -1;

/// A partition and its new start, which is `None` for its end; or Kafka's code for what is wrong with them.
type TrimPoint = Result<(ConsensusGroupId, Option<Offset>), i16>;

pub(crate) async fn delete_records(cx: &Context, request: DeleteRecordsRequest, _: i16) -> DeleteRecordsResponse {
    let mut points: Vec<TrimPoint> = request.topics.iter().flat_map(|topic| read_trim_points(cx, topic)).collect();

    // The ends come through the log, since a deposed leader would tell old ones.
    let open = points.iter().flatten().filter(|(_, start)| start.is_none());
    let partitions = open.map(|&(group, _)| Part { group, ask: () }).collect();
    let ends = cx.at_leaders(FetchOffsets { consumer_group: ConsumerGroupId(0), partitions }).await;
    for (point, progress) in points.iter_mut().filter(|point| matches!(point, Ok((_, None)))).zip(ends) {
        *point = point.and_then(|(group, _)| Ok((group, Some(progress.map_err(|error| errors::code(&error))?.end))));
    }

    let partitions = points.iter().flatten().filter_map(|&(group, start)| Some(Part { group, ask: start? })).collect();
    let mut trimmed = cx.at_leaders(Trim { partitions }).await.into_iter();
    let mut starts = points.into_iter().map(|point| {
        let outcome = point.map(|_| trimmed.next().expect("every cut that stands has an outcome"))?;
        outcome.map(|trimmed| trimmed.start.0 as i64).map_err(|error| errors::code(&error))
    });
    let answer = |topic: DeleteRecordsTopic| {
        let partitions = topic.partitions.iter().zip(&mut starts).map(|(asked, start)| {
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(start.unwrap_or(-1))
                .with_error_code(start.err().unwrap_or(0))
        });
        DeleteRecordsTopicResult::default().with_partitions(partitions.collect()).with_name(topic.name)
    };
    DeleteRecordsResponse::default().with_topics(request.topics.into_iter().map(answer).collect())
}

fn read_trim_points(cx: &Context, asked: &DeleteRecordsTopic) -> Vec<TrimPoint> {
    let topic = cx.topic(&asked.name);
    if topic.as_ref().is_err_and(|error| error.code == ErrorCode::Denied) {
        cx.broker.audit_denial(Operation::Trim, format!("topic {}", cx.qualify(&asked.name)));
    }
    let read = |number, offset| {
        let group = names::partition(topic.as_ref().map_err(Clone::clone)?, number)?;
        match offset {
            END => Ok((group, None)),
            0.. => Ok((group, Some(Offset(offset as u64)))),
            _ => Err(ServerError::new(ErrorCode::OffsetExpired, "the offset is negative; give one from 0, or -1")),
        }
    };
    let points = asked.partitions.iter().map(|partition| read(partition.partition_index, partition.offset));
    let is_table = topic.as_ref().is_ok_and(|it| it.settings.declared("cleanup.policy").as_deref() == Some("compact"));
    let allow = |point| if is_table { Err(ResponseError::PolicyViolation.code()) } else { Ok(point) };
    points.map(|point| point.map_err(|error| errors::use_code(&error, false)).and_then(allow)).collect()
}
