//! The latest dirty record of each key, for the keys whose hashes lie in a range. Keys are kept whole, so two that
//! collide are still told apart.
//!
//! Its time goes into cache misses. So it takes keys in groups, and loads the places of a whole group before it uses any.
//! No general hash table allows that.

use std::hint::black_box;
use std::ops::RangeInclusive;

use crate::keys::KeyHasher;

/// Before each key in the arena: the number of its record, and its length.
const PREFIX_BYTES: usize = 8;
/// What the table takes for a key: eight bytes at three quarters full, and the smaller one that it has grown from.
const SLOT_BYTES: usize = 14;
const LEAST_SLOTS: usize = 8;
/// A group ends with so many keys or bytes.
const GROUP_KEYS: usize = 32;
const GROUP_BYTES: usize = 4 << 10;
/// Positions in the arena have 32 bits, with room for one more batch of keys.
const MOST_BYTES: usize = 2 << 30;
/// How full a round is meant to get, going by the one before it.
const FILL: f64 = 0.9;

/// The lower half of a key's hash, and where the key starts in the arena. That is 0 if the slot is free.
#[derive(Clone, Copy, Default)]
struct Slot {
    tag: u32,
    key: u32,
}

pub(super) struct KeyMap {
    hasher: KeyHasher,
    /// The hashes of this round.
    hashes: RangeInclusive<u64>,
    /// A key is in the first free slot from its home on.
    slots: Vec<Slot>,
    keys: usize,
    arena: Vec<u8>,
    /// The keys that are yet to be entered, in an arena of their own.
    group: Vec<Slot>,
    group_arena: Vec<u8>,
    memory: usize,
}

impl KeyMap {
    pub fn new(memory: usize, seed: u64) -> Self {
        let (hasher, slots, memory) =
            (KeyHasher::new(seed), vec![Slot::default(); LEAST_SLOTS], memory.min(MOST_BYTES));
        let (keys, arena, group, group_arena) = Default::default();
        Self { hasher, hashes: 0..=u64::MAX, slots, keys, arena, group, group_arena, memory }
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
        self.keys > 0 && self.tag(key).is_some_and(|tag| self.slots[self.find(tag, key)].key != 0)
    }

    /// Adds a key of this round to the group. True if it is time to [`KeyMap::enter`] that.
    pub fn push(&mut self, key: &[u8], record: u32) -> bool {
        let Some(tag) = self.tag(key) else { return false };
        self.group.push(Slot { tag, key: append(&mut self.group_arena, key, record) });
        self.group.len() >= GROUP_KEYS || self.group_arena.len() >= GROUP_BYTES.min(self.memory / 8)
    }

    /// Makes each record of the group the latest of its key, and tells which ones they supersede.
    pub fn enter(&mut self, mut on_superseded: impl FnMut(u32)) {
        let (mut group, mut group_arena) = (std::mem::take(&mut self.group), std::mem::take(&mut self.group_arena));
        let homes = || group.iter().map(|new| (new.tag, self.slots[self.home(new.tag)]));
        black_box(homes().fold(0, |sum, (_, home)| sum ^ home.tag));
        let known = homes().map(|(tag, home)| if home.tag == tag { home.key as usize } else { 0 });
        black_box(known.fold(0, |sum, at| sum ^ self.arena.get(at).unwrap_or(&0)));

        for Slot { tag, key } in group.drain(..) {
            let (record, key) = (u32::from_ne_bytes(*record_at(&mut group_arena, key)), key_at(&group_arena, key));
            let place = self.find(tag, key);
            match self.slots[place].key {
                0 => self.insert(place, tag, key, record),
                at => on_superseded(u32::from_ne_bytes(std::mem::replace(
                    record_at(&mut self.arena, at),
                    record.to_ne_bytes(),
                ))),
            }
        }
        group_arena.clear();
        (self.group, self.group_arena) = (group, group_arena);
    }

    /// Leaves the upper half of the hashes to later rounds. False if that cannot make room.
    pub fn narrow(&mut self) -> bool {
        if self.keys <= 1 || self.width() == 0 {
            return false;
        }
        self.hashes = *self.hashes.start()..=self.hashes.start() + self.width() / 2;
        self.slots.fill(Slot::default());
        self.keys = 0;
        let (mut read, mut kept) = (0, 0);
        while read < self.arena.len() {
            let key = key_at(&self.arena, (read + PREFIX_BYTES) as u32);
            let (length, tag) = (PREFIX_BYTES + key.len(), self.tag(key));
            if let Some(tag) = tag {
                self.arena.copy_within(read..read + length, kept);
                self.place(Slot { tag, key: (kept + PREFIX_BYTES) as u32 });
                (self.keys, kept) = (self.keys + 1, kept + length);
            }
            read += length;
        }
        self.arena.truncate(kept);
        true
    }

    pub fn next_round(&mut self) {
        let growth =
            (FILL * self.memory as f64 / (self.arena.len() + self.keys * SLOT_BYTES).max(1) as f64).clamp(0.5, 16.0);
        let (first, width) = (self.hashes.end() + 1, (self.width().max(1) as f64 * growth) as u64);
        self.hashes = first..=first.saturating_add(width);
        self.slots.fill(Slot::default());
        self.keys = 0;
        self.arena.clear();
    }

    fn insert(&mut self, place: usize, tag: u32, key: &[u8], record: u32) {
        let arena = &mut self.arena;
        // One step to the full size, since doubling would pass it, and would hold the old arena beside the new.
        if arena.capacity() - arena.len() < PREFIX_BYTES + key.len() && arena.len() >= self.memory / 8 {
            arena.reserve_exact(self.memory.saturating_sub(arena.len()).max(arena.len() / 8));
        }
        (self.slots[place], self.keys) = (Slot { tag, key: append(arena, key, record) }, self.keys + 1);
        if 4 * self.keys > 3 * self.slots.len() {
            // The last step is to the size for as many keys like these as the memory holds.
            let (size, most) = (self.slots.len(), 4 * self.memory / (self.arena.len() / self.keys + SLOT_BYTES) / 3);
            let size = if 16 * size <= most { 4 * size } else { (most + 2 * GROUP_KEYS).max(size + size / 4) };
            let old = std::mem::replace(&mut self.slots, vec![Slot::default(); size]);
            old.into_iter().filter(|slot| slot.key != 0).for_each(|slot| self.place(slot));
        }
    }

    fn home(&self, tag: u32) -> usize {
        ((u64::from(tag) * self.slots.len() as u64) >> 32) as usize
    }

    /// The first slot from a tag's home on that is free or `is_it`.
    fn probe(&self, tag: u32, is_it: impl Fn(Slot) -> bool) -> usize {
        let mut places = (self.home(tag)..self.slots.len()).chain(0..self.slots.len());
        places.find(|place| self.slots[*place].key == 0 || is_it(self.slots[*place])).expect("a quarter is free")
    }

    fn find(&self, tag: u32, key: &[u8]) -> usize {
        self.probe(tag, |slot| slot.tag == tag && key_at(&self.arena, slot.key) == key)
    }

    fn place(&mut self, slot: Slot) {
        let place = self.probe(slot.tag, |_| false);
        self.slots[place] = slot;
    }

    fn width(&self) -> u64 {
        self.hashes.end() - self.hashes.start()
    }

    fn bytes(&self) -> usize {
        self.arena.len() + (self.keys * SLOT_BYTES).max(size_of_val(&self.slots[..]).min(self.memory / 2))
    }

    /// `None` for a key of another round. Those go by the upper bits of the hash.
    fn tag(&self, key: &[u8]) -> Option<u32> {
        Some(self.hasher.hash(key)).filter(|hash| self.hashes.contains(hash)).map(|hash| hash as u32)
    }
}

/// Returns where the key starts.
fn append(arena: &mut Vec<u8>, key: &[u8], record: u32) -> u32 {
    arena.extend_from_slice([record, key.len() as u32].map(u32::to_ne_bytes).as_flattened());
    arena.extend_from_slice(key);
    (arena.len() - key.len()) as u32
}

fn key_at(arena: &[u8], at: u32) -> &[u8] {
    let (before, rest) = arena.split_at(at as usize);
    &rest[..u32::from_ne_bytes(*before.last_chunk().expect("a key has its prefix")) as usize]
}

fn record_at(arena: &mut [u8], at: u32) -> &mut [u8; 4] {
    arena[at as usize - PREFIX_BYTES..].first_chunk_mut().expect("a key has its prefix")
}
