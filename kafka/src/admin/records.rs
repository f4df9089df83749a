//! DeleteRecords.

use corelog_protocol::messages::{FetchOffsets, Part, Trim};
use corelog_protocol::{ConsensusGroupId, ConsumerGroupId, ErrorCode, Offset, ServerError};
use kafka_protocol::messages::delete_records_request::DeleteRecordsTopic;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use crate::{Context, errors, names};

/// Stands for a partition's end.
const END: i64 = -1;

/// A partition and its new start, which is `None` for its end; or Kafka's code for what is wrong with them.
type Cut = Result<(ConsensusGroupId, Option<Offset>), i16>;

pub(crate) async fn delete_records(cx: &Context, request: DeleteRecordsRequest, _: i16) -> DeleteRecordsResponse {
    let mut cuts: Vec<Cut> = request.topics.iter().flat_map(|topic| read_cuts(cx, topic)).collect();

    // The ends come through the log, since a deposed leader would tell old ones.
    let open = cuts.iter().flatten().filter(|(_, start)| start.is_none());
    let partitions = open.map(|&(group, _)| Part { group, ask: () }).collect();
    let ends = cx.at_leaders(FetchOffsets { consumer_group: ConsumerGroupId(0), partitions }).await;
    for (cut, progress) in cuts.iter_mut().filter(|cut| matches!(cut, Ok((_, None)))).zip(ends) {
        *cut = cut.and_then(|(group, _)| Ok((group, Some(progress.map_err(|error| errors::code(&error))?.end))));
    }

    let partitions = cuts.iter().flatten().filter_map(|&(group, start)| Some(Part { group, ask: start? })).collect();
    let mut trimmed = cx.at_leaders(Trim { partitions }).await.into_iter();
    let mut starts = cuts.into_iter().map(|cut| {
        let outcome = cut.map(|_| trimmed.next().expect("every cut that stands has an outcome"))?;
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

fn read_cuts(cx: &Context, asked: &DeleteRecordsTopic) -> Vec<Cut> {
    let topic = cx.topic(&asked.name);
    let read = |number, offset| {
        let group = names::partition(topic.as_ref().map_err(Clone::clone)?, number)?;
        match offset {
            END => Ok((group, None)),
            0.. => Ok((group, Some(Offset(offset as u64)))),
            _ => Err(ServerError::new(ErrorCode::OffsetExpired, "the offset is negative; give one from 0, or -1")),
        }
    };
    let cuts = asked.partitions.iter().map(|partition| read(partition.partition_index, partition.offset));
    cuts.map(|cut| cut.map_err(|error| errors::code(&error))).collect()
}
