//! The applications of the compacted topic: they write it, read it in three ways, and ask for passes and purges.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use corelog_client::{
    Client, Compression, Error, ErrorCode, Event, Message, Position, Producer, ProducerOptions, ReaderOptions, Record,
    TableOptions, TopicOptions,
};
use corelog_protocol::partition_for_key;

use super::Actor;
use crate::seeded::plan::TablePlan;
use crate::{millis, within};

pub(crate) const TABLE: &str = "table";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableRole {
    Writer,
    Reader,
    Looker,
    Follower,
    Admin,
}

pub(super) async fn create(actor: &mut Actor, client: &Client, table: &TablePlan) {
    let plan = &actor.run_state.plan;
    let replicas = Some(plan.replicas(&mut actor.rng, plan.founders)).filter(|_| plan.founders > 1);
    let options = TopicOptions::default()
        .partitions(table.partitions)
        .compact(true)
        .tombstone_retention(table.tombstone_retention)
        .compaction_lag(table.lag)
        .setting("min.cleanable.dirty.ratio", actor.pick(&["0", "0.1", "0.5"]));
    let options = replicas.into_iter().fold(options, TopicOptions::replicas);
    let options = table.retention_size.into_iter().fold(options, TopicOptions::retention_size);
    client.create_topic(TABLE, options).await.expect("a healthy cluster creates a topic");
}

pub(super) async fn run(mut actor: Actor, role: TableRole) {
    let plan = actor.run_state.plan.table.expect("the run has a table");
    let client = actor.connect(actor.run_state.plan.client_timeout).await;
    while actor.goes_on() {
        actor.rest(millis(300)).await;
        let outcome = match role {
            TableRole::Writer => write(&mut actor, &client, &plan).await,
            TableRole::Reader => read(&mut actor, &client).await,
            TableRole::Looker => look_up(&mut actor, &client, &plan).await,
            TableRole::Follower => follow(&mut actor, &client, &plan).await,
            TableRole::Admin => administer(&mut actor, &client, &plan).await,
        };
        if let Err(error) = outcome {
            let run_state = &actor.run_state;
            let is_excused = run_state.is_disturbed()
                || run_state.plan.client_timeout < millis(1000)
                || !run_state.plan.operations.is_empty();
            assert!(is_excused, "with no fault, the table's {role:?} has failed: {error}");
        }
    }
}

pub(crate) fn keys(plan: &TablePlan) -> impl Iterator<Item = Bytes> + use<> {
    (0..plan.keys).map(key)
}

fn key(number: u8) -> Bytes {
    format!("key {number}").into()
}

async fn write(actor: &mut Actor, client: &Client, plan: &TablePlan) -> Result<(), Error> {
    let options = ProducerOptions::default()
        .compression(actor.pick(&[Compression::None, Compression::None, Compression::Lz4, Compression::Zstd]))
        .batch_bytes(actor.pick(&[1, 1 << 20]));
    let producer = actor.ends("making a producer", client.producer(TABLE, options)).await?;
    while actor.goes_on() && actor.rng.u8(..30) > 0 {
        if actor.rng.u8(..4) == 0 {
            append_at_end(actor, &producer, plan).await?;
        }
        let mut deliveries = Vec::new();
        for _ in 0..actor.pick(&[1, 3, 10]) {
            let (number, _, record) = any_write(actor, plan);
            match actor.ends("a send", producer.send(record)).await {
                Ok(delivery) => deliveries.push((number, delivery)),
                Err(error) => actor.run_state.model.borrow_mut().table.delivered(&[number], &Err(error)),
            }
        }
        for (number, delivery) in deliveries {
            let outcome = actor.ends("a delivery", delivery).await;
            actor.run_state.model.borrow_mut().table.delivered(&[number], &outcome);
        }
        actor.rest(millis(500)).await;
    }
    Ok(())
}

/// A new write with its partition. The first keys get the most, so that the others grow old.
fn any_write(actor: &mut Actor, plan: &TablePlan) -> (usize, u32, Record) {
    let most = actor.rng.u8(1..=plan.keys);
    let (key, size) = (key(actor.rng.u8(..most)), actor.pick(&[None, Some(0), Some(100), Some(100), Some(1000)]));
    let partition = partition_for_key(&key, plan.partitions);
    let (number, record) = actor.run_state.model.borrow_mut().table.writing(key, size, actor.now());
    (number, partition, record)
}

async fn append_at_end(actor: &mut Actor, producer: &Producer, plan: &TablePlan) -> Result<(), Error> {
    let ((number, partition, record), mut batch) = (any_write(actor, plan), producer.batch(0));
    batch.push_record(&record)?;
    let end = actor.run_state.model.borrow().table.known_end(partition);
    let offset = end.saturating_sub(actor.pick(&[0, 0, 0, 1]));
    let outcome = actor.ends("a conditional append", batch.send_at(partition, offset)).await;
    actor.run_state.model.borrow_mut().table.delivered(&[number], &outcome);
    match outcome {
        Ok(ack) => {
            assert_eq!(ack.offset, offset, "a conditional append is stored elsewhere");
            actor.run_state.count("table: a conditional append is stored");
        }
        Err(error) if error.code() == Some(ErrorCode::OffsetMismatch) => {
            actor.run_state.count("table: a conditional append is refused");
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// The next offset that a reader may be handed in each partition.
#[derive(Default)]
struct Positions(BTreeMap<u32, u64>);

impl Positions {
    fn follow(&mut self, actor: &Actor, event: Event) -> Vec<Message> {
        let table = &mut actor.run_state.model.borrow_mut().table;
        match event {
            Event::Records(messages) => {
                for message in &messages {
                    let next = self.0.insert(message.partition, message.offset + 1).unwrap_or(0);
                    assert!(next <= message.offset, "a reader of the table at {next} is handed {message:?}");
                    table.passed_over(message.partition, next..message.offset, actor.now());
                    table.seen(message);
                }
                messages
            }
            Event::Reset { partition, to, .. } => {
                let next = self.0.insert(partition.partition, to).unwrap_or(0);
                table.passed_over(partition.partition, next..to, actor.now());
                Vec::new()
            }
            _ => Vec::new(),
        }
    }
}

async fn read(actor: &mut Actor, client: &Client) -> Result<(), Error> {
    let options = ReaderOptions::default().prefetch_bytes(actor.pick(&[1, 1 << 20]));
    let mut reader = actor.ends("making a reader", client.reader(TABLE, options)).await?;
    let (mut positions, pause) = (Positions::default(), actor.pick(&[Duration::ZERO, millis(100)]));
    while actor.goes_on() && actor.rng.u8(..15) > 0 {
        let max = actor.pick(&[3, 100]);
        if let Some(event) = within(&actor.app.io(), millis(50), reader.next_event(max)).await {
            positions.follow(actor, event?);
        }
        actor.rest(pause).await;
    }
    Ok(())
}

/// All that the table holds, once nobody writes to it any more.
pub(crate) async fn read_table(actor: &Actor, client: &Client) -> Result<Vec<Message>, Error> {
    let mut reader = client.reader(TABLE, ReaderOptions::default().until_end(true)).await?;
    let (mut positions, mut messages) = (Positions::default(), Vec::new());
    loop {
        match reader.next_event(1000).await? {
            Event::End => break,
            event => messages.extend(positions.follow(actor, event)),
        }
    }
    let table = &mut actor.run_state.model.borrow_mut().table;
    for partition in 0..actor.run_state.plan.table.map_or(0, |plan| plan.partitions) {
        let next = positions.0.get(&partition).map_or(0, |next| *next);
        table.passed_over(partition, next..table.known_end(partition), actor.now());
    }
    Ok(messages)
}

async fn look_up(actor: &mut Actor, client: &Client, plan: &TablePlan) -> Result<(), Error> {
    let count = actor.pick(&[1, 1, 5]);
    let keys = Vec::from_iter((0..count).map(|_| key(actor.rng.u8(..=plan.keys))));
    let known = actor.run_state.model.borrow().table.known();
    let found = actor.ends("a lookup", client.get_many(TABLE, keys.clone())).await?;
    assert_eq!(found.len(), keys.len());
    let table = &mut actor.run_state.model.borrow_mut().table;
    for (key, message) in keys.iter().zip(found) {
        assert!(message.iter().all(|it| it.key.as_ref() == Some(key) && it.value.is_some()), "{key:?} is {message:?}");
        let number = message.map(|message| table.seen(&message));
        table.found(&known, key, number, actor.now());
        actor.run_state.count(if number.is_some() { "table: a key is found" } else { "table: a key is not found" });
    }
    Ok(())
}

async fn follow(actor: &mut Actor, client: &Client, plan: &TablePlan) -> Result<(), Error> {
    let follower = actor.ends("making a table", client.table(TABLE, TableOptions::default())).await?;
    while actor.goes_on() && actor.rng.u8(..20) > 0 {
        let known = actor.run_state.model.borrow().table.known();
        if let Some(Ok(())) = within(&actor.app.io(), millis(1000), follower.caught_up()).await {
            let (rows, table) = (follower.snapshot(), &mut actor.run_state.model.borrow_mut().table);
            for key in keys(plan) {
                let number = rows.get(&key).map(|value| table.write_of(&key, value));
                table.found(&known, &key, number, actor.now());
            }
            actor.run_state.count("table: a client's table has caught up");
        }
        actor.rest(millis(600)).await;
    }
    Ok(())
}

async fn administer(actor: &mut Actor, client: &Client, plan: &TablePlan) -> Result<(), Error> {
    actor.rest(millis(1500)).await;
    if plan.is_purged && actor.rng.bool() {
        let partition = actor.rng.u32(..plan.partitions);
        let before = actor.rng.u64(..=actor.run_state.model.borrow().table.known_end(partition));
        actor.run_state.model.borrow_mut().table.may_delete_before(partition, before);
        actor.ends("a purge", client.delete_records(TABLE, Some(partition), Position::Offset(before))).await
    } else {
        within(&actor.app.io(), millis(1000), client.compact_topic(TABLE, |_| {})).await.unwrap_or(Ok(()))
    }
}
