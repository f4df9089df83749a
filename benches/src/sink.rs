//! A producer of either protocol.

use corelog_client::{Delivery, Producer, ProducerOptions, Record};

#[cfg(feature = "kafka")]
use crate::kafka;
use crate::payload::Batch;
use crate::target::{Connection, Topic};
use crate::{LoadOptions, Result, bare};

pub(crate) enum Sink {
    Native {
        producer: Producer,
        batch_bytes: usize,
    },
    Bare(bare::Producer),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Producer),
}

/// A batch that has been sent.
pub(crate) enum Receipt {
    Native(Delivery),
    Bare(bare::Receipt),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Receipt),
}

impl Sink {
    pub async fn open(connection: Connection, topic: &Topic, load: &LoadOptions) -> Result<Self> {
        match connection {
            Connection::Native(client) => {
                // `--in-flight` is what bounds the buffer.
                let options = ProducerOptions::default().buffer_bytes(usize::MAX).compression(load.compression);
                let options = if load.coalesce { options } else { options.request_bytes(0) };
                let producer = client.producer(&topic.name, options).await?;
                Ok(Self::Native { producer, batch_bytes: load.batch_bytes() as usize })
            }
            Connection::Bare(node) => bare::Producer::open(&node, topic, load).await.map(Self::Bare),
            #[cfg(feature = "kafka")]
            Connection::Kafka(brokers) => kafka::Producer::open(&brokers, topic, load).await.map(Self::Kafka),
        }
    }

    pub async fn send(&mut self, batch: Batch<'_>) -> Result<Receipt> {
        match self {
            Self::Native { producer, batch_bytes } => Ok(Receipt::Native(send(producer, *batch_bytes, batch).await?)),
            Self::Bare(producer) => producer.send(&batch).await.map(Receipt::Bare),
            #[cfg(feature = "kafka")]
            Self::Kafka(producer) => Ok(Receipt::Kafka(producer.send(&batch))),
        }
    }
}

impl Receipt {
    pub async fn acknowledged(self) -> Result {
        match self {
            Self::Native(delivery) => Ok(delivery.await.map(drop)?),
            Self::Bare(receipt) => receipt.acknowledged().await,
            #[cfg(feature = "kafka")]
            Self::Kafka(receipt) => receipt.acknowledged().await,
        }
    }
}

/// Only the first record, which carries the stamp, allocates.
async fn send(producer: &Producer, bytes: usize, batch: Batch<'_>) -> corelog_client::Result<Delivery> {
    let mut built = producer.batch(bytes);
    for (index, (key, value)) in batch.records().enumerate() {
        if index == 0 {
            let first = Record::new(value).header(batch.stamp.header(), batch.stamp.encode());
            built.push_record(&key.into_iter().fold(first, |first, key| first.key(key.to_vec())))?;
        } else {
            built.push(key, value)?;
        }
    }
    built.send(Some(batch.partition())).await
}
