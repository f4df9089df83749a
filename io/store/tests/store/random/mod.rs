//! Seeded operations and power cuts, checked against the model.

mod faults;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use corelog_runtime::{Doorbell, Io};
use corelog_store::{
    Base, Config, Entry, Event, KIND_LOST, LogId, Read, ReadError, ReadFrom, ReadId, Records, RecoveredLog, Round,
    Snapshot, Store,
};
use fastrand::Rng;

use crate::fixture::{DIR, TestHost};
use crate::model::{Model, ModelLog};

/// Tells payloads from states and snapshots.
const PAYLOAD_TAG: u8 = 0xE5;
const PAYLOAD_WORD: u64 = u64::from_le_bytes([0, 0, 0, 0, 1, 2, 3, PAYLOAD_TAG]);

#[test]
fn random_operations_and_power_cuts_lose_nothing_durable() {
    let reached = run_seeds(false);
    assert_eq!(reached.len(), 14, "{reached:?}");
}

#[test]
fn rot_repairs_and_a_full_disk_lose_nothing_either() {
    let reached = run_seeds(true);
    assert!(faults::CASES.iter().all(|case| reached.contains_key(case)), "{reached:?}");
}

/// Returns how often each case was reached. `STORE_SEEDS=2000` runs longer, and `STORE_FIRST_SEED` skips some.
fn run_seeds(faulty: bool) -> BTreeMap<&'static str, u64> {
    let seeds = std::env::var("STORE_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let mut reached = BTreeMap::new();
    for seed in std::env::var("STORE_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap())..seeds {
        println!("seed {seed}");
        let mut run = RandomRun::new(seed, faulty, &mut reached);
        (0..500).for_each(|_| run.step());
        if faulty {
            run.heal();
        } else {
            run.check_erased();
        }
        run.stop_cleanly();
        let stats = run.test.sim.stats();
        *reached.entry("torn write").or_default() += stats.writes_torn;
        *reached.entry("name reverted").or_default() += stats.names_reverted;
    }
    reached.retain(|_, count| *count > 0);
    println!("{reached:?}");
    reached
}

struct PendingRead {
    log: LogId,
    version: u64,
    base: Base,
    max_bytes: usize,
    expected: Vec<Entry>,
}

struct RandomRun<'a> {
    test: TestHost,
    random: Rng,
    model: Model,
    /// The model at each flush since the last durable round.
    history: Vec<(Round, Model)>,
    /// The round that drops the doubtful tails of the last opening.
    doubts_end: Round,
    pending: BTreeMap<ReadId, PendingRead>,
    serial: u64,
    faulty: bool,
    /// Each file gets at most one bad sector, so that one copy of what is stored twice stays good.
    rotten: BTreeSet<PathBuf>,
    disk_is_full: bool,
    reached: &'a mut BTreeMap<&'static str, u64>,
}

impl<'a> RandomRun<'a> {
    fn new(seed: u64, faulty: bool, reached: &'a mut BTreeMap<&'static str, u64>) -> Self {
        let mut random = Rng::with_seed(seed);
        let config = Config {
            file_size: 4096 * random.u64(4..40),
            padded_file_size: 4096 * random.u64(4..80),
            cache_bytes: random.choice([0, 5000, 100_000]).unwrap(),
            index_cache_bytes: random.usize(..40_000),
            checkpoint_bytes: random.u64(50_000..1_000_000),
            idle_mark_after: Duration::from_micros(random.u64(..3000)),
            large_block_bytes: random.usize(..6000),
            prime_bytes: random.u64(..64 << 10),
            writes_in_flight: random.usize(1..6),
            reads_in_flight: random.usize(1..4),
            read_bytes: random.usize(..50_000),
            reserve_bytes: random.u64(..400_000),
            backlog_bytes: 0,
            stores_on_disk: 1,
            scrub_bytes_per_second: random.u64(1 << 20..8 << 20),
            scrub_pause: Duration::from_millis(random.u64(50..2000)),
            erase_within: Duration::from_millis(random.u64(10..600)),
            reclaim_after: Duration::from_millis(random.u64(..50)),
            spare_files: random.usize(..3),
        };
        let test = TestHost::new(seed, config);
        let history = vec![(test.store.staged(), Model::new())];
        Self {
            test,
            random,
            model: Model::new(),
            history,
            doubts_end: Round::default(),
            pending: BTreeMap::new(),
            serial: 0,
            faulty,
            rotten: BTreeSet::new(),
            disk_is_full: false,
            reached,
        }
    }

    fn reach(&mut self, what: &'static str) {
        *self.reached.entry(what).or_default() += 1;
    }

    /// One round of a host's loop, and some time after it.
    fn step(&mut self) {
        while let Some(event) = self.test.store.poll() {
            self.handle(event);
        }
        if self.random.u8(..) == 0 {
            self.test.store.keep_manifest();
        }
        if self.faulty {
            self.meddle();
        }
        for _ in 0..self.random.usize(..5) {
            self.operate();
        }
        self.history.push((self.test.store.staged(), self.model.clone()));
        self.test.flush();
        let longest = if self.random.u8(..10) == 0 { 8000 } else { 800 };
        self.test.sim.run_for(Duration::from_micros(self.random.u64(..longest)));
        let has_lull = self.random.u8(..50) == 0;
        if has_lull {
            let millis = self.random.u64(..150);
            self.lull(Duration::from_millis(millis));
        }
        if self.random.u8(..if has_lull { 3 } else { 100 }) == 0 {
            self.crash();
        }
    }

    /// Time in which only the store has work.
    fn lull(&mut self, time: Duration) {
        self.test.serve(time).into_iter().for_each(|event| self.handle(event));
        // A repair from the cache makes a round of its own.
        self.history.push((self.test.store.staged(), self.model.clone()));
    }

    /// Once the store has had the time, every payload on the disk is that of an entry that a log still has.
    fn check_erased(&mut self) {
        self.lull(Duration::from_secs(5));
        let word = |bytes: &[u8]| bytes.first_chunk().map(|word| u64::from_le_bytes(*word));
        let entries = self.model.values().flat_map(|log| log.after(log.base().index));
        let live: BTreeSet<_> = entries.filter_map(|entry| word(&entry.payload)).collect();
        for (path, bytes) in self.test.disk_image().iter().filter(|(path, _)| !path.ends_with("reserve")) {
            // A payload is one word over and over, at any alignment.
            for pair in bytes.chunks_exact(16).filter(|pair| pair[..8] == pair[8..] && pair.contains(&PAYLOAD_TAG)) {
                let mut words =
                    (0..8).filter_map(|shift| word(&pair[shift..])).filter(|it| it >> 32 == PAYLOAD_WORD >> 32);
                assert!(words.all(|word| live.contains(&word)), "{path:?} has {pair:?}");
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Durable(durable) => self.history.retain(|(round, _)| *round >= durable),
            Event::CheckpointDue => self.test.store.checkpoint(),
            Event::Read { id, result } => {
                let asked = self.pending.remove(&id).unwrap();
                self.reach("cold read");
                self.check_read(&asked, result);
            }
            Event::Damaged { .. } => {
                assert!(!self.rotten.is_empty(), "{event:?}");
                self.reach("damage");
            }
            Event::Repaired { .. } => self.reach("repair"),
            Event::Failed(error) => panic!("{error}"),
        }
    }

    /// Bytes that differ from all others, so that nothing stale can pass for them.
    fn unique(&mut self, longest: usize) -> Bytes {
        self.tagged(0, longest)
    }

    fn tagged(&mut self, tag: u64, longest: usize) -> Bytes {
        self.serial += 1;
        (tag | self.serial).to_le_bytes().repeat(1 + self.random.usize(..longest / 8)).into()
    }

    fn operate(&mut self) {
        let id = LogId { group: self.random.u64(..2), replica: self.random.u64(..2) };
        let state = self.unique(200);
        let Some(log) = self.model.get_mut(&id) else {
            self.model.insert(id, ModelLog { state: state.clone(), ..ModelLog::new(self.serial) });
            return self.test.store.set_state(id, state);
        };
        match self.random.u16(..1000) {
            0..3 => {
                self.model.remove(&id);
                self.test.store.remove(id);
            }
            3..7 => self.install(id),
            7..30 => self.truncate(id),
            30..50 => self.set_snapshot(id),
            50..60 => self.test.store.checkpoint(),
            60..100 => {
                log.state = state.clone();
                self.test.store.set_state(id, state);
            }
            100..350 => self.read(id),
            _ => self.append(id),
        }
    }

    fn append(&mut self, id: LogId) {
        let longest = if self.random.u8(..40) == 0 { 90_000 } else { 1500 };
        let payload = if self.random.u8(..30) == 0 { Bytes::new() } else { self.tagged(PAYLOAD_WORD, longest) };
        let (log, random) = (self.model.get_mut(&id).unwrap(), &mut self.random);
        let index = log.last_index() + 1;
        let term = log.entries.last().map_or(log.base().term, |last| last.term) + u32::from(random.u8(..12) == 0);
        let last_records = log.entries.iter().rev().find_map(|entry| entry.records);
        let first_offset = last_records.map_or(0, |last| last.first_offset + u64::from(last.count));
        let [logged_at, max_time] = [0; 2].map(|_| index as i64 + random.i64(-20..20));
        let records = (random.u8(..4) > 0).then(|| Records { first_offset, count: random.u32(1..5), max_time });
        log.entries.push(Entry { index, term, kind: random.u8(..KIND_LOST), logged_at, records, payload });
        self.test.store.append(id, log.entries.last().unwrap().clone());
    }

    fn truncate(&mut self, id: LogId) {
        let log = self.model.get_mut(&id).unwrap();
        let depth = if self.random.u8(..4) == 0 { 60 } else { 4 };
        let from_index = (log.last_index() + 1).saturating_sub(self.random.u64(..depth)).max(log.base().index + 1);
        if from_index <= log.last_index() {
            log.version = self.serial;
        }
        log.entries.retain(|entry| entry.index < from_index);
        self.test.store.truncate(id, from_index);
    }

    fn install(&mut self, id: LogId) {
        let base = Base { index: self.random.u64(..100), term: self.random.u32(..9) };
        let snapshot = Snapshot { index: base.index + self.random.u64(..9), data: self.unique(10_000) };
        let log = self.model.get_mut(&id).unwrap();
        (log.starts, log.entries, log.version) = (vec![(base, Some(snapshot.clone()))], Vec::new(), self.serial);
        self.test.store.install(id, base, snapshot);
    }

    fn set_snapshot(&mut self, id: LogId) {
        let data = self.unique(6000);
        let log = self.model.get_mut(&id).unwrap();
        let most = if self.random.u8(..4) == 0 { 80 } else { 8 };
        let passed = log.after(log.base().index).iter().take(self.random.usize(..most)).next_back();
        let base = passed.map_or(log.base(), |entry| Base { index: entry.index, term: entry.term });
        let snapshot = Snapshot { index: log.last_index(), data };
        log.starts.push((base, Some(snapshot.clone())));
        self.test.store.set_snapshot(id, snapshot, base);
    }

    fn read(&mut self, id: LogId) {
        let (log, random) = (&self.model[&id], &mut self.random);
        let index = random.u64(log.base().index + 1..log.last_index() + 3);
        let offset = random.u64(..2 * log.entries.len() as u64 + 5);
        let time = index as i64 + 10;
        let from = [
            ReadFrom::Index(index),
            ReadFrom::RecordsAt(index),
            ReadFrom::Offset(offset),
            ReadFrom::RecordTime(time),
            ReadFrom::RecordTimeAt(offset / 2, time),
            ReadFrom::LoggedTime(time),
        ];
        // Where damage hides the sizes of entries, the newest bytes start early.
        let newest = ReadFrom::Newest(random.u64(..20_000));
        let from = if !self.faulty && random.u8(..5) == 0 { newest } else { random.choice(from).unwrap() };
        let through_index = if random.bool() { log.last_index() } else { random.u64(..=log.last_index()) };
        let max_bytes = random.choice([0, 3000, usize::MAX]).unwrap();
        let expected = log.read(from, through_index);
        let asked = PendingRead { log: id, version: log.version, base: log.base(), max_bytes, expected };
        match self.test.store.read(id, from, through_index, max_bytes) {
            Read::Ready(result) => self.check_read(&asked, result),
            Read::Pending(read) => assert!(self.pending.insert(read, asked).is_none()),
        }
    }

    fn check_read(&mut self, asked: &PendingRead, result: Result<Vec<Entry>, ReadError>) {
        let Some(log) = self.model.get(&asked.log).filter(|log| log.version == asked.version) else {
            assert_eq!(result, Err(ReadError::Changed));
            return self.reach("read of a changed log");
        };
        if matches!(result, Err(ReadError::Damaged { .. })) && !self.rotten.is_empty() {
            return self.reach("read of damage");
        }
        if log.base() != asked.base {
            let right = |entries: &Vec<Entry>| entries.iter().all(|entry| asked.expected.contains(entry));
            return assert!(matches!(result, Err(ReadError::Compacted { .. })) || result.as_ref().is_ok_and(right));
        }
        let entries = result.unwrap();
        assert!(asked.expected.starts_with(&entries) && entries.is_empty() == asked.expected.is_empty());
        assert!(entries.len() < 2 || entries.iter().map(|entry| entry.payload.len()).sum::<usize>() <= asked.max_bytes);
    }

    fn crash(&mut self) {
        let durable = self.test.store.durable();
        self.history.retain(|(round, _)| *round >= durable);
        let stats = self.test.store.stats();
        let counts = [stats.rewritten_bytes, stats.erased_bytes, stats.recycled_files, stats.removed_files];
        for (what, count) in ["rewrite", "erasure", "recycled file", "removed file"].into_iter().zip(counts) {
            *self.reached.entry(what).or_default() += count.min(1);
        }
        for draft in self.test.files("tmp") {
            match draft.with_extension("").extension().and_then(|kind| kind.to_str()) {
                Some("checkpoint") => self.reach("crash in a checkpoint"),
                Some("index") => self.reach("crash in a seal"),
                Some("rewritten") => self.reach("crash in a rewrite"),
                _ => self.reach("crash while preparing a file"),
            }
        }
        while self.random.bool() {
            if self.random.bool() {
                self.test.host.cut_power()
            } else {
                self.test.host.kill()
            }
            let (io, config) = (self.test.host.io(), self.test.config.clone());
            self.test.host.io().spawn(async move {
                Store::open(io, Path::new(DIR), config, Doorbell::new()).await.unwrap();
            });
            self.test.sim.run_for(Duration::from_micros(self.random.u64(..20_000)));
            self.reach("second crash");
        }
        self.recover();
    }

    fn stop_cleanly(&mut self) {
        self.test.checkpoint();
        self.test.wait(100);
        for (id, log) in self.model.iter().filter(|_| !self.faulty) {
            assert_eq!(self.test.store.record_bytes(*id), log.record_bytes(log.base().index, u64::MAX));
        }
        for log in self.model.values_mut() {
            log.entries = log.after(log.base().index).to_vec();
            log.starts.drain(..log.starts.len() - 1);
        }
        self.history = vec![(self.test.store.staged(), self.model.clone())];
        self.recover();
    }

    /// Each entry of a range, or `None` if it is damaged.
    fn read_back(&mut self, id: LogId, first: u64, last: u64) -> Vec<Option<Entry>> {
        let mut found = Vec::new();
        while first + found.len() as u64 <= last {
            let next = first + found.len() as u64;
            match self.test.read(id, ReadFrom::Index(next), usize::MAX) {
                Ok(entries) => found.extend(entries.into_iter().filter(|entry| entry.index <= last).map(Some)),
                Err(ReadError::Damaged { last_index, .. }) if !self.rotten.is_empty() => {
                    found.extend((next..=last_index.min(last)).map(|_| None));
                }
                Err(error) => panic!("{error}"),
            }
        }
        found
    }

    /// The store must come back as it was at one flush, for all logs at once. The run goes on from there.
    fn recover(&mut self) {
        let acknowledged =
            self.history.iter().rfind(|(round, _)| (self.doubts_end..=self.test.store.durable()).contains(round));
        let acknowledged = acknowledged.map(|(_, model)| model.clone()).unwrap_or_default();
        let logs = self.test.restart().unwrap();
        let durable = self.test.store.durable();
        self.doubts_end = self.test.store.staged();
        let found: Vec<_> = logs.iter().map(|log| self.read_back(log.id, log.base.index + 1, log.last_index)).collect();
        let explain = |model: &Model| {
            if !model.keys().eq(logs.iter().map(|log| &log.id)) {
                return None;
            }
            let restore = |(log, found): (&RecoveredLog, &Vec<Option<Entry>>)| {
                let known = &model[&log.id];
                let pairs = found.iter().zip(known.after(log.base.index));
                let entries: Vec<_> = pairs.map(|(found, known)| found.as_ref().unwrap_or(known).clone()).collect();
                let starts = vec![(log.base, log.snapshot.clone())];
                known
                    .explains(log, &entries)
                    .then(|| (log.id, ModelLog { state: log.state.clone(), starts, entries, version: 0 }))
            };
            logs.iter().zip(&found).map(restore).collect::<Option<Model>>()
        };
        let restored = self.history.iter().find_map(|(_, model)| Some((model, explain(model)?)));
        let (flushed, restored) = restored.expect("no flush left the store as it came back");
        // Until the truncations are durable, the next opening finds the same doubts.
        let mut untruncated = restored.clone();
        for log in logs.iter().filter(|log| log.doubtful.is_some()) {
            let dropped = flushed[&log.id].after(log.last_index);
            let was_durable = acknowledged.get(&log.id).is_some_and(|known| known.entries.contains(&dropped[0]));
            assert!(!was_durable || dropped[0].payload.is_empty(), "a durable entry of {:?} is in doubt", log.id);
            untruncated.get_mut(&log.id).unwrap().entries.extend_from_slice(dropped);
            *self.reached.entry("doubtful tail").or_default() += 1;
        }
        self.history = vec![(durable, untruncated), (self.doubts_end, restored.clone())];
        self.model = restored;
        self.pending.clear();
        self.test.serve(Duration::ZERO);
    }
}
