//! `Producer::send` with a key, and `recv` in a consumer group, one record a call.

use std::time::{Duration, Instant};

use bytes::Bytes;
use corelog_client::{Client, Compression, ConsumerOptions, Message, ProducerOptions, Record};
use corelog_protocol::partition_for_key;

use crate::corpus::Corpus;
use crate::suite::cluster::Cluster;
use crate::target::Topic;
use crate::{Error, Result};

/// Numbered records. The key is the number, and the value follows from it.
pub(super) struct Records {
    corpus: Corpus,
    size: usize,
    pub count: u64,
}

pub(super) struct Timed {
    /// Until the last record is acknowledged.
    pub send: Duration,
    /// Until the first record has come.
    pub join: Duration,
    /// From then until the last has.
    pub recv: Duration,
    pub stored_bytes: u64,
}

impl Records {
    /// As many of `size` as make `bytes`.
    pub fn new(corpus: Corpus, size: usize, bytes: u64) -> Self {
        corpus.prepare();
        Self { corpus, size, count: bytes.div_ceil(size as u64) }
    }

    pub fn bytes(&self) -> u64 {
        self.count * self.size as u64
    }

    pub fn value(&self, number: u64) -> &'static [u8] {
        self.corpus.slice(number * self.size as u64, self.size)
    }

    /// Sends them to a new topic, and then receives and checks them. All options but the codec are the defaults.
    pub async fn time(&self, cluster: &Cluster, partitions: u32, codec: Compression) -> Result<Timed> {
        let (topic, client) = (cluster.topic(partitions).await?, cluster.client().await?);
        let send = self.send(&client, &topic, codec).await?;
        let (join, recv) = self.receive(&client, &topic).await?;
        Ok(Timed { send, join, recv, stored_bytes: client.partition_sizes(&topic.name).await?.iter().sum() })
    }

    async fn send(&self, client: &Client, topic: &Topic, codec: Compression) -> Result<Duration> {
        let producer = client.producer(&topic.name, ProducerOptions::default().compression(codec)).await?;
        let began = Instant::now();
        for number in 0..self.count {
            producer.send(Record::new(self.value(number)).key(Bytes::copy_from_slice(&number.to_le_bytes()))).await?;
        }
        producer.flush().await?;
        Ok(began.elapsed())
    }

    async fn receive(&self, client: &Client, topic: &Topic) -> Result<(Duration, Duration)> {
        let began = Instant::now();
        let options = ConsumerOptions::default().until_end(true);
        let mut consumer = client.consumer(&topic.name, &[&topic.name], options).await?;
        let (mut next, mut received) = (vec![0; topic.partitions as usize], 0);
        let (mut first, mut last) = (began, began);
        while let Some(message) = consumer.recv().await? {
            if received == 0 {
                first = Instant::now();
            }
            self.check(&message, &mut next)?;
            received += 1;
            if received == self.count {
                last = Instant::now();
            }
        }
        consumer.close().await?;
        if received != self.count {
            return Err(Error::Stalled(format!("{} records were acknowledged, but {received} came", self.count)));
        }
        Ok((first - began, last - first))
    }

    /// A key has one partition, where the numbers rise. So if as many pass as were sent, each has come once.
    fn check(&self, message: &Message, next: &mut [u64]) -> Result {
        let Message { partition, offset, .. } = *message;
        let key = message.key.as_deref().unwrap_or_default();
        let is_due = |number: &u64| {
            (next[partition as usize]..self.count).contains(number)
                && partition_for_key(key, next.len() as u32) == partition
                && message.value.as_deref() == Some(self.value(*number))
        };
        let Some(number) = key.try_into().ok().map(u64::from_le_bytes).filter(is_due) else {
            let fault = "a record that is repeated, out of order, misplaced or altered";
            return Err(Error::Stalled(format!("partition {partition} has {fault} at offset {offset}")));
        };
        next[partition as usize] = number + 1;
        Ok(())
    }
}
