//! A topic of one partition whose keys are overwritten. A record follows from its offset, so every answer is checked.

use std::time::{Duration, Instant};

use bytes::Bytes;
use corelog_client::{Client, KeyReader, Message, Position, Producer, ProducerOptions, ReaderOptions};
use tokio::time::sleep;

use super::PASSES;
use crate::corpus::{Corpus, mix};
use crate::suite::cluster::Cluster;
use crate::target::Topic;
use crate::{Error, Result};

pub(super) const BATCH_RECORDS: u64 = 1000;
const KEY_BYTES: usize = 12;
/// What encoding adds to a record at most.
const RECORD_FRAMING: usize = 16;
const BACKLOG: &str = "corelog_compaction_backlog_bytes";
/// The resolution of the time that a pass takes.
const PASS_POLL: Duration = Duration::from_millis(5);
/// A node starts no pass for a second after it had no metadata leader, which must not count as the pass's time.
const START_HOLD: Duration = Duration::from_millis(1100);
const PASS_DEADLINE: Duration = Duration::from_secs(600);

/// The first records have each key once, in order. Those after them overwrite keys at random.
pub(super) struct Table {
    pub topic: Topic,
    pub keys: u64,
    /// The records that have been sent.
    pub records: u64,
    value_bytes: usize,
    /// The offset of each key's latest record.
    latest: Vec<u64>,
    client: Client,
    producer: Producer,
}

impl Table {
    /// A new topic with each key and then `overwrites` more records. It is not compacted yet, so no pass has begun.
    pub async fn fill(cluster: &Cluster, keys: u64, overwrites: u64, value_bytes: usize) -> Result<Self> {
        let rested = sleep(START_HOLD);
        let (topic, client) = (cluster.topic(1).await?, cluster.client().await?);
        let producer = client.producer(&topic.name, ProducerOptions::default()).await?;
        let mut table = Self { topic, keys, records: 0, value_bytes, latest: vec![0; keys as usize], client, producer };
        while let left @ 1.. = keys + overwrites - table.records {
            table.send(left.min(BATCH_RECORDS)).await?;
        }
        table.flush().await?;
        rested.await;
        Ok(table)
    }

    /// The bytes of the keys and values of so many records.
    pub fn bytes(&self, records: u64) -> f64 {
        records as f64 * (KEY_BYTES + self.value_bytes) as f64
    }

    /// Sends the next records as one batch, without waiting for its acknowledgement. Safe to cancel.
    pub async fn send(&mut self, records: u64) -> Result {
        let mut batch = self.producer.batch(records as usize * (KEY_BYTES + self.value_bytes + RECORD_FRAMING));
        for offset in self.records..self.records + records {
            batch.push(Some(&encode(self.key_at(offset))), self.value_at(offset))?;
        }
        batch.send(Some(0)).await?;
        for offset in self.records..self.records + records {
            let key = self.key_at(offset);
            self.latest[key as usize] = offset;
        }
        self.records += records;
        Ok(())
    }

    pub async fn flush(&self) -> Result {
        Ok(self.producer.flush().await?)
    }

    /// Switches compaction on, and waits until the topic is clean.
    pub async fn compact(&self) -> Result {
        self.client.set_compaction(&self.topic.name, true).await?;
        let compacting = tokio::time::timeout(PASS_DEADLINE, self.client.compact_topic(&self.topic.name, drop));
        Ok(compacting.await.map_err(|_| Error::Stalled(format!("a pass has not ended within {PASS_DEADLINE:?}")))??)
    }

    /// Like [`Table::compact`] on a new node, and tells how long it took. The client asks too seldom for that.
    pub async fn time_compaction(&self, cluster: &Cluster) -> Result<Duration> {
        let began = Instant::now();
        let watch = async {
            while cluster.metric(PASSES).await? == 0.0 || cluster.metric(BACKLOG).await? > 0.0 {
                sleep(PASS_POLL.max(began.elapsed() / 100)).await;
            }
            Ok(began.elapsed())
        };
        Ok(tokio::try_join!(self.compact(), watch)?.1)
    }

    /// Reads the compacted topic, which must hold the latest record of each key and no other.
    pub async fn verify(&self) -> Result {
        let options = ReaderOptions::default().from(Position::Earliest).until_end(true);
        let (mut reader, mut found, mut next) = (self.client.reader(&self.topic.name, options).await?, 0, 0);
        while let Some(message) = reader.recv().await? {
            if message.offset < next || !self.is_latest(self.key_at(message.offset), &message) {
                let fault = "is superseded, repeated or altered";
                return Err(Error::Stalled(format!("after a pass, the record at offset {} {fault}", message.offset)));
            }
            (found, next) = (found + 1, message.offset + 1);
        }
        if found != self.keys {
            return Err(Error::Stalled(format!("{} keys were written, but a pass has left {found}", self.keys)));
        }
        Ok(())
    }

    /// Looks a key up and checks the answer. Returns the microseconds that the call took.
    pub async fn time_get(&self, reader: &KeyReader, key: u64) -> Result<f64> {
        let (encoded, began) = (Bytes::copy_from_slice(&encode(key)), Instant::now());
        let (found, time) = (reader.get(encoded).await?, began.elapsed());
        if !found.is_some_and(|message| self.is_latest(key, &message)) {
            let offset = self.latest[key as usize];
            return Err(Error::Stalled(format!(
                "a lookup of key {key} has not returned its record at offset {offset}"
            )));
        }
        Ok(time.as_secs_f64() * 1e6)
    }

    pub fn key_at(&self, offset: u64) -> u64 {
        if offset < self.keys { offset } else { mix(offset) % self.keys }
    }

    fn value_at(&self, offset: u64) -> &'static [u8] {
        Corpus::Random.slice(offset * self.value_bytes as u64, self.value_bytes)
    }

    fn is_latest(&self, key: u64, message: &Message) -> bool {
        message.offset == self.latest[key as usize]
            && message.key.as_deref() == Some(&encode(key))
            && message.value.as_deref() == Some(self.value_at(message.offset))
    }
}

/// As in `key-00000042`.
fn encode(mut key: u64) -> [u8; KEY_BYTES] {
    let mut text = *b"key-00000000";
    for digit in text[4..].iter_mut().rev() {
        (*digit, key) = (b'0' + (key % 10) as u8, key / 10);
    }
    text
}
