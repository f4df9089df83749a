//! Producers, with every kind of batching.

use bytes::Bytes;
use corelog_client::{Client, Compression, Delivery, Error, ErrorKind, Producer, ProducerOptions, Record};

use super::Desk;
use crate::seeded::model::TopicKey;
use crate::seeded::plan::millis;

pub(super) async fn run(mut desk: Desk, name: &'static str) {
    let client = desk.connect(desk.stage.plan.client_timeout).await;
    while desk.goes_on() {
        desk.rest(millis(200)).await;
        let Some(topic) = desk.stage.model.borrow().records.find(name) else { continue };
        let options = ProducerOptions::default()
            .compression(desk.pick(&[Compression::None, Compression::None, Compression::Lz4, Compression::Zstd]))
            .batch_bytes(desk.pick(&[1, 1 << 10, 1 << 20]))
            .buffer_bytes(desk.pick(&[4 << 10, 1 << 20]))
            .in_flight(desk.pick(&[1, 5, 5]));
        let Ok(producer) = desk.ends("making a producer", client.producer(name, options)).await else { continue };
        // Otherwise it may be bound to a later topic of that name.
        if desk.stage.model.borrow().records.is_live(topic) {
            let number = desk.stage.model.borrow_mut().records.new_producer();
            Sender { desk: &mut desk, producer, topic, number }.run().await;
        }
    }
}

/// Sends one record with a new producer.
pub(crate) async fn produce_one(desk: &Desk, client: &Client, name: &str, partition: u32) -> Result<(), Error> {
    let (record, value) = {
        let records = &mut desk.stage.model.borrow_mut().records;
        let (topic, producer) = (records.find(name).expect("the topic lives"), records.new_producer());
        records.sending(topic, producer, None, 0, desk.now())
    };
    let producer = client.producer(name, ProducerOptions::default()).await?;
    let outcome = producer.send(Record::new(value).partition(partition)).await?.await;
    desk.stage.model.borrow_mut().records.delivered(&[record], &outcome);
    outcome.map(drop)
}

struct Sender<'a> {
    desk: &'a mut Desk,
    producer: Producer,
    topic: TopicKey,
    number: usize,
}

impl Sender<'_> {
    async fn run(mut self) {
        let pause = self.desk.pick(&[millis(150), millis(400)]);
        while self.desk.goes_on() && self.desk.rng.u8(..50) > 0 {
            let mut deliveries = Vec::new();
            for _ in 0..self.desk.pick(&[1, 1, 2, 4, 8]) {
                deliveries.extend(self.send().await);
                if self.desk.rng.bool() {
                    self.desk.rest(millis(10)).await;
                }
            }
            let mut topic_is_gone = false;
            for (records, delivery) in deliveries {
                let outcome = self.desk.ends("a delivery", delivery).await;
                topic_is_gone |= outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
                self.answered(&records, outcome);
            }
            if topic_is_gone || self.desk.rng.bool() && !self.is_live() {
                return;
            }
            self.desk.rest(pause).await;
        }
    }

    async fn send(&mut self) -> Option<(Vec<usize>, Delivery)> {
        let partition = self.desk.rng.bool().then(|| self.desk.rng.u32(..self.producer.partitions()));
        let count = self.desk.pick(&[1, 1, 1, 3]);
        let (numbers, mut records): (Vec<_>, Vec<_>) = (0..count).map(|_| self.record()).unzip();
        let sending = async {
            match (count, partition) {
                (1, Some(partition)) => self.producer.send(records.remove(0).partition(partition)).await,
                (1, None) => self.producer.send(records.remove(0)).await,
                _ => self.producer.send_batch(partition, records).await,
            }
        };
        match self.desk.ends("a send", sending).await {
            Ok(delivery) => Some((numbers, delivery)),
            Err(error) => {
                self.answered(&numbers, Err(error));
                None
            }
        }
    }

    fn record(&mut self) -> (usize, Record) {
        let key = self.desk.rng.bool().then(|| Bytes::from(vec![self.desk.rng.u8(..8)]));
        let size = if self.desk.rng.u8(..100) == 0 { 20_000 } else { self.desk.pick(&[0, 0, 100, 1500]) };
        let (number, value) = self.desk.stage.model.borrow_mut().records.sending(
            self.topic,
            self.number,
            key.clone(),
            size,
            self.desk.now(),
        );
        (number, key.into_iter().fold(Record::new(value), Record::key))
    }

    fn answered(&self, records: &[usize], outcome: Result<corelog_client::Ack, Error>) {
        tracing::debug!("records {records:?}: {outcome:?}");
        self.desk.stage.count(match &outcome {
            Ok(_) => "client: a send is acknowledged",
            Err(error) if error.outcome_unknown() => "client: a send has an unknown outcome",
            Err(_) => "client: a send is not written",
        });
        if let Err(error) = &outcome {
            assert!(error.kind() != ErrorKind::NotFound || !self.is_live(), "a topic that lives is missing: {error}");
            let stage = &self.desk.stage;
            let is_excused = stage.is_disturbed() || stage.plan.client_timeout < millis(1000) || !self.is_live();
            assert!(is_excused, "with no fault, a send has failed: {error}");
        }
        self.desk.stage.model.borrow_mut().records.delivered(records, &outcome);
    }

    fn is_live(&self) -> bool {
        self.desk.stage.model.borrow().records.is_live(self.topic)
    }
}
