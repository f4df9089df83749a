//! A partition with its entries in memory, which it drops as soon as its state allows.

use std::collections::BTreeMap;

use bytes::Bytes;
use corelog_partition::{Chunk, Cleaner, Command, Partition, PassOptions, Source};
use corelog_protocol::batch::{self, BatchBuilder, Compression, Record, RecordHeader, Records};
use corelog_protocol::{Index, Offset, Term, Timestamp};
use fastrand::Rng;

pub const TOMBSTONE_RETENTION: i64 = 5_000;
pub const AMPLE: usize = 1 << 20;

pub struct Log {
    pub state: Partition,
    pub rng: Rng,
    pub now: i64,
    pub term: Term,
    pub chunk_bytes: usize,
    /// Every record that there has ever been, with the time at which it was logged.
    pub written: Vec<(Record, i64)>,
    /// How often the last pass has gone back to an earlier offset.
    pub rewinds: u32,
    pub batches: BTreeMap<Index, Source>,
    pub chunks: BTreeMap<Index, Bytes>,
    last: Index,
}

/// What happens after a step of a pass.
pub enum Next {
    Step,
    /// It switches early, as on a full disk, and goes on.
    Switch,
    Crash,
}

impl Log {
    pub fn new(seed: u64) -> Self {
        let (state, written, batches, chunks) = Default::default();
        let (rng, term, last) = (Rng::with_seed(seed), Term(1), Index(0));
        Self { state, rng, now: 1 << 20, term, chunk_bytes: 1 << 10, written, rewinds: 0, batches, chunks, last }
    }

    /// Appends one batch of keys and values.
    pub fn append(&mut self, rows: impl IntoIterator<Item = (Option<Bytes>, Option<Bytes>)>, codec: Compression) {
        let (mut builder, start) = (BatchBuilder::with_capacity(0), self.state.end());
        for (offset, (key, value)) in (start.0..).zip(rows) {
            let headers = vec![RecordHeader { key: "h".into(), value: key.clone() }; self.rng.usize(..2)];
            let timestamp = Timestamp(self.rng.i64(..1 << 40));
            builder.push(timestamp, key.as_deref(), value.as_deref(), &headers);
            self.written.push((Record { offset: Offset(offset), timestamp, key, value, headers }, self.now));
        }
        let (mut bytes, logged_at) = (builder.finish(codec), Timestamp(self.now));
        batch::seal(&mut bytes, None);
        batch::stamp(&mut bytes, start, self.term);
        self.state.apply_records(&bytes, logged_at).unwrap();
        let (index, offsets) = (self.next_index(), start..self.state.end());
        self.batches.insert(index, Source { index, term: self.term, logged_at, offsets, batch: Some(bytes.freeze()) });
    }

    /// Appends `a=1 b`, where a key alone is a tombstone.
    pub fn write(&mut self, text: &'static str) {
        let row = |word: &'static str| word.split_once('=').map_or((word, None), |(key, value)| (key, Some(value)));
        let rows = text.split(' ').map(row).map(|(key, value)| (Some(key.into()), value.map(Bytes::from)));
        self.append(rows, Compression::None);
    }

    /// Appends up to `most` records of so many keys. Some are tombstones, and a few have no key.
    pub fn append_any(&mut self, most: usize, keys: u32) {
        let (rng, end) = (&mut self.rng, self.state.end());
        let (count, codec) = (rng.usize(1..=most), rng.choice(Compression::ALL).unwrap());
        let mut row = |_| {
            let value = format!("{end} ").repeat(rng.usize(..9));
            ((rng.u8(..50) > 0).then(|| key(rng.u32(..keys))), (rng.u8(..5) > 0).then(|| value.into()))
        };
        let rows = Vec::from_iter((0..count).map(&mut row));
        self.append(rows, codec);
    }

    /// The batches from the one that spans `from`.
    pub fn read(&self, from: Offset) -> impl Iterator<Item = Source> {
        let from = from.max(self.state.start());
        let old = self.state.history().into_iter().flat_map(move |history| {
            let batches = history.chunks_from(from).iter().flat_map(|it| it.read(&self.chunks[&it.index]).unwrap());
            batches.map(|it| Source {
                index: history.through,
                term: history.term_at(Offset(it.header.end_offset().0 - 1)),
                logged_at: it.logged_at,
                offsets: it.header.base_offset..it.header.end_offset(),
                batch: Some(it.bytes),
            })
        });
        old.chain(self.batches.values().cloned()).filter(move |source| source.offsets.end > from)
    }

    /// What a reader gets. Only a loss may lie between two batches, or after the last.
    pub fn held(&self) -> Vec<Record> {
        let (mut next, mut records) = (self.state.start(), Vec::new());
        let past_loss = |offset| self.state.gap_at(offset).map_or(offset, |gap| gap.end);
        for source in self.read(next) {
            assert_eq!(source.offsets.start.max(self.state.start()), past_loss(next));
            records.extend(Records::new(source.batch.unwrap()).unwrap().map(Result::unwrap));
            next = source.offsets.end;
        }
        assert_eq!(past_loss(next), self.state.end());
        records.into_iter().filter(|record| record.offset >= self.state.start()).collect()
    }

    pub fn offsets(&self) -> Vec<u64> {
        self.held().iter().map(|record| record.offset.0).collect()
    }

    pub fn trim(&mut self, start: Offset) {
        let through = self.batches.values().rfind(|it| it.offsets.end <= start).map_or(Index(0), |it| it.index);
        self.run(Command::Trim { start, through });
    }

    pub fn compact(&mut self) {
        assert!(self.pass(AMPLE, 0, |_| Next::Step));
    }

    /// Runs one pass over the records that have an age of `lag`. True if it has cleaned them all.
    pub fn pass(&mut self, memory: usize, lag: i64, mut between: impl FnMut(&mut Self) -> Next) -> bool {
        let young = self.read(Offset(0)).find(|source| source.logged_at.0 > self.now - lag);
        let (clean_end, through) =
            young.map_or((self.state.end(), self.last), |it| (it.offsets.start, it.index.previous()));
        let (now, tombstone_cutoff) = (Timestamp(self.now), Some(Timestamp(self.now - TOMBSTONE_RETENTION)));
        let (chunk_bytes, seed) = (self.chunk_bytes, self.rng.u64(..));
        let options = PassOptions {
            clean_end,
            through,
            tombstone_cutoff,
            expired_before: Offset(0),
            now,
            bytes: 0,
            chunk_bytes,
            memory,
            seed,
        };
        let (mut cleaner, mut chunks) = (Cleaner::new(&self.state, options), Vec::new());
        self.rewinds = 0;
        while let Some(from) = cleaner.wanted() {
            let count = self.rng.usize(1..8);
            let full = cleaner.feed(&Vec::from_iter(self.read(from).take(count))).unwrap();
            chunks.extend(self.store(full));
            self.rewinds += u32::from(cleaner.wanted().is_some_and(|next| next <= from));
            assert!((0.0..=1.0).contains(&cleaner.progress()));
            match between(self) {
                Next::Step => {}
                Next::Switch => {
                    let Some(rest) = cleaner.pause().unwrap() else { continue };
                    chunks.extend(self.store(rest));
                    self.run(Command::Switch(Box::new(cleaner.switch(chunks.clone(), now))));
                }
                Next::Crash => return false,
            }
        }
        self.run(Command::Switch(Box::new(cleaner.switch(chunks, now))));
        cleaner.is_complete()
    }

    fn store(&mut self, chunks: Vec<(Chunk, Bytes)>) -> Vec<Chunk> {
        let store = |(chunk, payload): (Chunk, Bytes)| {
            assert!(Chunk::is_intact(&payload));
            let index = self.next_index();
            self.chunks.insert(index, payload);
            self.state.apply_chunk(index);
            Chunk { index, ..chunk }
        };
        chunks.into_iter().map(store).collect()
    }

    fn run(&mut self, command: Command) {
        self.next_index();
        self.state.apply_command(Command::decode(&command.encode()).unwrap()).unwrap();
        assert_eq!(Partition::restore(&self.state.snapshot()).as_ref(), Ok(&self.state));
        let droppable = self.state.droppable();
        self.batches.retain(|index, _| *index > droppable);
        self.chunks.retain(|index, _| *index > droppable);
    }

    fn next_index(&mut self) -> Index {
        self.last = self.last.next();
        self.last
    }
}

/// Key 0 is empty, which is not the same as none.
pub fn key(number: u32) -> Bytes {
    if number == 0 { Bytes::new() } else { format!("key-{number}").into() }
}
