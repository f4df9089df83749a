//! Every record that was sent, and where it was said to be.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use corelog_client::{Ack, Error, Message};

use super::deletions::Deletions;

/// A value is one word, repeated: the record's number, and this.
const MARK: [u8; 4] = [0xc0, 0xde, 0xfa, 0xce];
const WORD: usize = 8;
/// A value of twice this length holds such a stretch, wherever the stretches of a file begin.
const STRETCH: usize = 6 * WORD;

/// The records whose values stand uncompressed in `bytes`. It finds all that have a hundred bytes or more.
pub(crate) fn records_in(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let repeats = |stretch: &&[u8]| stretch[..STRETCH - WORD] == stretch[WORD..] && stretch[..WORD] != [0; WORD];
    bytes.chunks_exact(STRETCH).filter(repeats).filter_map(|stretch| stretch.windows(WORD).find_map(number_in))
}

/// A value of a little over `size` bytes that tells its number.
pub(super) fn value_of(number: usize, size: usize) -> Bytes {
    [(number as u32).to_le_bytes(), MARK].concat().repeat(1 + size / WORD).into()
}

pub(super) fn number_in(word: &[u8]) -> Option<usize> {
    let (number, rest) = word.split_first_chunk()?;
    rest.starts_with(&MARK).then_some(u32::from_le_bytes(*number) as usize)
}

/// One life of a topic. Another of the same name has another key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TopicKey(usize);

#[derive(Hash)]
struct Topic {
    name: &'static str,
    live: bool,
    partitions: BTreeMap<u32, Partition>,
}

#[derive(Default, Hash)]
struct Partition {
    /// The record at each offset that an acknowledgement or a consumer has named.
    slots: BTreeMap<u64, usize>,
    /// The offset before which a client was told that all is deleted.
    start: u64,
}

#[derive(Hash)]
pub(super) struct Sent {
    pub topic: TopicKey,
    pub producer: usize,
    pub at: Duration,
    key: Option<Bytes>,
    pub value: Bytes,
    /// The number of the first record that was sent after this one had its answer.
    pub answered_before: Option<usize>,
    pub refused: bool,
    pub place: Option<(u32, u64)>,
}

#[derive(Default, Hash)]
pub(crate) struct Records {
    topics: Vec<Topic>,
    /// In the order of sending. A record's value starts with its place here.
    pub(super) sent: Vec<Sent>,
    pub(super) deletions: Deletions,
    producers: usize,
    acknowledged: u64,
    last_acknowledged: Option<usize>,
}

impl Records {
    pub fn created(&mut self, name: &'static str) -> TopicKey {
        self.topics.push(Topic { name, live: true, partitions: BTreeMap::new() });
        TopicKey(self.topics.len() - 1)
    }

    pub fn deleting(&mut self, topic: TopicKey) {
        self.topics[topic.0].live = false;
    }

    pub fn live_topics(&self) -> Vec<(TopicKey, &'static str)> {
        let live = self.topics.iter().enumerate().filter(|(_, topic)| topic.live);
        live.map(|(key, topic)| (TopicKey(key), topic.name)).collect()
    }

    pub fn find(&self, name: &str) -> Option<TopicKey> {
        self.topics.iter().position(|topic| topic.live && topic.name == name).map(TopicKey)
    }

    pub fn is_live(&self, topic: TopicKey) -> bool {
        self.topics[topic.0].live
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// The word that the value of the last acknowledged record is made of.
    pub fn last_acknowledged(&self) -> Option<Bytes> {
        self.last_acknowledged.map(|record| self.sent[record].value.slice(..WORD))
    }

    pub fn new_producer(&mut self) -> usize {
        self.producers += 1;
        self.producers
    }

    /// The number and the value of a new record.
    pub fn sending(
        &mut self,
        topic: TopicKey,
        producer: usize,
        key: Option<Bytes>,
        size: usize,
        at: Duration,
    ) -> (usize, Bytes) {
        let record = self.sent.len();
        let value = value_of(record, size);
        let (answered_before, refused, place) = Default::default();
        self.sent.push(Sent { topic, producer, at, key, value: value.clone(), answered_before, refused, place });
        (record, value)
    }

    pub fn answered(&mut self, record: usize, outcome: Result<(u32, u64), &Error>) {
        self.sent[record].answered_before = Some(self.sent.len());
        match outcome {
            Ok((partition, offset)) => {
                (self.acknowledged, self.last_acknowledged) = (self.acknowledged + 1, Some(record));
                self.place(record, partition, offset);
            }
            Err(error) if error.outcome_unknown() => {}
            Err(error) => {
                let sent = &mut self.sent[record];
                assert_eq!(sent.place, None, "record {record} is stored, but was reported as not written: {error}");
                sent.refused = true;
            }
        }
    }

    /// A batch has its outcome.
    pub fn delivered(&mut self, records: &[usize], outcome: &Result<Ack, Error>) {
        for (&record, position) in records.iter().zip(0..) {
            self.answered(record, outcome.as_ref().map(|ack| (ack.partition, ack.offset + position)));
        }
    }

    pub fn seen(&mut self, topic: TopicKey, message: &Message) {
        self.seen_at(topic, (message.partition, message.offset), &message.key, &message.value);
    }

    /// A consumer was handed this key and value, at a partition and an offset.
    pub fn seen_at(&mut self, topic: TopicKey, place: (u32, u64), key: &Option<Bytes>, value: &Option<Bytes>) {
        let is_it = |sent: &Sent| (sent.topic, &sent.key, Some(&sent.value)) == (topic, key, value.as_ref());
        let record = value.as_deref().and_then(number_in).filter(|number| self.sent.get(*number).is_some_and(is_it));
        let record = record.unwrap_or_else(|| panic!("nobody sent this to {topic:?} at {place:?}: {key:?} {value:?}"));
        self.place(record, place.0, place.1);
    }

    /// A reader has seen every offset from `start`, where the partition now starts, to `end`.
    pub fn check_partition(&mut self, topic: TopicKey, partition: u32, start: u64, end: u64) {
        let Topic { name, partitions, .. } = &mut self.topics[topic.0];
        let Partition { slots, start: told } = partitions.entry(partition).or_default();
        assert_eq!(slots.range(end..).next(), None, "{name}/{partition} ends at {end}, and has lost a record");
        assert!(*told <= start, "{name}/{partition} starts at {start}, but all before {told} was said to be deleted");
    }

    /// In every partition, the records of one producer lie in the order of sending.
    pub fn check_order(&self) {
        for Topic { name, partitions, .. } in &self.topics {
            for (partition, Partition { slots, .. }) in partitions {
                let mut latest = BTreeMap::new();
                for (offset, &record) in slots {
                    let earlier = latest.insert(self.sent[record].producer, record);
                    assert!(earlier < Some(record), "{name}/{partition}@{offset}: record {record} after {earlier:?}");
                }
            }
        }
    }

    /// The partitions of a topic in which any record was placed.
    pub fn partitions_used(&self, topic: TopicKey) -> u32 {
        self.topics[topic.0].partitions.last_key_value().map_or(0, |(last, _)| last + 1)
    }

    /// The offset after the last record of a partition that any client has heard of.
    pub fn known_end(&self, topic: TopicKey, partition: u32) -> u64 {
        self.last_before(topic, partition, u64::MAX).map_or(0, |(offset, _)| offset + 1)
    }

    /// The offset and the number of the last record before `offset` that any client has heard of.
    pub(super) fn last_before(&self, topic: TopicKey, partition: u32, offset: u64) -> Option<(u64, usize)> {
        let slots = &self.topics[topic.0].partitions.get(&partition)?.slots;
        slots.range(..offset).next_back().map(|(offset, record)| (*offset, *record))
    }

    pub(super) fn must_start_at(&mut self, topic: TopicKey, partition: u32, offset: u64) {
        let start = &mut self.topics[topic.0].partitions.entry(partition).or_default().start;
        *start = offset.max(*start);
    }

    pub(super) fn name(&self, topic: TopicKey) -> &'static str {
        self.topics[topic.0].name
    }

    fn place(&mut self, record: usize, partition: u32, offset: u64) {
        let sent = &mut self.sent[record];
        let Topic { name, partitions, .. } = &mut self.topics[sent.topic.0];
        assert!(!sent.refused, "record {record} is at {name}/{partition}@{offset}, but was reported as not written");
        let first = *sent.place.get_or_insert((partition, offset));
        assert_eq!(first, (partition, offset), "record {record} of {name} is in two places");
        let holder = *partitions.entry(partition).or_default().slots.entry(offset).or_insert(record);
        assert_eq!(holder, record, "{name}/{partition}@{offset} has held two records");
    }
}
