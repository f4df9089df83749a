//! The one application that creates, grows, limits, purges and deletes. It never gives up, so it knows what exists.

use std::time::Duration;

use corelog_client::{Client, ErrorCode, Position, TopicOptions};
use corelog_protocol::messages::AllocateProducer;

use super::{Desk, LASTING, PASSING, PATIENT, QUIET};
use crate::seeded::model::{Limit, Purge, TopicKey};
use crate::seeded::plan::millis;

const MOST_PARTITIONS: u32 = 5;

pub(super) async fn run(mut desk: Desk) {
    let client = desk.connect(PATIENT).await;
    let purges_lasting = desk.rng.bool();
    while desk.goes_on() {
        let passing = desk.stage.model.borrow().records.find(PASSING);
        let name = desk.pick(&[LASTING, PASSING]);
        let topic = desk.stage.model.borrow().records.find(name);
        let may_delete = name == PASSING || purges_lasting;
        match (desk.rng.u8(..11), passing, topic) {
            (_, None, _) => create(&mut desk, &client, PASSING).await,
            (0, Some(passing), _) => delete(&desk, &client, passing).await,
            (1, _, Some(topic)) => grow(&desk, &client, topic, name).await,
            (2..=5, _, Some(topic)) if may_delete => purge(&mut desk, &client, topic, name).await,
            (6..=8, _, Some(topic)) if may_delete => limit(&mut desk, &client, topic, name).await,
            _ => take_ids(&desk, &client).await,
        }
        desk.rest(millis(1200)).await;
    }
}

pub(super) async fn create(desk: &mut Desk, client: &Client, name: &'static str) {
    let (plan, asked_at) = (&desk.stage.plan, desk.now());
    let (partitions, replicas) = (desk.rng.u32(1..=3), plan.replicas(&mut desk.rng, plan.founders));
    // Without a number, a topic gains replicas as the first node gains peers.
    let replicas = Some(replicas).filter(|_| plan.founders > 1 || desk.rng.bool());
    let [age, size] = [0; 2].map(|_| name != QUIET && desk.rng.u8(..4) == 0);
    let (age, size) = (any_age(desk).filter(|_| age), any_size(desk).filter(|_| size));
    let options = replicas.into_iter().fold(TopicOptions::default().partitions(partitions), TopicOptions::replicas);
    let options =
        size.into_iter().fold(age.into_iter().fold(options, TopicOptions::retention), TopicOptions::retention_size);
    let Some(info) = desk.expect("creating a topic", client.create_topic(name, options).await) else { return };
    let (got, wanted) = ((info.partitions, info.retention, info.retention_size), (partitions, age, size));
    assert!(got == wanted && replicas.is_none_or(|it| it == info.replicas), "{info:?} is not as it was asked for");
    desk.stage.model.borrow_mut().issued("topic", info.id);
    let topic = desk.stage.model.borrow_mut().records.created(name);
    for limit in [Limit::Age(age), Limit::Size(size)] {
        desk.stage.model.borrow_mut().records.limiting(topic, limit, asked_at);
    }
    note_groups(desk, topic, name).await;
}

async fn delete(desk: &Desk, client: &Client, topic: TopicKey) {
    desk.stage.model.borrow_mut().records.deleting(topic);
    desk.expect("deleting a topic", client.delete_topic(PASSING).await);
}

async fn grow(desk: &Desk, client: &Client, topic: TopicKey, name: &str) {
    let Some(info) = desk.expect("describing a topic", client.topic(name).await) else { return };
    if info.partitions < MOST_PARTITIONS {
        desk.expect("adding partitions", client.add_partitions(name, info.partitions + 1).await);
        note_groups(desk, topic, name).await;
    }
}

async fn purge(desk: &mut Desk, client: &Client, topic: TopicKey, name: &str) {
    let mut purge = Purge::default();
    if desk.rng.bool() {
        let records = &desk.stage.model.borrow().records;
        let partition = desk.rng.u32(..records.partitions_used(topic).max(1));
        purge.before = Some(desk.rng.u64(..records.known_end(topic, partition) + 3));
        purge.partition = desk.rng.bool().then_some(partition);
    }
    let starts = desk.stage.model.borrow_mut().records.purging(topic, purge, desk.now());
    let purged = match purge.before {
        Some(offset) => {
            let deleting = client.delete_records(name, purge.partition, Position::Offset(offset));
            desk.expect("deleting some records", deleting.await)
        }
        None => desk.expect("purging a topic", client.purge_topic(name).await),
    };
    desk.stage.model.borrow_mut().records.purged(topic, purged.map_or_else(Vec::new, |()| starts));
}

async fn limit(desk: &mut Desk, client: &Client, topic: TopicKey, name: &str) {
    let limit = if desk.rng.bool() { Limit::Age(any_age(desk)) } else { Limit::Size(any_size(desk)) };
    desk.stage.model.borrow_mut().records.limiting(topic, limit, desk.now());
    let limited = match limit {
        Limit::Age(age) => desk.expect("setting an age", client.set_retention(name, age).await),
        Limit::Size(size) => desk.expect("setting a size", client.set_retention_size(name, size).await),
    };
    if limited.is_some() {
        desk.stage.model.borrow_mut().records.limited(topic, limit, desk.now());
    }
}

/// The longest is beyond any jump of a clock.
fn any_age(desk: &mut Desk) -> Option<Duration> {
    desk.pick(&[None, Some(30), Some(300), Some(1500), Some(100_000_000)]).map(millis)
}

fn any_size(desk: &mut Desk) -> Option<u64> {
    desk.pick(&[None, Some(1), Some(2 << 10), Some(8 << 10), Some(40 << 10)])
}

async fn take_ids(desk: &Desk, client: &Client) {
    let issue = |kind, id: Option<u64>| id.into_iter().for_each(|id| desk.stage.model.borrow_mut().issued(kind, id));
    issue("stream", desk.expect("creating a stream", client.create_stream("scratch").await));
    issue("consumer group", desk.expect("creating a group", client.create_group("scratch", &[LASTING]).await));
    issue("producer", desk.app.caller().call(AllocateProducer {}).await.ok().map(|producer| producer.id.0));
    desk.expect("deleting a group", client.delete_group("scratch").await);
    desk.expect("deleting a stream", client.delete_stream("scratch").await);
}

async fn note_groups(desk: &Desk, topic: TopicKey, name: &str) {
    // A caller that has seen nothing may reach a deposed leader, which does not know of the change.
    let caller = desk.app.caller();
    caller.call(AllocateProducer {}).await.expect("there are producer ids");
    for (partition, placement) in (0..).zip(caller.placements(name).await.expect("the topic exists")) {
        desk.stage.model.borrow_mut().placed(topic, partition, placement.group.0);
    }
}

impl Desk {
    /// A retry of a metadata write gets the first answer, so these fail only where damage is beyond repair, or too few
    /// nodes take replicas.
    pub(super) fn expect<T>(&self, what: &str, outcome: corelog_client::Result<T>) -> Option<T> {
        tracing::debug!("{what} has ended");
        self.stage.count(format!("admin: {what}"));
        let lacks_nodes = |error: &corelog_client::Error| {
            self.stage.fleet.borrow().was_short
                && error.code() == Some(ErrorCode::InvalidArgument)
                && error.to_string().contains("are draining or being removed")
        };
        let check = |error: &_| assert!(self.stage.plan.reckless || lacks_nodes(error), "{what} has failed: {error}");
        outcome.inspect_err(check).ok()
    }
}
