//! A small store on a simulated machine, with a file of each kind and every kind of record to replay.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use corelog_runtime::Doorbell;
use corelog_runtime::sim::{Host, SimIo, Simulation};
use corelog_store::{
    Base, Config, Entry, Event, LogId, Read, ReadError, ReadFrom, Records, RecoveredLog, Snapshot, Store, StoreError,
};

const LOGS: [LogId; 4] = [log(1), log(2), log(3), log(4)];
const ERASE_WITHIN: Duration = Duration::from_secs(30);

const fn log(group: u64) -> LogId {
    LogId { group, replica: 10 * group }
}

/// The only entry that is ever written at this index.
pub(super) fn entry(log: LogId, index: u64) -> Entry {
    let records = Some(Records { first_offset: 10 * index, count: 10, max_time: index as i64 });
    let payload = format!("entry {index} of {}", log.group).into();
    Entry { index, term: 1 + index as u32 / 8, kind: 16, logged_at: index as i64, records, payload }
}

fn snapshot(index: u64) -> Snapshot {
    Snapshot { index, data: Bytes::from_static(b"snapshot") }
}

pub(super) struct Machine {
    store: Store<SimIo>,
    bell: Doorbell,
    pub host: Host,
    sim: Simulation,
}

fn open(sim: &Simulation, host: &Host, bell: &Doorbell) -> Result<(Store<SimIo>, Vec<RecoveredLog>), StoreError> {
    let config = Config {
        file_size: 64 << 10,
        cache_bytes: 0,
        erase_within: ERASE_WITHIN,
        reclaim_after: ERASE_WITHIN,
        ..Config::default()
    };
    sim.block_on(Store::open(host.io(), Path::new("/shard"), config, bell.clone()))
}

impl Machine {
    /// Always the same bytes. It has been restarted, so no damage can pass for a torn write.
    pub fn with_specimen() -> (Self, Vec<RecoveredLog>) {
        let (sim, bell) = (Simulation::new(1), Doorbell::new());
        let host = sim.add_host([10, 0, 0, 1].into());
        let (store, _) = open(&sim, &host, &bell).expect("an empty disk takes a store");
        let mut machine = Self { store, bell, host, sim };
        let [first, second, installed, removed] = LOGS;
        LOGS.into_iter().for_each(|log| machine.store.set_state(log, Bytes::from_static(b"state")));
        (1..=9).for_each(|index| machine.commit(index));
        machine.store.set_snapshot(first, snapshot(5), Base { index: 2, term: 1 });
        machine.reclaim();
        (10..=13).for_each(|index| machine.commit(index));
        machine.checkpoint();
        machine.store.set_state(second, Bytes::from_static(b"vote"));
        machine.store.install(installed, Base { index: 5, term: 1 }, snapshot(5));
        machine.store.remove(removed);
        (14..=15).for_each(|index| machine.commit(index));
        machine.store.truncate(first, 15);
        machine.run(|store, _| store.is_idle().then_some(()));
        let logs = machine.restart().expect("a sound store opens");
        (machine, logs)
    }

    pub fn restart(&mut self) -> Result<Vec<RecoveredLog>, StoreError> {
        self.host.cut_power();
        let (store, logs) = open(&self.sim, &self.host, &self.bell)?;
        self.store = store;
        Ok(logs)
    }

    pub fn checkpoint(&mut self) {
        self.store.checkpoint();
        self.run(|store, event| (store.is_idle() || matches!(event, Some(Event::Failed(_)))).then_some(()));
    }

    /// Gives the store the time to rewrite and erase.
    pub fn reclaim(&mut self) {
        let end = self.sim.now() + 2 * ERASE_WITHIN;
        while self.sim.now() < end {
            while let Some(event) = self.store.poll() {
                if matches!(event, Event::CheckpointDue) {
                    self.store.checkpoint();
                }
            }
            self.store.flush(self.sim.now());
            self.sim.block_on(self.bell.wait_until(&self.host.io(), self.store.deadline().unwrap_or(end)));
        }
    }

    pub fn read(&mut self, log: LogId, from: ReadFrom) -> Result<Vec<Entry>, ReadError> {
        match self.store.read(log, from, u64::MAX, 1 << 20) {
            Read::Ready(result) => result,
            Read::Pending(_) => self.run(|_, event| match event {
                Some(Event::Read { result, .. }) => Some(result),
                _ => None,
            }),
        }
    }

    fn commit(&mut self, index: u64) {
        LOGS[..2].iter().for_each(|log| self.store.append(*log, entry(*log, index)));
        let round = self.store.staged();
        self.run(|store, _| (store.durable() >= round).then_some(()));
    }

    /// A host's loop. The simulation panics if it would wait for ever.
    fn run<T>(&mut self, mut done: impl FnMut(&Store<SimIo>, Option<Event>) -> Option<T>) -> T {
        loop {
            self.store.flush(self.sim.now());
            let event = self.store.poll();
            let quiet = event.is_none();
            if let Some(result) = done(&self.store, event) {
                return result;
            }
            match self.store.deadline() {
                _ if !quiet => {}
                Some(deadline) => self.sim.block_on(self.bell.wait_until(&self.host.io(), deadline)),
                None => self.sim.block_on(self.bell.wait()),
            }
        }
    }
}
