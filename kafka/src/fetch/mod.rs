//! Fetch: reading partitions until there is enough, or the wait is over.
//!
//! Without a session, each of the node's own fetches names all partitions and waits for them. In a session they name
//! only those that are due, and never wait: the session's watch does.

mod collector;
mod reply;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use corelog_protocol::{Operation, limits};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::{FetchRequest, TopicName};
use uuid::Uuid;

use self::collector::{Collector, Slot};
use self::reply::FetchReply;
use crate::Context;
use crate::fetch_state::{FetchSession, PartitionKey, TopicKey, Wanted};
use crate::names::text;

const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// The session epochs of a full fetch: with a new session, and with none.
const OPENING: i32 = 0;
const SESSIONLESS: i32 = -1;
/// How long a fetch waits at a time if it names more partitions than one native request may.
const SPLIT_WAIT: Duration = Duration::from_millis(50);

pub(crate) async fn fetch(cx: &Context, request: FetchRequest, version: i16) -> FetchReply {
    let (by_id, named) = (version >= FIRST_WITH_TOPIC_IDS, named(&request));
    let collector = Collector::new(cx, &request, by_id);
    let reply = match session_of(cx, &request, &named, by_id) {
        Ok(Some(mut session)) => {
            let reply = FetchReply::new(session.id, read_due(cx, &mut session, collector).await);
            cx.fetches.session.set(Some(session));
            reply
        }
        Ok(None) => FetchReply::new(0, read_all(named, collector).await),
        Err(error) => FetchReply { error: error.code(), ..FetchReply::new(0, Vec::new()) },
    };
    FetchReply { throttle_ms: cx.throttle_ms(Operation::Fetch), ..reply }
}

/// Takes the request's session from the connection, with the request's changes.
fn session_of(
    cx: &Context,
    request: &FetchRequest,
    named: &[(PartitionKey, Wanted)],
    by_id: bool,
) -> Result<Option<Box<FetchSession>>, Kafka> {
    let kept = cx.fetches.session.take();
    match request.session_epoch {
        SESSIONLESS => {
            cx.fetches.session.set(kept.filter(|session| session.id != request.session_id));
            Ok(None)
        }
        OPENING => {
            drop(kept);
            let id = (cx.broker.random() % i32::MAX as u64) as i32 + 1;
            let mut session = Box::new(FetchSession::new(id, by_id, cx.broker.watch(), cx.broker.reserve(cx.user)));
            Ok(session.update(named, &[]).then_some(session))
        }
        epoch => {
            let mut session = kept.ok_or(Kafka::FetchSessionIdNotFound)?;
            if let Err(error) = session.resume(request.session_id, epoch, by_id) {
                cx.fetches.session.set(Some(session));
                return Err(error);
            }
            // The consumer then starts over with a full fetch, as when Kafka has evicted its session.
            if !session.update(named, &forgotten(request)) {
                return Err(Kafka::FetchSessionIdNotFound);
            }
            Ok(Some(session).filter(|session| session.len() > 0))
        }
    }
}

async fn read_all(named: Vec<(PartitionKey, Wanted)>, mut collector: Collector<'_>) -> Vec<Slot> {
    let all = Vec::from_iter(named.into_iter().map(|(key, wanted)| collector.add(key, wanted)));
    // Several native fetches cannot end each other's wait.
    let longest_wait = if all.len() <= limits::PARTITIONS_PER_REQUEST { limits::LONG_POLL } else { SPLIT_WAIT };
    loop {
        collector.read(&all, longest_wait).await;
        if collector.missing == all.len() || collector.is_done() {
            return collector.slots;
        }
    }
}

/// Yields the partitions that the consumer must be told of.
async fn read_due(cx: &Context, session: &mut FetchSession, mut collector: Collector<'_>) -> Vec<Slot> {
    let (mut positions, mut missing_at_first) = (BTreeMap::new(), None);
    // A fetch that waits is woken by a report that is still under way. One that does not would miss it.
    if collector.is_done() {
        session.sync().await;
    }
    loop {
        let due = session.take_due(cx.view().access.revision()).into_iter();
        let place = |(key, wanted): (PartitionKey, _)| {
            *positions.entry(key.clone()).or_insert_with(|| collector.add(key, wanted))
        };
        let due = Vec::from_iter(due.map(place));
        collector.read(&due, Duration::ZERO).await;
        let has_lost_one = collector.missing > *missing_at_first.get_or_insert(collector.missing);
        let is_done = has_lost_one || collector.missing == session.len() || collector.is_done();
        // One that has brought records stays due anyway.
        let read = due.iter().map(|position| &collector.slots[*position]);
        session.watch(read.filter(|slot| !is_done || slot.reply.batches.is_empty()).filter_map(Slot::quiet));
        if is_done {
            break;
        }
        session.wait(collector.deadline).await;
    }
    collector.slots.retain_mut(|slot| {
        // Kafka's sessions remember the name that an id had.
        if slot.reply.error == Kafka::UnknownTopicId.code() && session.has_found(&slot.key) {
            slot.reply.error = Kafka::UnknownTopicOrPartition.code();
        }
        let has_records = !slot.reply.batches.is_empty();
        if has_records || slot.quiet().is_none() {
            session.keep_due(&slot.key);
        }
        session.tell(&slot.key, slot.reply.offsets.clone(), has_records) || slot.reply.preferred_replica.is_some()
    });
    collector.slots
}

/// A partition that is named twice keeps its first place, and what was last asked of it.
fn named(request: &FetchRequest) -> Vec<(PartitionKey, Wanted)> {
    let (mut named, mut positions) = (Vec::<(PartitionKey, Wanted)>::new(), BTreeMap::new());
    for topic in &request.topics {
        let key = keys_of(topic.topic_id, &topic.topic);
        for from in &topic.partitions {
            let (offset, max_bytes) = (from.fetch_offset, from.partition_max_bytes);
            let wanted = Wanted { offset, max_bytes, leader_epoch: from.current_leader_epoch };
            let position = *positions.entry((from.partition, topic.topic_id, &topic.topic)).or_insert(named.len());
            match named.get_mut(position) {
                Some((_, earlier)) => *earlier = wanted,
                None => named.push((key(from.partition), wanted)),
            }
        }
    }
    named
}

fn forgotten(request: &FetchRequest) -> Vec<PartitionKey> {
    let topics = request.forgotten_topics_data.iter();
    topics.flat_map(|topic| topic.partitions.iter().copied().map(keys_of(topic.topic_id, &topic.topic))).collect()
}

/// The name is copied, or a session would keep the whole request in memory.
fn keys_of(id: Uuid, name: &str) -> impl Fn(i32) -> PartitionKey + use<> {
    let topic = Rc::new(TopicKey { id, name: TopicName(text(name)) });
    move |index| PartitionKey { topic: topic.clone(), index }
}
