//! A cluster with the compacted topic `orders`, and what has been written to its first partition.
//!
//! Records are written as `a=1 b`, where a key alone is a tombstone, and read as `0:a=1 1:b`, with their offsets.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;

use corelog_client::{Bytes, Client, Event, Message, Producer, ReaderOptions};
pub use corelog_client::{Record, TopicOptions};
use corelog_node::Tuning;
use corelog_protocol::ConsensusGroupId;
pub use corelog_protocol::ErrorCode;
use corelog_tests::World;
pub use corelog_tests::{assert_fails, assert_refused, branch_count, millis, one, secs};

pub use crate::scenarios::fixture::{GROUP, TOPIC};

pub const BEGUN: &str = "a compaction pass begins";
pub const SWITCHED: &str = "a pass switches the history";
/// Of each value that [`TableCluster::overwrite`] writes, about.
pub const VALUE_BYTES: usize = 200;

pub struct TableCluster {
    pub admin: Client,
    pub producer: Producer,
    pub group: ConsensusGroupId,
    /// The last record of each key, with its offset.
    latest: RefCell<BTreeMap<String, (u64, String)>>,
    world: World,
}

impl Deref for TableCluster {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

pub fn compacted() -> TopicOptions {
    TopicOptions::default().compact(true)
}

pub fn record(word: &str) -> Record {
    match word.split_once('=') {
        Some((key, value)) => Record::new(value.to_owned()).key(key.to_owned()),
        None => Record::null().key(word.to_owned()),
    }
}

pub fn text(bytes: &Bytes) -> &str {
    str::from_utf8(bytes).unwrap()
}

pub fn show(message: &Message) -> String {
    let value = message.value.as_ref().map(|value| format!("={}", text(value))).unwrap_or_default();
    format!("{}:{}{value}", message.offset, message.key.as_ref().map_or("", text))
}

/// What each value of [`TableCluster::overwrite`] repeats.
pub fn mark(key: u32, round: u32) -> String {
    format!("<{round:04}/{key:05}>")
}

impl TableCluster {
    pub fn new(seed: u64, options: TopicOptions) -> Self {
        Self::tuned(seed, options, |_| ())
    }

    /// Three nodes with small chunks. Less than 256 KiB starts no pass by its ratio, unless `tune` says so.
    pub fn tuned(seed: u64, options: TopicOptions, tune: impl FnOnce(&mut Tuning)) -> Self {
        let mut tuning = Tuning { chunk_bytes: 4 << 10, compaction_backoff: secs(3600), ..World::tuning() };
        tune(&mut tuning);
        let world = World::running(seed, &[2, 1, 1], tuning);
        let admin = world.client();
        world.ok(admin.create_topic(TOPIC, options));
        let (producer, group) = (world.producer(TOPIC), world.placement(TOPIC, 0).group);
        Self { admin, producer, group, latest: RefCell::default(), world }
    }

    /// Stores one batch.
    #[track_caller]
    pub fn write(&self, words: &str) {
        self.try_write(words).unwrap();
    }

    #[track_caller]
    pub fn try_write(&self, words: &str) -> corelog_client::Result<()> {
        let ack = self.run(async { self.producer.send_batch(Some(0), words.split(' ').map(record)).await?.await })?;
        for (offset, word) in (ack.offset..).zip(words.split(' ')) {
            self.latest.borrow_mut().insert(word.split('=').next().unwrap().to_owned(), (offset, word.to_owned()));
        }
        Ok(())
    }

    /// Gives the keys `k0`, `k1` and so on the values of a round, in batches of 20.
    #[track_caller]
    pub fn overwrite(&self, keys: impl IntoIterator<Item = u32>, round: u32) {
        self.try_overwrite(keys, round).unwrap();
    }

    #[track_caller]
    pub fn try_overwrite(&self, keys: impl IntoIterator<Item = u32>, round: u32) -> corelog_client::Result<()> {
        let word = |key| format!("k{key}={}", mark(key, round).repeat(VALUE_BYTES / mark(key, round).len()));
        Vec::from_iter(keys.into_iter().map(word)).chunks(20).try_for_each(|words| self.try_write(&words.join(" ")))
    }

    #[track_caller]
    pub fn compact(&self) {
        self.ok(self.admin.compact_topic(TOPIC, drop));
    }

    /// What a reader gets up to the end, with each loss that it is told of as `2..4`.
    #[track_caller]
    pub fn read_with(&self, options: ReaderOptions) -> Vec<String> {
        let (mut reader, mut read) = (self.ok(self.admin.reader(TOPIC, options.until_end(true))), Vec::new());
        loop {
            match self.ok(reader.next_event(100)) {
                Event::Records(records) => read.extend(records.iter().map(show)),
                Event::Reset { from, to, .. } => read.push(format!("{from}..{to}")),
                Event::End => return read,
                _ => {}
            }
        }
    }

    #[track_caller]
    pub fn held(&self) -> String {
        self.read_with(ReaderOptions::default()).join(" ")
    }

    #[track_caller]
    pub fn get(&self, key: &str) -> Option<String> {
        self.ok(self.admin.get(TOPIC, key.to_owned())).as_ref().map(show)
    }

    /// The last record of each key, in the order of their offsets.
    pub fn survivors(&self) -> Vec<String> {
        let by_offset = BTreeMap::from_iter(self.latest.borrow().values().cloned());
        by_offset.into_iter().map(|(offset, word)| format!("{offset}:{word}")).collect()
    }

    #[track_caller]
    pub fn assert_compacted(&self) {
        let (held, survivors) = (self.read_with(ReaderOptions::default()), self.survivors());
        assert_eq!((held.iter().zip(&survivors).find(|(a, b)| a != b), held.len()), (None, survivors.len()));
    }

    /// Looks up every key that has been written.
    #[track_caller]
    pub fn assert_finds_all(&self) {
        let latest = self.latest.borrow().clone();
        let found = self.ok(self.admin.get_many(TOPIC, latest.keys().cloned()));
        assert_eq!(found.len(), latest.len());
        for (found, (offset, word)) in found.iter().zip(latest.values()) {
            assert_eq!(found.as_ref().map(show), word.contains('=').then(|| format!("{offset}:{word}")));
        }
    }

    pub fn leader(&self) -> u32 {
        self.leader_of(TOPIC, 0)
    }

    #[track_caller]
    pub fn hand_to(&self, node: u32) {
        self.ok(self.admin.reassign(TOPIC, 0, &[node, node % 3 + 1, (node + 1) % 3 + 1]));
        self.eventually(|| self.run(self.admin.elect_preferred_leaders(TOPIC)).is_ok() && self.leader() == node);
    }

    /// Has each node lead in turn.
    #[track_caller]
    pub fn on_every_replica(&self, check: impl Fn(&Self)) {
        for node in self.nodes() {
            self.hand_to(node);
            check(self);
        }
    }

    /// The nodes whose files hold `text`.
    pub fn holders(&self, text: &str) -> Vec<u32> {
        self.nodes().filter(|node| !self.find_on_disk(*node, text).is_empty()).collect()
    }
}
