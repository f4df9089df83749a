//! Fetch: reading partitions until there is enough, or the wait is over. There are no sessions.

mod reply;

use std::mem;
use std::time::Duration;

use corelog_protocol::batch::{self, BatchHeader};
use corelog_protocol::messages::{Fetch, FetchFrom, Fetched, Part};
use corelog_protocol::{ConsensusGroupId, Epoch, Offset, Operation, ServerError, limits};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::FetchRequest;

use self::reply::{FetchReply, PartitionReply, TopicReply};
use crate::{Context, errors, names};

const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// How long a fetch waits at a time if it names more partitions than one native request may.
const SPLIT_WAIT: Duration = Duration::from_millis(50);

/// How far one partition has been read for this reply.
struct Cursor {
    /// The positions of its topic and its partition in the reply.
    position: (usize, usize),
    group: ConsensusGroupId,
    offset: Offset,
    /// The bytes that it may still take.
    room: usize,
}

/// A reply as it fills.
struct PartialReply {
    reply: FetchReply,
    cursors: Vec<Cursor>,
    bytes: usize,
    limit: usize,
    /// Whether waiting cannot improve it: it holds an error, or records have been left behind.
    is_final: bool,
    /// Whether the last read has stepped over a gap.
    has_skipped: bool,
}

pub(crate) async fn fetch(cx: &Context, request: FetchRequest, version: i16) -> FetchReply {
    if request.session_id != 0 {
        return FetchReply { throttle_ms: 0, error: Kafka::FetchSessionIdNotFound.code(), topics: Vec::new() };
    }
    let wait = Duration::from_millis(request.max_wait_ms.max(0) as u64).min(limits::LONG_POLL);
    let (deadline, enough) = (cx.now() + wait, request.min_bytes.max(0) as usize);
    let mut partial = PartialReply::new(cx, request, version);
    // Several native fetches cannot end each other's wait.
    let longest_wait = if partial.cursors.len() <= limits::PARTITIONS_PER_REQUEST { wait } else { SPLIT_WAIT };
    while !partial.cursors.is_empty() {
        let may_wait = enough > 0 && !partial.is_final;
        partial
            .read(cx, if may_wait { deadline.saturating_sub(cx.now()).min(longest_wait) } else { Duration::ZERO })
            .await;
        // Only a later batch takes the client past a gap. Without one, it would ask for the same offset for ever.
        while mem::take(&mut partial.has_skipped) && partial.bytes < partial.limit {
            partial.read(cx, Duration::ZERO).await;
        }
        if partial.is_final || partial.bytes >= enough.min(partial.limit) || cx.now() >= deadline {
            break;
        }
    }
    FetchReply { throttle_ms: cx.throttle_ms(Operation::Fetch), ..partial.reply }
}

impl PartialReply {
    fn new(cx: &Context, request: FetchRequest, version: i16) -> Self {
        let (mut topics, mut cursors, mut is_final) = (Vec::new(), Vec::new(), false);
        for asked in request.topics {
            let by_id = version >= FIRST_WITH_TOPIC_IDS;
            let topic = if by_id { cx.topic_by_id(asked.topic_id) } else { cx.topic(&asked.topic) };
            let topic = topic.map_err(|error| errors::lookup_code(&error, by_id));
            let mut partitions = Vec::with_capacity(asked.partitions.len());
            for from in asked.partitions {
                let cursor = topic.as_ref().map_err(|code| *code).and_then(|topic| {
                    Ok(Cursor {
                        position: (topics.len(), partitions.len()),
                        group: names::partition(topic, from.partition).map_err(|error| errors::code(&error))?,
                        offset: Offset(from.fetch_offset.try_into().map_err(|_| Kafka::OffsetOutOfRange.code())?),
                        room: from.partition_max_bytes.max(1) as usize,
                    })
                });
                let error = cursor.map(|cursor| cursors.push(cursor)).err();
                is_final |= error.is_some();
                partitions.push(PartitionReply::new(from.partition, error.unwrap_or(0)));
            }
            topics.push(TopicReply { name: asked.topic, id: asked.topic_id, partitions });
        }
        let limit = (request.max_bytes.max(1) as usize).min(limits::FETCH_BYTES);
        Self {
            reply: FetchReply { throttle_ms: 0, error: 0, topics },
            cursors,
            bytes: 0,
            limit,
            is_final,
            has_skipped: false,
        }
    }

    async fn read(&mut self, cx: &Context, wait: Duration) {
        let calls = self.cursors.len().div_ceil(limits::PARTITIONS_PER_REQUEST);
        let fetch = Fetch {
            consumer_group: None,
            max_wait_ms: milliseconds(wait),
            max_bytes: self.limit.saturating_sub(self.bytes).div_ceil(calls) as u32,
            max_partition_bytes: self.cursors.iter().fold(1, |most, cursor| cursor.room.max(most)) as u32,
            partitions: Vec::new(),
        };
        let parts = self.cursors.iter().map(|cursor| part(cursor.group, cursor.offset)).collect();
        for (position, outcome) in cx.call_in_shares(&fetch, parts).await.into_iter().enumerate() {
            self.take(position, outcome);
        }
    }

    fn take(&mut self, position: usize, outcome: Result<Fetched, ServerError>) {
        let cursor = &mut self.cursors[position];
        let partition = &mut self.reply.topics[cursor.position.0].partitions[cursor.position.1];
        let fetched = match outcome {
            _ if partition.error != 0 => return,
            Ok(fetched) => fetched,
            Err(error) => {
                // What was read before is still good, and the next fetch will meet the error.
                if partition.batches.is_empty() {
                    *partition = PartitionReply::new(partition.index, errors::code(&error));
                }
                return self.is_final = true;
            }
        };
        (partition.start, partition.end) = (fetched.start.0 as i64, fetched.end.0 as i64);
        for batch in fetched.batches {
            // The first batch comes whatever its size, or a large record could never be read.
            let fits = batch.len() <= self.limit.saturating_sub(self.bytes)
                && (batch.len() <= cursor.room || partition.batches.is_empty());
            let (true, Ok(header)) = (fits || self.bytes == 0, BatchHeader::parse(&batch)) else { break };
            cursor.offset = header.end_offset();
            cursor.room = cursor.room.saturating_sub(batch.len());
            self.bytes += batch.len();
            partition.batches.push(batch.into_bytes());
        }
        match fetched.lost_until {
            // No record follows that would take the consumer to the end.
            Some(end) if end == fetched.end && end > cursor.offset => {
                let empty = batch::empty_through(Offset(end.0 - 1));
                (cursor.offset, self.bytes) = (end, self.bytes + empty.len());
                partition.batches.push(empty.into());
            }
            // Kafka's consumers step over gaps, which compaction leaves too.
            Some(offset) => (cursor.offset, self.has_skipped) = (offset, true),
            None => self.is_final |= cursor.offset < fetched.end,
        }
    }
}

fn part(group: ConsensusGroupId, offset: Offset) -> Part<FetchFrom> {
    Part { group, ask: FetchFrom { offset, epoch: Epoch(0) } }
}

/// Rounds up, or the last fraction of a wait would be spent spinning.
fn milliseconds(wait: Duration) -> u32 {
    wait.as_micros().div_ceil(1000) as u32
}
