//! The one application that creates, grows, limits, purges and deletes. It never gives up, so it knows what exists.

use std::time::Duration;

use corelog_client::{Client, ErrorCode, Position, TopicOptions};
use corelog_protocol::messages::AllocateProducer;

use super::{Actor, LASTING, PASSING, PATIENT, QUIET};
use crate::millis;
use crate::seeded::model::{Limit, Purge, TopicKey};

const MOST_PARTITIONS: u32 = 5;

pub(super) async fn run(mut actor: Actor) {
    let client = actor.connect(PATIENT).await;
    let purges_lasting = actor.rng.bool();
    while actor.goes_on() {
        let passing = actor.run_state.model.borrow().records.find(PASSING);
        let name = actor.pick(&[LASTING, PASSING]);
        let topic = actor.run_state.model.borrow().records.find(name);
        let may_delete = name == PASSING || purges_lasting;
        match (actor.rng.u8(..11), passing, topic) {
            (_, None, _) => create(&mut actor, &client, PASSING).await,
            (0, Some(passing), _) => delete(&actor, &client, passing).await,
            (1, _, Some(topic)) => grow(&actor, &client, topic, name).await,
            (2..=5, _, Some(topic)) if may_delete => purge(&mut actor, &client, topic, name).await,
            (6..=8, _, Some(topic)) if may_delete => limit(&mut actor, &client, topic, name).await,
            _ => take_ids(&actor, &client).await,
        }
        actor.rest(millis(1200)).await;
    }
}

pub(super) async fn create(actor: &mut Actor, client: &Client, name: &'static str) {
    let (plan, asked_at) = (&actor.run_state.plan, actor.now());
    let (partitions, replicas) = (actor.rng.u32(1..=3), plan.replicas(&mut actor.rng, plan.founders));
    // Without a number, a topic gains replicas as the first node gains peers.
    let replicas = Some(replicas).filter(|_| plan.founders > 1 || actor.rng.bool());
    let [age, size] = [0; 2].map(|_| name != QUIET && actor.rng.u8(..4) == 0);
    let (age, size) = (any_age(actor).filter(|_| age), any_size(actor).filter(|_| size));
    let options = replicas.into_iter().fold(TopicOptions::default().partitions(partitions), TopicOptions::replicas);
    let options =
        size.into_iter().fold(age.into_iter().fold(options, TopicOptions::retention), TopicOptions::retention_size);
    let Some(info) = actor.expect("creating a topic", || client.create_topic(name, options.clone())).await else {
        return;
    };
    let (got, wanted) = ((info.partitions, info.retention, info.retention_size), (partitions, age, size));
    assert!(got == wanted && replicas.is_none_or(|it| it == info.replicas), "{info:?} is not as it was asked for");
    actor.run_state.model.borrow_mut().issued("topic", info.id);
    let topic = actor.run_state.model.borrow_mut().records.created(name);
    for limit in [Limit::Age(age), Limit::Size(size)] {
        actor.run_state.model.borrow_mut().records.limiting(topic, limit, asked_at);
    }
    note_groups(actor, topic, name).await;
}

async fn delete(actor: &Actor, client: &Client, topic: TopicKey) {
    actor.run_state.model.borrow_mut().records.deleting(topic);
    actor.expect("deleting a topic", || client.delete_topic(PASSING)).await;
}

async fn grow(actor: &Actor, client: &Client, topic: TopicKey, name: &str) {
    let Some(info) = actor.expect("describing a topic", || client.topic(name)).await else { return };
    if info.partitions < MOST_PARTITIONS {
        actor.expect("adding partitions", || client.add_partitions(name, info.partitions + 1)).await;
        note_groups(actor, topic, name).await;
    }
}

async fn purge(actor: &mut Actor, client: &Client, topic: TopicKey, name: &str) {
    let mut purge = Purge::default();
    if actor.rng.bool() {
        let records = &actor.run_state.model.borrow().records;
        let partition = actor.rng.u32(..records.partitions_used(topic).max(1));
        purge.before = Some(actor.rng.u64(..records.known_end(topic, partition) + 3));
        purge.partition = actor.rng.bool().then_some(partition);
    }
    let starts = actor.run_state.model.borrow_mut().records.purging(topic, purge, actor.now());
    let purged = match purge.before {
        Some(offset) => {
            let deleting = || client.delete_records(name, purge.partition, Position::Offset(offset));
            actor.expect("deleting some records", deleting).await
        }
        None => actor.expect("purging a topic", || client.purge_topic(name)).await,
    };
    actor.run_state.model.borrow_mut().records.purged(topic, purged.map_or_else(Vec::new, |()| starts));
}

async fn limit(actor: &mut Actor, client: &Client, topic: TopicKey, name: &str) {
    let limit = if actor.rng.bool() { Limit::Age(any_age(actor)) } else { Limit::Size(any_size(actor)) };
    actor.run_state.model.borrow_mut().records.limiting(topic, limit, actor.now());
    let limited = match limit {
        Limit::Age(age) => actor.expect("setting an age", || client.set_retention(name, age)).await,
        Limit::Size(size) => actor.expect("setting a size", || client.set_retention_size(name, size)).await,
    };
    if limited.is_some() {
        actor.run_state.model.borrow_mut().records.limited(topic, limit, actor.now());
    }
}

/// The longest is beyond any jump of a clock.
fn any_age(actor: &mut Actor) -> Option<Duration> {
    actor.pick(&[None, Some(30), Some(300), Some(1500), Some(100_000_000)]).map(millis)
}

fn any_size(actor: &mut Actor) -> Option<u64> {
    actor.pick(&[None, Some(1), Some(2 << 10), Some(8 << 10), Some(40 << 10)])
}

async fn take_ids(actor: &Actor, client: &Client) {
    let issue =
        |kind, id: Option<u64>| id.into_iter().for_each(|id| actor.run_state.model.borrow_mut().issued(kind, id));
    issue("stream", actor.expect("creating a stream", || client.create_stream("scratch")).await);
    issue("consumer group", actor.expect("creating a group", || client.create_group("scratch", &[LASTING])).await);
    issue("producer", actor.app.caller().call(AllocateProducer {}).await.ok().map(|producer| producer.id.0));
    actor.expect("deleting a group", || client.delete_group("scratch")).await;
    actor.expect("deleting a stream", || client.delete_stream("scratch")).await;
}

async fn note_groups(actor: &Actor, topic: TopicKey, name: &str) {
    // A caller that has seen nothing may reach a deposed leader, which does not know of the change.
    let caller = actor.app.caller();
    let allocated = actor.until_room(|| caller.call(AllocateProducer {}), |error| Some(error.code)).await;
    allocated.expect("there are producer ids");
    for (partition, placement) in (0..).zip(caller.placements(name).await.expect("the topic exists")) {
        actor.run_state.model.borrow_mut().placed(topic, partition, placement.group.0);
    }
}

impl Actor {
    /// A retry of a metadata write gets the first answer, so these fail only where damage is beyond repair, or too few
    /// nodes take replicas.
    async fn expect<T, F: Future<Output = corelog_client::Result<T>>>(
        &self,
        what: &str,
        call: impl Fn() -> F,
    ) -> Option<T> {
        let outcome = self.until_room(call, corelog_client::Error::code).await;
        tracing::debug!("{what} has ended");
        self.run_state.count(format!("admin: {what}"));
        let lacks_nodes = |error: &corelog_client::Error| {
            self.run_state.fleet.borrow().was_short
                && error.code() == Some(ErrorCode::InvalidArgument)
                && error.to_string().contains("are draining or being removed")
        };
        let check =
            |error: &_| assert!(self.run_state.plan.reckless || lacks_nodes(error), "{what} has failed: {error}");
        outcome.inspect_err(check).ok()
    }
}
