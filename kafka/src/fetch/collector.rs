//! Filling the reply to a fetch from the node's own fetches, within Kafka's limits.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::Topic;
use corelog_protocol::batch::{self, BatchHeader};
use corelog_protocol::messages::{DescribePartitions, Fetch, FetchFrom, Fetched, Part};
use corelog_protocol::{ConsensusGroupId, ErrorCode, NodeId, Offset, ServerError, Term, limits};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::FetchRequest;

use super::reply::PartitionReply;
use crate::fetch_state::{PartitionKey, TopicKey, Wanted};
use crate::names::broker_id;
use crate::{Context, errors, names};

const READ_COMMITTED: i8 = 1;
/// The node counts a few bytes more for each batch, so a limit that is to be filled exactly is asked for with these.
const SLACK: usize = 1 << 10;

/// A topic, or Kafka's code for why it cannot be read.
type Lookup = Result<Arc<Topic>, i16>;

pub(super) struct Collector<'a> {
    cx: &'a Context,
    by_id: bool,
    lists_aborted: bool,
    rack: Option<String>,
    /// In the order of the reply.
    pub slots: Vec<Slot>,
    /// The last topic that was looked up, and what came of that.
    topic: Option<(Rc<TopicKey>, Lookup)>,
    /// How many of them name a partition that does not exist for this user. As in Kafka, those end no wait.
    pub missing: usize,
    /// The partitions that were just referred to followers, each with its position.
    referred: Vec<(usize, Part<()>)>,
    bytes: usize,
    limit: usize,
    enough: usize,
    pub deadline: Duration,
    /// Whether waiting cannot improve the reply: it holds a refusal or a referral, or records have been left behind.
    is_final: bool,
}

/// One partition of the reply.
pub(super) struct Slot {
    pub key: PartitionKey,
    pub reply: PartitionReply,
    /// What to ask for next. `None` once nothing more is to be read.
    next: Option<Part<FetchFrom>>,
}

impl Slot {
    /// What to watch, if the partition has been read to its end.
    pub fn quiet(&self) -> Option<(&PartitionKey, ConsensusGroupId, Range<Offset>)> {
        let (next, Range { start, end }) = (self.next.as_ref()?, self.reply.offsets.clone()?);
        let offsets = Offset(start as u64)..Offset(end as u64);
        (next.ask.offset >= offsets.end).then_some((&self.key, next.group, offsets))
    }
}

impl<'a> Collector<'a> {
    pub fn new(cx: &'a Context, request: &FetchRequest, by_id: bool) -> Self {
        let limit = (request.max_bytes.max(1) as usize).min(limits::FETCH_BYTES);
        let rack = Some(&*request.rack_id).filter(|rack| (1..=limits::NAME_LENGTH).contains(&rack.len()));
        Self {
            cx,
            by_id,
            lists_aborted: request.isolation_level == READ_COMMITTED,
            rack: rack.map(str::to_owned),
            slots: Vec::new(),
            topic: None,
            missing: 0,
            referred: Vec::new(),
            bytes: 0,
            limit,
            enough: (request.min_bytes.max(0) as usize).min(limit),
            deadline: cx.now() + Duration::from_millis(request.max_wait_ms.max(0) as u64),
            is_final: false,
        }
    }

    /// Gives a partition a place in the reply, and returns its position.
    pub fn add(&mut self, key: PartitionKey, wanted: Wanted) -> usize {
        let cx = self.cx;
        self.topic.take_if(|(last, _)| *last != key.topic);
        let (_, topic) = self.topic.get_or_insert_with(|| {
            let topic = if self.by_id { cx.topic_by_id(key.topic.id) } else { cx.topic(&key.topic.name) };
            (key.topic.clone(), topic.map_err(|error| errors::use_code(&error, self.by_id)))
        });
        let partition = |topic: &Arc<Topic>| names::partition(topic, key.index).map_err(|error| errors::code(&error));
        let group = topic.as_ref().map_err(|code| *code).and_then(partition);
        let next = group.ok().map(|group| {
            let ask = FetchFrom {
                // A negative offset thus lies beyond the end, which only the leader may say.
                offset: Offset(wanted.offset as u64),
                at_leader: self.rack.is_some() && cx.fetches.referrals.borrow().is_held(group, cx.now()),
                term: wanted.leader_epoch.try_into().ok().map(Term),
                max_bytes: Some(wanted.max_bytes.max(0) as u32),
                ..FetchFrom::default()
            };
            Part { group, ask }
        });
        self.missing += usize::from(next.is_none());
        let (error, lists_aborted) = (group.err().unwrap_or(0), self.lists_aborted || next.is_none());
        self.slots.push(Slot {
            key,
            reply: PartitionReply { error, lists_aborted, ..PartitionReply::default() },
            next,
        });
        self.slots.len() - 1
    }

    pub fn is_done(&self) -> bool {
        self.is_final || self.bytes >= self.enough || self.cx.now() >= self.deadline
    }

    /// Reads on in the partitions at these positions. If none has records, it waits for `longest_wait` at most.
    pub async fn read(&mut self, positions: &[usize], longest_wait: Duration) {
        let wait = if self.is_done() { Duration::ZERO } else { self.deadline.saturating_sub(self.cx.now()) };
        let mut again = self.read_once(positions, wait.min(longest_wait)).await;
        while !again.is_empty() && self.bytes < self.limit {
            again = self.read_once(&again, Duration::ZERO).await;
        }
        // A referral has the partition's offsets too, from which clients work out their lag.
        let (positions, parts): (Vec<_>, Vec<_>) = self.referred.drain(..).unzip();
        let reports = self.cx.call_in_shares(&DescribePartitions { partitions: Vec::new() }, parts).await;
        for (position, report) in positions.into_iter().zip(reports) {
            self.slots[position].reply.offsets = report.ok().map(|report| report.start.0 as i64..report.end.0 as i64);
        }
        // A later wait may outlast the topic.
        self.topic = None;
    }

    /// Returns the positions whose answer the consumer could do nothing with.
    async fn read_once(&mut self, positions: &[usize], wait: Duration) -> Vec<usize> {
        let next = |position: &usize| Some((*position, self.slots[*position].next.clone()?));
        let (positions, parts): (Vec<_>, Vec<_>) = positions.iter().filter_map(next).unzip();
        let calls = parts.len().div_ceil(limits::PARTITIONS_PER_REQUEST).max(1);
        let fetch = Fetch {
            consumer_group: None,
            // Rounded up, or the last fraction of a wait would be spent spinning.
            max_wait_ms: wait.as_micros().div_ceil(1000) as u32,
            max_bytes: (self.limit.saturating_sub(self.bytes) / calls + SLACK) as u32,
            max_partition_bytes: 0,
            partitions: Vec::new(),
            rack: self.rack.clone(),
            takes_sparse: true,
        };
        let outcomes = positions.into_iter().zip(self.cx.call_in_shares(&fetch, parts).await);
        let take = |(position, outcome)| {
            let again = match outcome {
                Ok(fetched) => self.take(position, fetched),
                Err(error) => self.take_error(position, error),
            };
            again.then_some(position)
        };
        outcomes.filter_map(take).collect()
    }

    /// True if it has stepped over a gap. Only a later batch takes the consumer past that.
    fn take(&mut self, position: usize, fetched: Fetched) -> bool {
        let Slot { reply, next: Some(Part { ask: from, .. }), .. } = &mut self.slots[position] else { return false };
        reply.offsets = Some(fetched.start.0 as i64..fetched.end.0 as i64);
        for batch in fetched.batches {
            let room = from.max_bytes.unwrap_or(0);
            // The reply's first batch comes whatever its size, or a large record could never be read.
            let fits = self.bytes == 0 || batch.len() <= self.limit.saturating_sub(self.bytes).min(room as usize);
            let (true, Ok(header)) = (fits, BatchHeader::parse(&batch)) else { break };
            (from.offset, from.max_bytes) = (header.end_offset(), Some(room.saturating_sub(batch.len() as u32)));
            self.bytes += batch.len();
            reply.batches.push(batch.into_bytes());
        }
        match fetched.lost_until {
            // No record follows that would take the consumer to the end.
            Some(end) if end == fetched.end && end > from.offset => {
                let empty = batch::empty_batch(Offset(end.0 - 1)..end);
                (from.offset, self.bytes) = (end, self.bytes + empty.len());
                reply.batches.push(empty.into());
            }
            // Kafka's consumers step over gaps, which compaction leaves too. No follower would take them there.
            Some(offset) => {
                (from.offset, from.at_leader) = (offset, true);
                return true;
            }
            None => self.is_final |= from.offset < fetched.end,
        }
        false
    }

    /// True if it was a referral that the consumer is not to follow.
    fn take_error(&mut self, position: usize, error: ServerError) -> bool {
        let (cx, Slot { reply, next, .. }) = (self.cx, &mut self.slots[position]);
        let Some(Part { group, ask }) = next.take() else { return false };
        let follower = error.leader.as_ref().filter(|_| error.code == ErrorCode::NearerReplica).map(|hint| hint.node);
        match follower {
            // What was read before is still good, and the next fetch will meet the error.
            _ if !reply.batches.is_empty() => {}
            Some(node)
                if has_port(cx, node) && cx.fetches.referrals.borrow_mut().admit(group, ask.offset, cx.now()) =>
            {
                *reply = PartitionReply { preferred_replica: Some(broker_id(node)), ..PartitionReply::default() };
                self.referred.push((position, Part { group, ask: () }));
            }
            Some(_) => {
                *next = Some(Part { group, ask: FetchFrom { at_leader: true, ..ask } });
                return true;
            }
            None => {
                let error = match error.code {
                    // Clients retry a storage error for ever, and show this one to the application.
                    ErrorCode::Damaged => Kafka::CorruptMessage.code(),
                    _ => errors::code(&error),
                };
                let leader = cx.leader_hint(group, error).map(Box::new);
                *reply = PartitionReply { error, leader, ..PartitionReply::default() };
            }
        }
        self.is_final = true;
        false
    }
}

fn has_port(cx: &Context, node: NodeId) -> bool {
    cx.view().node(node).is_some_and(|node| node.registration.kafka_address.is_some())
}
