//! The latest dirty record of each key, for the keys whose hashes lie in a range. Keys are kept whole, so two that
//! collide are still told apart.

use std::ops::RangeInclusive;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::keys::KeyHasher;

/// Before each key in the arena: the number of its record, and its length.
const PREFIX_BYTES: usize = 8;
/// What the table takes for a key at worst, when it has just grown and the old one is not yet freed.
const SLOT_BYTES: usize = 18;
/// Positions in the arena have 32 bits, with room for one more batch of keys.
const MOST_BYTES: usize = 2 << 30;
/// How full a round is meant to get, going by the one before it.
const FILL: f64 = 0.9;

pub(super) struct KeyMap {
    hasher: KeyHasher,
    /// The hashes of this round.
    hashes: RangeInclusive<u64>,
    /// Positions in the arena.
    table: HashTable<u32>,
    arena: Vec<u8>,
    memory: usize,
}

impl KeyMap {
    pub fn new(memory: usize, seed: u64) -> Self {
        let (table, arena) = Default::default();
        Self { hasher: KeyHasher::new(seed), hashes: 0..=u64::MAX, table, arena, memory: memory.min(MOST_BYTES) }
    }

    pub fn is_first_round(&self) -> bool {
        *self.hashes.start() == 0
    }

    pub fn is_last_round(&self) -> bool {
        *self.hashes.end() == u64::MAX
    }

    /// The share of all rounds that is done, if this much of the present one is.
    pub fn progress(&self, share: f64) -> f64 {
        (*self.hashes.start() as f64 + share * self.width() as f64) / u64::MAX as f64
    }

    pub fn is_full(&self) -> bool {
        self.bytes() > self.memory
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        let is_it = |at: &u32| key_at(&self.arena, *at) == key;
        !self.table.is_empty() && self.hash(key).is_some_and(|hash| self.table.find(spread(hash), is_it).is_some())
    }

    /// Makes `record` the latest of a key of this round, and returns the one that it supersedes.
    pub fn put(&mut self, key: &[u8], record: u32) -> Option<u32> {
        let (hash, arena, hasher) = (self.hash(key)?, &mut self.arena, self.hasher);
        let rehash = |at: &u32| spread(hasher.hash(key_at(arena, *at)));
        match self.table.entry(spread(hash), |at| key_at(arena, *at) == key, rehash) {
            Entry::Occupied(found) => {
                let latest = arena[*found.get() as usize..].first_chunk_mut().expect("a key has its prefix");
                Some(u32::from_ne_bytes(std::mem::replace(latest, record.to_ne_bytes())))
            }
            Entry::Vacant(slot) => {
                slot.insert(arena.len() as u32);
                // One step to the full size, since doubling would pass it, and would hold the old arena beside the new.
                if arena.capacity() - arena.len() < PREFIX_BYTES + key.len() && arena.len() >= self.memory / 8 {
                    arena.reserve_exact(self.memory.saturating_sub(arena.len()).max(arena.len() / 8));
                }
                arena.extend(record.to_ne_bytes().into_iter().chain((key.len() as u32).to_ne_bytes()));
                arena.extend_from_slice(key);
                None
            }
        }
    }

    /// Leaves the upper half of the hashes to later rounds. False if that cannot make room.
    pub fn narrow(&mut self) -> bool {
        if self.table.len() <= 1 || self.width() == 0 {
            return false;
        }
        self.hashes = *self.hashes.start()..=self.hashes.start() + self.width() / 2;
        self.table.clear();
        let (mut read, mut kept) = (0, 0);
        while read < self.arena.len() {
            let key = key_at(&self.arena, read as u32);
            let (length, hash) = (PREFIX_BYTES + key.len(), self.hash(key));
            if let Some(hash) = hash {
                self.arena.copy_within(read..read + length, kept);
                let rehash = |at: &u32| spread(self.hasher.hash(key_at(&self.arena, *at)));
                self.table.insert_unique(spread(hash), kept as u32, rehash);
                kept += length;
            }
            read += length;
        }
        self.arena.truncate(kept);
        true
    }

    pub fn next_round(&mut self) {
        let growth = (FILL * self.memory as f64 / self.bytes().max(1) as f64).clamp(0.5, 16.0);
        let (first, width) = (self.hashes.end() + 1, (self.width().max(1) as f64 * growth) as u64);
        self.hashes = first..=first.saturating_add(width);
        self.table.clear();
        self.arena.clear();
    }

    fn width(&self) -> u64 {
        self.hashes.end() - self.hashes.start()
    }

    fn bytes(&self) -> usize {
        self.arena.len() + self.table.len() * SLOT_BYTES
    }

    fn hash(&self, key: &[u8]) -> Option<u64> {
        Some(self.hasher.hash(key)).filter(|hash| self.hashes.contains(hash))
    }
}

/// The table goes by the highest and the lowest bits, and the highest are alike within a round.
fn spread(hash: u64) -> u64 {
    hash ^ hash << 32
}

fn key_at(arena: &[u8], at: u32) -> &[u8] {
    let (prefix, rest) = arena[at as usize..].split_first_chunk::<PREFIX_BYTES>().expect("a key has its prefix");
    &rest[..u32::from_ne_bytes(*prefix.last_chunk().expect("the prefix has two numbers")) as usize]
}
