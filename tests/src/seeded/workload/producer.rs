//! Producers, with every kind of batching.

use bytes::Bytes;
use corelog_client::{Client, Compression, Delivery, Error, ErrorKind, Producer, ProducerOptions, Record};

use super::Actor;
use crate::millis;
use crate::seeded::model::TopicKey;

pub(super) async fn run(mut actor: Actor, name: &'static str) {
    let client = actor.connect(actor.run_state.plan.client_timeout).await;
    while actor.goes_on() {
        actor.rest(millis(200)).await;
        let Some(topic) = actor.run_state.model.borrow().records.find(name) else { continue };
        let options = ProducerOptions::default()
            .compression(actor.pick(&[Compression::None, Compression::None, Compression::Lz4, Compression::Zstd]))
            .batch_bytes(actor.pick(&[1, 1 << 10, 1 << 20]))
            .buffer_bytes(actor.pick(&[4 << 10, 1 << 20]))
            .in_flight(actor.pick(&[1, 5, 5]));
        let Ok(producer) = actor.ends("making a producer", client.producer(name, options)).await else { continue };
        // Otherwise it may be bound to a later topic of that name.
        if actor.run_state.model.borrow().records.is_live(topic) {
            let number = actor.run_state.model.borrow_mut().records.new_producer();
            Sender { actor: &mut actor, producer, topic, number }.run().await;
        }
    }
}

/// Sends one record with a new producer.
pub(crate) async fn produce_one(actor: &Actor, client: &Client, name: &str, partition: u32) -> Result<(), Error> {
    let (record, value) = {
        let records = &mut actor.run_state.model.borrow_mut().records;
        let (topic, producer) = (records.find(name).expect("the topic lives"), records.new_producer());
        records.sending(topic, producer, None, 0, actor.now())
    };
    let producer = client.producer(name, ProducerOptions::default()).await?;
    let outcome = producer.send(Record::new(value).partition(partition)).await?.await;
    actor.run_state.model.borrow_mut().records.delivered(&[record], &outcome);
    outcome.map(drop)
}

struct Sender<'a> {
    actor: &'a mut Actor,
    producer: Producer,
    topic: TopicKey,
    number: usize,
}

impl Sender<'_> {
    async fn run(mut self) {
        let pause = self.actor.pick(&[millis(150), millis(400)]);
        while self.actor.goes_on() && self.actor.rng.u8(..50) > 0 {
            let mut deliveries = Vec::new();
            for _ in 0..self.actor.pick(&[1, 1, 2, 4, 8]) {
                deliveries.extend(self.send().await);
                if self.actor.rng.bool() {
                    self.actor.rest(millis(10)).await;
                }
            }
            let mut topic_is_gone = false;
            for (records, delivery) in deliveries {
                let outcome = self.actor.ends("a delivery", delivery).await;
                topic_is_gone |= outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
                self.answered(&records, outcome);
            }
            if topic_is_gone || self.actor.rng.bool() && !self.is_live() {
                return;
            }
            self.actor.rest(pause).await;
        }
    }

    async fn send(&mut self) -> Option<(Vec<usize>, Delivery)> {
        let partition = self.actor.rng.bool().then(|| self.actor.rng.u32(..self.producer.partitions()));
        let count = self.actor.pick(&[1, 1, 1, 3]);
        let (numbers, mut records): (Vec<_>, Vec<_>) = (0..count).map(|_| self.record()).unzip();
        let sending = async {
            match (count, partition) {
                (1, Some(partition)) => self.producer.send(records.remove(0).partition(partition)).await,
                (1, None) => self.producer.send(records.remove(0)).await,
                _ => self.producer.send_batch(partition, records).await,
            }
        };
        match self.actor.ends("a send", sending).await {
            Ok(delivery) => Some((numbers, delivery)),
            Err(error) => {
                self.answered(&numbers, Err(error));
                None
            }
        }
    }

    fn record(&mut self) -> (usize, Record) {
        let key = self.actor.rng.bool().then(|| Bytes::from(vec![self.actor.rng.u8(..8)]));
        let size = if self.actor.rng.u8(..100) == 0 { 20_000 } else { self.actor.pick(&[0, 0, 100, 1500]) };
        let records = &mut self.actor.run_state.model.borrow_mut().records;
        let (number, value) = records.sending(self.topic, self.number, key.clone(), size, self.actor.now());
        (number, key.into_iter().fold(Record::new(value), Record::key))
    }

    fn answered(&self, records: &[usize], outcome: Result<corelog_client::Ack, Error>) {
        tracing::debug!("records {records:?}: {outcome:?}");
        self.actor.run_state.count(match &outcome {
            Ok(_) => "client: a send is acknowledged",
            Err(error) if error.outcome_unknown() => "client: a send has an unknown outcome",
            Err(_) => "client: a send is not written",
        });
        if let Err(error) = &outcome {
            assert!(error.kind() != ErrorKind::NotFound || !self.is_live(), "a topic that lives is missing: {error}");
            let run_state = &self.actor.run_state;
            let is_excused =
                run_state.is_disturbed() || run_state.plan.client_timeout < millis(1000) || !self.is_live();
            assert!(is_excused, "with no fault, a send has failed: {error}");
        }
        self.actor.run_state.model.borrow_mut().records.delivered(records, &outcome);
    }

    fn is_live(&self) -> bool {
        self.actor.run_state.model.borrow().records.is_live(self.topic)
    }
}
