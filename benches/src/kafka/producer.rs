//! A producer whose batches are the load's, as far as librdkafka allows.

use std::sync::{Arc, OnceLock};

use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, ProducerContext, ThreadedProducer};
use tokio::sync::oneshot;

use super::{Brokers, Handle, blocking};
use crate::payload::Batch;
use crate::target::Topic;
use crate::{Corpus, Error, LoadOptions};

/// A full batch leaves at once. This is the wait of the rest of one that librdkafka has cut in two.
const LINGER_MS: u32 = 2;
/// The most that `batch.num.messages` takes.
const MOST_RECORDS: u64 = 1_000_000;
/// Room for librdkafka's estimate of a record's framing, and for the request around a batch.
const RECORD_SLACK: u64 = 64;
const REQUEST_SLACK: u64 = 4096;
/// Fewer bytes would not tell the check which of several unfinished batches a record belongs to.
const SMALLEST_RECORD: u64 = 8;
const SMALLEST_JSON_RECORD: u64 = 100;

pub(crate) struct Producer {
    client: Handle<ThreadedProducer<Deliveries>>,
    topic: String,
}

pub(crate) struct Receipt(oneshot::Receiver<Option<KafkaError>>);

/// Each record of a batch holds this, so it is dropped when the last has its answer.
struct Unanswered {
    failure: OnceLock<KafkaError>,
    answer: Option<oneshot::Sender<Option<KafkaError>>>,
}

struct Deliveries;

impl Producer {
    pub async fn open(brokers: &Brokers, topic: &Topic, load: &LoadOptions) -> Result<Self, Error> {
        let smallest = if load.corpus() == Corpus::Json { SMALLEST_JSON_RECORD } else { SMALLEST_RECORD };
        if load.record_size.0 < smallest {
            return Err(Error::Options(format!("with --kafka, give a --record-size of at least {smallest}")));
        }
        let bytes = load.batch_bytes() + load.batch_records() * RECORD_SLACK + REQUEST_SLACK;
        let config = brokers.config(&[
            // As the native client has it. This implies `acks=all`.
            ("enable.idempotence", &true),
            ("batch.num.messages", &load.batch_records().min(MOST_RECORDS)),
            ("batch.size", &bytes),
            ("message.max.bytes", &bytes),
            ("compression.type", &load.compression.name()),
            ("linger.ms", &LINGER_MS),
            ("message.timeout.ms", &brokers.timeout.as_millis().max(u128::from(LINGER_MS) + 1)),
            // `--in-flight` is what bounds the buffer.
            ("queue.buffering.max.messages", &i32::MAX),
            ("queue.buffering.max.kbytes", &i32::MAX),
        ]);
        let client: ThreadedProducer<_> = config.create_with_context(Deliveries)?;
        let (producer, timeout) = (Self { client: Handle::new(client), topic: topic.name.clone() }, brokers.timeout);
        blocking(move || {
            producer.client.client().fetch_metadata(Some(&producer.topic), timeout)?;
            Ok(producer)
        })
        .await
    }

    pub fn send(&self, batch: &Batch<'_>) -> Receipt {
        let (answer, answered) = oneshot::channel();
        let unanswered = Arc::new(Unanswered { failure: OnceLock::new(), answer: Some(answer) });
        let stamp = batch.stamp.encode();
        let stamp = Header { key: batch.stamp.header(), value: Some(&stamp[..]) };
        let mut headers = Some(OwnedHeaders::new_with_capacity(1).insert(stamp));
        for (key, value) in batch.records() {
            let record = BaseRecord {
                topic: &self.topic,
                partition: Some(batch.partition() as i32),
                payload: Some(value),
                key,
                timestamp: None,
                headers: headers.take(),
                delivery_opaque: unanswered.clone(),
            };
            if let Err((error, _)) = self.client.send(record) {
                unanswered.failure.get_or_init(|| error);
                break;
            }
        }
        Receipt(answered)
    }
}

impl Receipt {
    pub async fn acknowledged(self) -> Result<(), Error> {
        self.0.await.unwrap_or(Some(KafkaError::Canceled)).map_or(Ok(()), |error| Err(error.into()))
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        // An interrupted run no longer listens.
        let _ = self.answer.take().map(|answer| answer.send(self.failure.take()));
    }
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Arc<Unanswered>;

    fn delivery(&self, result: &DeliveryResult<'_>, batch: Arc<Unanswered>) {
        if let Err((error, _)) = result {
            batch.failure.get_or_init(|| error.clone());
        }
    }
}
