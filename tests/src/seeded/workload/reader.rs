//! Readers without a group.

use std::collections::BTreeMap;

use corelog_client::{Client, Error, ErrorKind, Event, Position, ReaderOptions};

use super::Desk;
use crate::seeded::model::TopicKey;
use crate::seeded::plan::millis;
use crate::within;

/// The next offset that a reader must be handed in each partition.
struct Positions {
    topic: TopicKey,
    next: BTreeMap<u32, u64>,
}

impl Positions {
    fn follow(&mut self, desk: &Desk, event: Event) {
        let records = &mut desk.stage.model.borrow_mut().records;
        match event {
            Event::Records(messages) => {
                for message in messages {
                    let (partition, offset) = (message.partition, message.offset);
                    match self.next.insert(partition, offset + 1) {
                        Some(next) => assert_eq!(offset, next, "a reader of {}/{partition} is astray", message.topic),
                        None if offset > 0 => records.skipped(self.topic, partition, 0, offset, desk.now()),
                        None => {}
                    }
                    records.seen(self.topic, &message);
                }
            }
            Event::Reset { partition, from, to } => {
                desk.stage.count("client: a reader is told of deleted records");
                records.skipped(self.topic, partition.partition, from, to, desk.now());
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

pub(super) async fn run(mut desk: Desk, name: &'static str) {
    let client = desk.connect(desk.stage.plan.client_timeout).await;
    let is_live = |desk: &Desk, topic| desk.stage.model.borrow().records.is_live(topic);
    while desk.goes_on() {
        desk.rest(millis(300)).await;
        let Some(topic) = desk.stage.model.borrow().records.find(name) else { continue };
        let options = ReaderOptions::default().prefetch_bytes(desk.pick(&[1, 4 << 10, 1 << 20]));
        let Ok(mut reader) = desk.ends("making a reader", client.reader(name, options)).await else { continue };
        // Otherwise it may be bound to a later topic of that name.
        if !is_live(&desk, topic) {
            continue;
        }
        let mut positions = Positions { topic, next: BTreeMap::new() };
        while desk.goes_on() && desk.rng.u8(..100) > 0 {
            let max = desk.pick(&[1, 100, 100]);
            match within(&desk.app.io(), millis(100), reader.next_event(max)).await {
                Some(Ok(event)) => positions.follow(&desk, event),
                Some(Err(error)) if error.kind() == ErrorKind::NotFound => {
                    assert!(!is_live(&desk, topic), "a topic that lives is missing: {error}");
                    break;
                }
                Some(Err(error)) => desk.stage.count(format!("client: a read fails as {:?}", error.kind())),
                None => {}
            }
        }
    }
}

/// Reads a topic that nobody writes to any more, and checks that it holds all that it should.
pub(crate) async fn read_to_end(desk: &Desk, client: &Client, topic: TopicKey, name: &str) -> Result<(), Error> {
    let mut positions = Positions { topic, next: BTreeMap::new() };
    let mut reader = client.reader(name, ReaderOptions::default().until_end(true)).await?;
    loop {
        match reader.next_event(1000).await? {
            Event::End => break,
            event => positions.follow(desk, event),
        }
    }
    // Retention may have gone on meanwhile.
    let starts = client.find_offsets(name, Position::Earliest).await?;
    let records = &mut desk.stage.model.borrow_mut().records;
    assert!(records.partitions_used(topic) as usize <= starts.len(), "{name} has lost a partition");
    for (partition, start) in (0..).zip(starts) {
        let end = positions.next.get(&partition).map_or(start, |next| start.max(*next));
        records.check_partition(topic, partition, start, end);
        records.started(topic, partition, start, desk.now());
    }
    Ok(())
}
