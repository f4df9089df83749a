//! The one application that creates, grows, purges and deletes. It never gives up, so it knows what exists.

use corelog_client::{Client, TopicOptions};
use corelog_protocol::messages::AllocateProducer;

use super::{Desk, LASTING, PASSING, PATIENT};
use crate::seeded::model::TopicKey;
use crate::seeded::plan::millis;

const MOST_PARTITIONS: u32 = 5;

pub(super) async fn run(mut desk: Desk) {
    let client = desk.connect(PATIENT).await;
    let purges_lasting = desk.rng.bool();
    while desk.goes_on() {
        let passing = desk.stage.model.borrow().records.find(PASSING);
        let name = desk.pick(&[LASTING, PASSING]);
        let topic = desk.stage.model.borrow().records.find(name);
        match (desk.rng.u8(..8), passing, topic) {
            (_, None, _) => create(&mut desk, &client, PASSING).await,
            (0, Some(passing), _) => delete(&desk, &client, passing).await,
            (1, _, Some(topic)) => grow(&desk, &client, topic, name).await,
            (2..=5, _, Some(topic)) if name == PASSING || purges_lasting => purge(&desk, &client, topic, name).await,
            _ => take_ids(&desk, &client).await,
        }
        desk.rest(millis(1200)).await;
    }
}

pub(super) async fn create(desk: &mut Desk, client: &Client, name: &'static str) {
    let (partitions, replicas) = (desk.rng.u32(1..=3), desk.stage.plan.replicas(&mut desk.rng));
    let created = client.create_topic(name, TopicOptions::default().partitions(partitions).replicas(replicas)).await;
    let Some(info) = desk.expect("creating a topic", created) else { return };
    assert_eq!((info.partitions, info.replicas), (partitions, replicas), "the topic is not as it was asked for");
    desk.stage.model.borrow_mut().issued("topic", info.id);
    let topic = desk.stage.model.borrow_mut().records.created(name);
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

async fn purge(desk: &Desk, client: &Client, topic: TopicKey, name: &str) {
    desk.stage.model.borrow_mut().records.purging(topic);
    desk.expect("purging a topic", client.purge_topic(name).await);
    desk.stage.model.borrow_mut().records.purged(topic);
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
    /// A retry of a metadata write gets the first answer, so these fail only where damage is beyond repair.
    fn expect<T>(&self, what: &str, outcome: corelog_client::Result<T>) -> Option<T> {
        tracing::debug!("{what} has ended");
        self.stage.count(format!("admin: {what}"));
        outcome.inspect_err(|error| assert!(self.stage.plan.reckless, "{what} has failed: {error}")).ok()
    }
}
