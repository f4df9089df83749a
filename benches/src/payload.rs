//! What the producers send. Every byte follows from a batch's stamp, so a reader can check it with no copy of it.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use corelog_protocol::limits::BATCH_BYTES;
use corelog_protocol::partition_for_key;

use crate::corpus::{Corpus, GOLDEN, mix};

/// The header on the first record of each batch, by corpus. Another layout or other bytes need another name.
const STAMP_HEADERS: [(Corpus, &str); 2] = [(Corpus::Random, "bench1"), (Corpus::Json, "bench1-json")];
pub(crate) const KEY_BYTES: usize = 8;

/// Describes a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// The run in the upper half, and the producer in the lower.
    pub source: u64,
    /// Counts the source's batches to this partition.
    pub sequence: u64,
    /// When it was to be sent, from the start of the run.
    pub due_ns: u64,
    /// The [`digest`] of its keys.
    pub keys: u64,
    pub records: u32,
    pub record_size: u32,
    pub corpus: Corpus,
}

impl Stamp {
    const BYTES: usize = 40;

    /// The name of the header that carries it.
    pub fn header(&self) -> &'static str {
        STAMP_HEADERS.iter().find(|(corpus, _)| *corpus == self.corpus).expect("each corpus has a name").1
    }

    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(Self::BYTES);
        [self.source, self.sequence, self.due_ns, self.keys].into_iter().for_each(|word| bytes.put_u64_le(word));
        [self.records, self.record_size].into_iter().for_each(|word| bytes.put_u32_le(word));
        bytes.into()
    }

    /// The stamp in a record's first header, if it is one that a producer could have made.
    pub fn decode(key: &str, mut bytes: &[u8]) -> Option<Self> {
        let &(corpus, _) = STAMP_HEADERS.iter().find(|(_, name)| *name == key && bytes.len() == Self::BYTES)?;
        let [source, sequence, due_ns, keys] = [(); 4].map(|()| bytes.get_u64_le());
        let [records, record_size] = [(); 2].map(|()| bytes.get_u32_le());
        let possible = records > 0 && u64::from(records) * u64::from(record_size) <= BATCH_BYTES as u64;
        possible.then_some(Self { source, sequence, due_ns, keys, records, record_size, corpus })
    }

    pub fn run(&self) -> u32 {
        (self.source >> 32) as u32
    }

    /// The values of all its records, one after the other.
    pub fn values(&self, partition: u32) -> &'static [u8] {
        let start = mix(mix(self.source ^ mix(partition.into())) ^ self.sequence);
        self.corpus.slice(start, self.records as usize * self.record_size as usize)
    }
}

/// Adds a record's key to the digest of those before it. It stays 0 while there are none.
pub(crate) fn digest(before: u64, key: Option<&[u8]>) -> u64 {
    let word = key.map_or(0, |key| key.try_into().map_or(u64::MAX, u64::from_le_bytes));
    (before.rotate_left(5) ^ word).wrapping_mul(GOLDEN)
}

/// A partition that gets batches, and the keys that the client's partitioner gives it.
pub(crate) struct Destination {
    pub partition: u32,
    pub keys: Vec<[u8; KEY_BYTES]>,
}

/// A batch to send. Its first record carries the stamp.
pub(crate) struct Batch<'a> {
    pub stamp: Stamp,
    to: &'a Destination,
}

impl<'a> Batch<'a> {
    /// Completes `stamp` with the digest of the keys.
    pub fn new(stamp: Stamp, to: &'a Destination) -> Self {
        let keys = Self { stamp, to }.keys().take(stamp.records as usize);
        Self { stamp: Stamp { keys: keys.fold(0, |before, key| digest(before, Some(key))), ..stamp }, to }
    }

    pub fn partition(&self) -> u32 {
        self.to.partition
    }

    /// Each key and value.
    pub fn records(&self) -> impl Iterator<Item = (Option<&'a [u8]>, &'static [u8])> + use<'a> {
        let (values, size) = (self.stamp.values(self.to.partition), self.stamp.record_size as usize);
        let mut keys = self.keys();
        (0..self.stamp.records as usize).map(move |index| (keys.next(), &values[index * size..][..size]))
    }

    fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let keys = &self.to.keys;
        let first = (self.stamp.sequence as usize * self.stamp.records as usize).checked_rem(keys.len()).unwrap_or(0);
        keys[first..].iter().chain(keys.iter().cycle()).map(|key| &key[..])
    }
}

/// All of a topic's partitions, or with `keys` those that have one.
pub(crate) fn destinations(partitions: u32, keys: Option<u32>) -> Arc<[Destination]> {
    let mut all: Vec<_> = (0..partitions).map(|partition| Destination { partition, keys: Vec::new() }).collect();
    for number in 0..keys.unwrap_or(0) {
        let key: [u8; KEY_BYTES] = format!("k{number:07}").as_bytes().try_into().expect("there are at most 10^7 keys");
        all[partition_for_key(&key, partitions) as usize].keys.push(key);
    }
    all.into_iter().filter(|destination| keys.is_none() || !destination.keys.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_go_where_the_partitioner_sends_them() {
        let destinations = destinations(100, Some(10));
        assert_eq!(destinations.iter().map(|destination| destination.keys.len()).sum::<usize>(), 10);
        for Destination { partition, keys } in destinations.iter() {
            assert!(!keys.is_empty() && keys.iter().all(|key| partition_for_key(key, 100) == *partition));
        }
    }
}
