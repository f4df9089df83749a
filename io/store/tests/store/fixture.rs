//! A store on a simulated machine, with an event loop that drives it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use corelog_runtime::sim::{Host, SimIo, Simulation};
use corelog_runtime::{Doorbell, SECTOR};
use corelog_store::{
    Config, Entry, Event, LogId, Read, ReadError, ReadFrom, ReadId, Records, RecoveredLog, Snapshot, Store, StoreError,
};

pub const DIR: &str = "/shard";
pub const A: LogId = LogId { group: 1, replica: 10 };
pub const B: LogId = LogId { group: 2, replica: 20 };

/// Tiny files, and no cache of entries, so that every read of a durable entry goes to the disk.
pub fn tiny() -> Config {
    Config {
        file_size: 64 << 10,
        cache_bytes: 0,
        large_block_bytes: 8 << 10,
        reserve_bytes: 0,
        scrub_bytes_per_second: 0,
        ..Config::default()
    }
}

/// Holds offsets `10 * index` to `10 * index + 9`. Its payload is found nowhere else.
pub fn entry(log: LogId, index: u64) -> Entry {
    let records = Some(Records { first_offset: 10 * index, count: 10, max_time: index as i64 });
    let payload = format!("<entry {index} of {}>", log.group).into();
    Entry { index, term: 1, kind: 7, logged_at: 1000 + index as i64, records, payload }
}

pub fn entries(log: LogId, indexes: impl IntoIterator<Item = u64>) -> Vec<Entry> {
    indexes.into_iter().map(|index| entry(log, index)).collect()
}

pub fn snapshot(index: u64) -> Snapshot {
    Snapshot { index, data: format!("<snapshot {index}>").into() }
}

/// Like [`tiny`], with a scrub that is always about to start.
pub fn scrubbing() -> Config {
    Config { scrub_bytes_per_second: 10 << 20, scrub_pause: Duration::from_secs(1), ..tiny() }
}

/// The reports of damage and repairs among `events`.
pub fn damage_events(events: &[Event]) -> Vec<(&'static str, LogId, u64, u64)> {
    let told = |event: &Event| match *event {
        Event::Damaged { log, first_index, last_index } => Some(("damaged", log, first_index, last_index)),
        Event::Repaired { log, first_index, last_index } => Some(("repaired", log, first_index, last_index)),
        _ => None,
    };
    events.iter().filter_map(told).collect()
}

pub struct TestHost {
    pub sim: Simulation,
    pub host: Host,
    pub config: Config,
    pub store: Store<SimIo>,
    pub bell: Doorbell,
    /// Whether [`TestHost::run`] has passed on a [`Event::CheckpointDue`] that nobody has answered.
    owes_checkpoint: bool,
}

impl TestHost {
    pub fn new(seed: u64, config: Config) -> Self {
        let sim = Simulation::new(seed);
        let host = sim.add_host([10, 0, 0, 1].into());
        let bell = Doorbell::new();
        let (store, _) = sim.block_on(Store::open(host.io(), Path::new(DIR), config.clone(), bell.clone())).unwrap();
        Self { sim, host, config, store, bell, owes_checkpoint: false }
    }

    /// With the logs [`A`] and [`B`], created by the first block.
    pub fn with_logs(config: Config) -> Self {
        let mut test = Self::new(1, config);
        test.store.set_state(A, Bytes::from_static(b"<state A>"));
        test.vote(B, "<state B>");
        test
    }

    /// Cuts the power and opens the store again.
    pub fn restart(&mut self) -> Result<Vec<RecoveredLog>, StoreError> {
        self.host.cut_power();
        let opening = Store::open(self.host.io(), Path::new(DIR), self.config.clone(), self.bell.clone());
        let (store, logs) = self.sim.block_on(opening)?;
        self.store = store;
        Ok(logs)
    }

    pub fn flush(&mut self) {
        self.store.flush(self.sim.now());
    }

    /// Runs a host's loop until `done`. It wakes only for the bell or the deadline, so a lost ring is a deadlock.
    pub fn run(&mut self, mut done: impl FnMut(&Store<SimIo>, &[Event]) -> bool) -> Vec<Event> {
        let mut events = Vec::new();
        loop {
            events.extend(std::iter::from_fn(|| self.store.poll()));
            self.flush();
            if done(&self.store, &events) {
                self.owes_checkpoint |= events.iter().any(|event| matches!(event, Event::CheckpointDue));
                return events;
            }
            match self.store.deadline() {
                Some(deadline) => self.sim.block_on(self.bell.wait_until(&self.host.io(), deadline)),
                None => self.sim.block_on(self.bell.wait()),
            }
        }
    }

    /// Runs a host that takes the checkpoints that fall due, and returns what it heard of reads and damage.
    pub fn serve(&mut self, time: Duration) -> Vec<Event> {
        let (end, mut events) = (self.sim.now() + time, Vec::new());
        if std::mem::take(&mut self.owes_checkpoint) {
            self.store.checkpoint();
        }
        loop {
            while let Some(event) = self.store.poll() {
                match event {
                    Event::CheckpointDue => self.store.checkpoint(),
                    Event::Durable(_) => {}
                    Event::Failed(error) => panic!("{error}"),
                    event => events.push(event),
                }
            }
            self.flush();
            if self.sim.now() >= end {
                return events;
            }
            self.sim
                .block_on(self.bell.wait_until(&self.host.io(), self.store.deadline().map_or(end, |due| due.min(end))));
        }
    }

    /// Makes what is staged durable, but leaves it unmarked.
    pub fn commit(&mut self) -> Vec<Event> {
        let round = self.store.staged();
        self.run(|store, _| store.durable() >= round)
    }

    /// Commits each entry in a block of its own, the first together with what is staged.
    pub fn write(&mut self, log: LogId, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            self.store.append(log, entry);
            self.commit();
        }
    }

    pub fn vote(&mut self, log: LogId, state: impl Into<Bytes>) {
        self.store.set_state(log, state.into());
        self.commit();
    }

    pub fn settle(&mut self) -> Vec<Event> {
        self.run(|store, _| store.is_idle())
    }

    pub fn checkpoint(&mut self) {
        self.owes_checkpoint = false;
        self.store.checkpoint();
        self.settle();
    }

    pub fn wait(&mut self, millis: u64) {
        self.sim.run_for(Duration::from_millis(millis));
    }

    /// Commits one block for each index, with an entry for both logs.
    pub fn fill(&mut self, indexes: impl IntoIterator<Item = u64>) {
        for index in indexes {
            self.store.append(A, entry(A, index));
            self.write(B, [entry(B, index)]);
        }
    }

    pub fn start_cold_read(&mut self, log: LogId, from: ReadFrom) -> ReadId {
        match self.store.read(log, from, u64::MAX, usize::MAX) {
            Read::Pending(id) => id,
            Read::Ready(result) => panic!("the read was answered from memory: {result:?}"),
        }
    }

    pub fn finish_read(&mut self, wanted: ReadId) -> Result<Vec<Entry>, ReadError> {
        let answer = |event: &Event| match event {
            Event::Read { id, result } if *id == wanted => Some(result.clone()),
            _ => None,
        };
        self.run(|_, events| events.iter().any(|event| answer(event).is_some())).iter().find_map(answer).unwrap()
    }

    pub fn read(&mut self, log: LogId, from: ReadFrom, max_bytes: usize) -> Result<Vec<Entry>, ReadError> {
        match self.store.read(log, from, u64::MAX, max_bytes) {
            Read::Ready(result) => result,
            Read::Pending(id) => self.finish_read(id),
        }
    }

    /// Every entry from `index` on.
    pub fn read_all(&mut self, log: LogId, index: u64) -> Result<Vec<Entry>, ReadError> {
        let mut all = Vec::new();
        loop {
            let entries = self.read(log, ReadFrom::Index(index + all.len() as u64), usize::MAX)?;
            if entries.is_empty() {
                return Ok(all);
            }
            all.extend(entries);
        }
    }

    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        self.host.files().into_iter().filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
    }

    pub fn file_sizes(&self) -> Vec<(PathBuf, u64)> {
        self.host.files().into_iter().map(|path| (path.clone(), self.host.file_size(path).unwrap())).collect()
    }

    /// Every place on the disk that holds `text`.
    pub fn find(&self, text: &[u8]) -> Vec<(PathBuf, u64)> {
        let mut places = Vec::new();
        for path in self.host.files().into_iter().filter(|path| !path.ends_with("reserve")) {
            let bytes = self.host.read_file(&path).unwrap();
            let matches = bytes.windows(text.len()).enumerate().filter(|(_, window)| *window == text);
            places.extend(matches.map(|(position, _)| (path.clone(), position as u64)));
        }
        places
    }

    /// Where the payload of an entry is.
    pub fn position_of(&self, log: LogId, index: u64) -> (PathBuf, u64) {
        let [place] = self.find(&entry(log, index).payload).try_into().unwrap();
        place
    }

    /// Flips a bit in the payload of an entry, in each place that has it.
    pub fn rot(&self, log: LogId, index: u64) {
        self.flip_all(&entry(log, index).payload);
    }

    /// Flips a bit at each place on the disk that holds `text`.
    pub fn flip_all(&self, text: &[u8]) {
        self.find(text).into_iter().for_each(|(path, position)| self.host.flip_bit(path, position));
    }

    /// The first and last index of each damaged range that the store knows.
    pub fn damage(&self, log: LogId) -> Vec<(u64, u64)> {
        self.store.damage(log).iter().map(|damage| (damage.first_index, damage.last_index)).collect()
    }

    /// Lets the scrub make a whole pass that starts from now, and returns what the host heard meanwhile.
    pub fn scrub(&mut self) -> Vec<Event> {
        let passes = self.store.stats().scrub_passes + 2;
        assert!(self.sim.run_until(|| self.store.stats().scrub_passes >= passes, Duration::from_secs(600)));
        self.run(|_, _| true)
    }

    /// Zeroes the two sectors of the small block that holds an entry.
    pub fn erase_block_of(&self, log: LogId, index: u64) {
        let (path, position) = self.position_of(log, index);
        self.host.overwrite_file(path, position - position % SECTOR as u64, &[0; 2 * SECTOR]).unwrap();
    }

    pub fn inspect(&self) -> corelog_store::Report {
        self.sim.block_on(corelog_store::inspect(self.host.io(), Path::new(DIR)))
    }

    pub fn disk_image(&self) -> Vec<(PathBuf, Vec<u8>)> {
        self.host.files().into_iter().map(|path| (path.clone(), self.host.read_file(path).unwrap())).collect()
    }
}
