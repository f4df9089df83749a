//! One round of the store, from staging to durable, on the simulated disk. That disk's copy is part of the time.

use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use corelog_runtime::Doorbell;
use corelog_runtime::sim::{Host, SimIo, Simulation};
use corelog_store::{Config, Entry, LogId, Records, Store};
use criterion::{Criterion, Throughput};

use crate::batches::noise;

/// The simulated disk is memory, so a store is replaced after this many bytes or rounds.
const STORE_BYTES: usize = 32 << 20;
const STORE_ROUNDS: usize = 4096;

struct Fixture {
    store: Store<SimIo>,
    bell: Doorbell,
    host: Host,
    sim: Simulation,
    logs: Vec<LogId>,
}

impl Fixture {
    fn new(logs: u64) -> Self {
        let (sim, bell) = (Simulation::new(1), Doorbell::new());
        let host = sim.add_host([10, 0, 0, 1].into());
        let config = Config { reserve_bytes: 0, scrub_bytes_per_second: 0, ..Config::default() };
        let (mut store, _) = sim.block_on(Store::open(host.io(), Path::new("/shard"), config, bell.clone())).unwrap();
        let logs: Vec<_> = (1..=logs).map(|group| LogId { group, replica: group }).collect();
        logs.iter().for_each(|log| store.set_state(*log, Bytes::from_static(b"state")));
        let mut fixture = Self { store, bell, host, sim, logs };
        fixture.commit();
        fixture
    }

    fn round(&mut self, index: u64, payload: &Bytes) {
        for log in &self.logs {
            let records = Some(Records { first_offset: index, count: 1, max_time: 0 });
            self.store
                .append(*log, Entry { index, term: 1, kind: 16, logged_at: 0, records, payload: payload.clone() });
        }
        self.commit();
    }

    fn commit(&mut self) {
        let round = self.store.staged();
        loop {
            while self.store.poll().is_some() {}
            self.store.flush(self.sim.now());
            if self.store.durable() >= round {
                return;
            }
            match self.store.deadline() {
                Some(deadline) => self.sim.block_on(self.bell.wait_until(&self.host.io(), deadline)),
                None => self.sim.block_on(self.bell.wait()),
            }
        }
    }
}

pub fn run(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("store/round");
    for (logs, bytes) in [(1, 1000), (8, 250_000), (256, 1000)] {
        let (payload, most) = (Bytes::from(noise(bytes)), (STORE_BYTES / (logs * bytes)).min(STORE_ROUNDS) as u64);
        group.throughput(Throughput::Bytes((logs * bytes) as u64));
        group.bench_function(format!("{logs}x{bytes}"), |bencher| {
            bencher.iter_custom(|rounds| {
                let time = |done: u64| {
                    let (mut fixture, began) = (Fixture::new(logs as u64), Instant::now());
                    (1..=most.min(rounds - done)).for_each(|index| fixture.round(index, &payload));
                    began.elapsed()
                };
                (0..rounds).step_by(most as usize).map(time).sum::<Duration>()
            });
        });
    }
}
