//! Readers without a group.

use std::collections::BTreeMap;

use corelog_client::{Client, Error, ErrorKind, Event, Position, ReaderOptions};

use super::Actor;
use crate::seeded::model::TopicKey;
use crate::{millis, within};

/// The next offset that a reader must be handed in each partition.
struct Positions {
    topic: TopicKey,
    next: BTreeMap<u32, u64>,
}

impl Positions {
    fn follow(&mut self, actor: &Actor, event: Event) {
        let records = &mut actor.run_state.model.borrow_mut().records;
        match event {
            Event::Records(messages) => {
                for message in messages {
                    let (partition, offset) = (message.partition, message.offset);
                    match self.next.insert(partition, offset + 1) {
                        Some(next) => assert_eq!(offset, next, "a reader of {}/{partition} is astray", message.topic),
                        None if offset > 0 => records.skipped(self.topic, partition, 0, offset, actor.now()),
                        None => {}
                    }
                    records.seen(self.topic, &message);
                }
            }
            Event::Reset { partition, from, to } => {
                actor.run_state.count("client: a reader is told of deleted records");
                records.skipped(self.topic, partition.partition, from, to, actor.now());
                let next = self.next.insert(partition.partition, to);
                assert!(
                    next.is_none_or(|next| next == from),
                    "a reader of {partition} at {next:?} is moved from {from}"
                );
            }
            _ => {}
        }
    }
}

pub(super) async fn run(mut actor: Actor, name: &'static str) {
    let client = actor.connect(actor.run_state.plan.client_timeout).await;
    let is_live = |actor: &Actor, topic| actor.run_state.model.borrow().records.is_live(topic);
    while actor.goes_on() {
        actor.rest(millis(300)).await;
        let Some(topic) = actor.run_state.model.borrow().records.find(name) else { continue };
        let options = ReaderOptions::default().prefetch_bytes(actor.pick(&[1, 4 << 10, 1 << 20]));
        let Ok(mut reader) = actor.ends("making a reader", client.reader(name, options)).await else { continue };
        // Otherwise it may be bound to a later topic of that name.
        if !is_live(&actor, topic) {
            continue;
        }
        let mut positions = Positions { topic, next: BTreeMap::new() };
        while actor.goes_on() && actor.rng.u8(..100) > 0 {
            let max = actor.pick(&[1, 100, 100]);
            match within(&actor.app.io(), millis(100), reader.next_event(max)).await {
                Some(Ok(event)) => positions.follow(&actor, event),
                Some(Err(error)) if error.kind() == ErrorKind::NotFound => {
                    assert!(!is_live(&actor, topic), "a topic that lives is missing: {error}");
                    break;
                }
                Some(Err(error)) => actor.run_state.count(format!("client: a read fails as {:?}", error.kind())),
                None => {}
            }
        }
    }
}

/// Reads a topic that nobody writes to any more, and checks that it holds all that it should.
pub(crate) async fn read_to_end(actor: &Actor, client: &Client, topic: TopicKey, name: &str) -> Result<(), Error> {
    let mut positions = Positions { topic, next: BTreeMap::new() };
    let mut reader = client.reader(name, ReaderOptions::default().until_end(true)).await?;
    loop {
        match reader.next_event(1000).await? {
            Event::End => break,
            event => positions.follow(actor, event),
        }
    }
    // Retention may have gone on meanwhile.
    let starts = client.find_offsets(name, Position::Earliest).await?;
    let records = &mut actor.run_state.model.borrow_mut().records;
    assert!(records.partitions_used(topic) as usize <= starts.len(), "{name} has lost a partition");
    for (partition, start) in (0..).zip(starts) {
        let end = positions.next.get(&partition).map_or(start, |next| start.max(*next));
        records.check_partition(topic, partition, start, end);
        records.started(topic, partition, start, actor.now());
    }
    Ok(())
}
