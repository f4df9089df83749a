//! Every record that was sent, and where it was said to be.

use std::collections::BTreeMap;

use bytes::Bytes;
use corelog_client::{Ack, Error, Message};

/// One life of a topic. Another of the same name has another key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TopicKey(usize);

#[derive(Hash)]
struct Topic {
    name: &'static str,
    live: bool,
    /// The records sent before this one may have been purged.
    purged_before: usize,
    partitions: BTreeMap<u32, Partition>,
}

#[derive(Default, Hash)]
struct Partition {
    /// The record at each offset that an acknowledgement or a consumer has named.
    slots: BTreeMap<u64, usize>,
    /// The furthest that any consumer was moved on, past records that it was told are purged.
    skipped_to: u64,
}

#[derive(Hash)]
struct Sent {
    topic: TopicKey,
    producer: usize,
    key: Option<Bytes>,
    value: Bytes,
    refused: bool,
    place: Option<(u32, u64)>,
}

#[derive(Default, Hash)]
pub(crate) struct Records {
    topics: Vec<Topic>,
    /// In the order of sending. A record's value starts with its place here.
    sent: Vec<Sent>,
    producers: usize,
    acknowledged: u64,
}

impl Records {
    pub fn created(&mut self, name: &'static str) -> TopicKey {
        self.topics.push(Topic { name, live: true, purged_before: 0, partitions: BTreeMap::new() });
        TopicKey(self.topics.len() - 1)
    }

    pub fn deleting(&mut self, topic: TopicKey) {
        self.topics[topic.0].live = false;
    }

    pub fn purging(&mut self, topic: TopicKey) {
        self.topics[topic.0].purged_before = usize::MAX;
    }

    pub fn purged(&mut self, topic: TopicKey) {
        self.topics[topic.0].purged_before = self.sent.len();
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

    pub fn new_producer(&mut self) -> usize {
        self.producers += 1;
        self.producers
    }

    /// The number and the value of a new record.
    pub fn sending(&mut self, topic: TopicKey, producer: usize, key: Option<Bytes>, size: usize) -> (usize, Bytes) {
        let record = self.sent.len();
        let value = Bytes::from(record.to_le_bytes().repeat(1 + size / size_of::<usize>()));
        self.sent.push(Sent { topic, producer, key, value: value.clone(), refused: false, place: None });
        (record, value)
    }

    pub fn answered(&mut self, record: usize, outcome: Result<(u32, u64), &Error>) {
        match outcome {
            Ok((partition, offset)) => {
                self.acknowledged += 1;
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
        let number = message.value.as_ref().and_then(|value| value.first_chunk()).map(|it| usize::from_le_bytes(*it));
        let is_it =
            |sent: &Sent| (sent.topic, &sent.key) == (topic, &message.key) && message.value == Some(sent.value.clone());
        let record = number.filter(|number| self.sent.get(*number).is_some_and(is_it));
        let record = record.unwrap_or_else(|| panic!("nobody sent this to {topic:?}: {message:?}"));
        self.place(record, message.partition, message.offset);
    }

    /// A consumer that expected `from` was moved on to `to`.
    pub fn skipped(&mut self, topic: TopicKey, partition: u32, from: u64, to: u64) {
        let Topic { name, purged_before, partitions, .. } = &mut self.topics[topic.0];
        assert!(to > from, "a consumer of {name}/{partition} was moved back from {from} to {to}");
        assert!(*purged_before > 0, "offsets {from}..{to} of {name}/{partition} were skipped, but never purged");
        let skipped_to = &mut partitions.entry(partition).or_default().skipped_to;
        *skipped_to = to.max(*skipped_to);
    }

    /// Once all is quiet, a reader has seen exactly the offsets `start..end`.
    pub fn check_partition(&mut self, topic: TopicKey, partition: u32, start: u64, end: u64) {
        let Topic { name, purged_before, partitions, .. } = &mut self.topics[topic.0];
        let Partition { slots, skipped_to } = partitions.entry(partition).or_default();
        assert_eq!(slots.range(end..).next(), None, "{name}/{partition} ends at {end}, and has lost a record");
        assert!(*skipped_to <= start, "{name}/{partition} starts at {start}, but a consumer skipped to {skipped_to}");
        assert!(start == 0 || *purged_before > 0, "{name}/{partition} starts at {start}, but was never purged");
        let spared = slots.range(..start).find(|(_, record)| *record >= purged_before);
        assert_eq!(spared, None, "{name}/{partition} starts at {start}, past a record sent after the last purge");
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
