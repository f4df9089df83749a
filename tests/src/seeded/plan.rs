//! What a seed decides before its run starts.

use std::ops::RangeInclusive;
use std::time::Duration;

use corelog_node::Tuning;
use fastrand::Rng;

use super::faults::Fault;
use super::operations::Operation;
use super::workload::GroupProtocol;
use crate::millis;

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A span of up to `most`, as likely to be short as long on a scale of halvings.
pub(super) fn span(rng: &mut Rng, most: Duration) -> Duration {
    let halvings = rng.u32(..7);
    Duration::from_micros(rng.u64(..=most.as_micros() as u64 >> halvings))
}

#[derive(Debug)]
pub(super) struct RunPlan {
    /// Of each machine, the founders first.
    pub shards: Vec<u16>,
    pub founders: u32,
    pub operations: Vec<Operation>,
    /// The one node that loses data, unless the run is reckless.
    pub victim: u32,
    pub tuning: Tuning,
    pub disk_latency: RangeInclusive<Duration>,
    pub network_latency: RangeInclusive<Duration>,
    pub socket_buffer: usize,
    /// Each run leaves most faults out, so that those it has come often and meet each other.
    pub faults: Vec<Fault>,
    pub fault_gap: Duration,
    pub storm: Duration,
    /// Whether damage may hit more than one node.
    pub reckless: bool,
    /// Whether every topic has three replicas or more, as it must if a disk may lose what it holds.
    pub sturdy: bool,
    pub client_timeout: Duration,
    /// Whether the cluster requires logins. The workload is then root's.
    pub secured: bool,
    pub kafka_producer: bool,
    /// One group of Kafka clients runs for each.
    pub kafka_groups: Vec<GroupProtocol>,
    pub table: Option<TablePlan>,
}

/// The compacted topic of a run.
#[derive(Clone, Copy, Debug)]
pub(super) struct TablePlan {
    pub partitions: u32,
    pub keys: u8,
    pub tombstone_retention: Duration,
    pub lag: Duration,
    pub retention_size: Option<u64>,
    pub is_purged: bool,
}

impl TablePlan {
    fn new(rng: &mut Rng) -> Self {
        Self {
            partitions: rng.u32(1..=2),
            keys: pick(rng, &[3, 12, 60]),
            tombstone_retention: millis(pick(rng, &[0, 200, 800, 100_000_000])),
            lag: millis(pick(rng, &[0, 0, 0, 300])),
            retention_size: pick(rng, &[None, None, None, None, Some(2 << 10), Some(8 << 10)]),
            is_purged: rng.u8(..4) == 0,
        }
    }
}

impl RunPlan {
    pub fn new(rng: &mut Rng) -> Self {
        let reckless = rng.u8(..16) == 0;
        let operated = !reckless && rng.u8(..3) == 0;
        let founders = pick(rng, if operated { &[1, 3, 3, 3, 5] } else { &[1, 3, 3, 3, 3, 3, 5, 5] });
        let (operations, nodes) = if operated { Operation::draw(rng, founders) } else { (Vec::new(), founders) };
        let shards: Vec<u16> =
            (0..nodes).map(|_| pick(rng, if nodes < 5 { &[1, 1, 2, 2, 3] } else { &[1, 1, 1, 2] })).collect();
        // In 16, how many of the faults it has. A run with none shows that every handoff is graceful.
        let share = if rng.u8(..20) == 0 { 0 } else { pick(rng, &[2, 3, 5, 8]) };
        let mut faults: Vec<_> = Fault::ALL.iter().copied().filter(|_| rng.u8(..16) < share).collect();
        if reckless {
            faults.extend([Fault::Rot, Fault::Rot, Fault::Rot, Fault::RotLastWrite]);
        }
        let table = (rng.u8(..3) > 0).then(|| TablePlan::new(rng));
        faults.retain(|fault| *fault != Fault::OutlastTombstones);
        if share > 0 && table.is_some_and(|table| table.tombstone_retention <= millis(200)) {
            faults.extend([Fault::OutlastTombstones; 2]);
        }
        faults.retain(|fault| nodes >= fault.fewest_nodes() && !fault.needs_moves());
        faults.retain(|fault| founders > 1 || reckless || !fault.damages());
        if operated && share > 0 {
            faults.extend(Fault::ALL.iter().filter(|fault| fault.needs_moves() && rng.u8(..4) > 0));
        }
        let mut tuning = tuning(rng, shards.iter().copied().fold(1, u16::max));
        let damages = faults.iter().any(|fault| fault.damages());
        let sturdy = founders > 1 && (damages || faults.is_empty() || operations.contains(&Operation::LoseAndRemove));
        if damages {
            tuning.store.scrub_pause = millis(pick(rng, &[500, 2000]));
        }
        Self {
            shards,
            founders,
            operations,
            victim: rng.u32(1..=nodes),
            tuning,
            disk_latency: Duration::from_micros(50)..=pick(rng, &[millis(1), millis(1), millis(4), millis(12)]),
            network_latency: Duration::from_micros(50)..=Duration::from_micros(pick(rng, &[100, 500, 500, 4000])),
            socket_buffer: pick(rng, &[2 << 10, 256 << 10, 256 << 10]),
            faults,
            fault_gap: pick(rng, &[millis(200), millis(600), millis(1500)]),
            storm: millis(rng.u64(if operated { 2500..5000 } else { 1000..3000 })),
            reckless,
            sturdy,
            client_timeout: pick(rng, &[millis(400), millis(1500), millis(10_000)]),
            secured: rng.u8(..8) == 0,
            kafka_producer: rng.u8(..3) == 0,
            kafka_groups: [GroupProtocol::Classic, GroupProtocol::Consumer]
                .into_iter()
                .filter(|_| rng.u8(..5) == 0)
                .collect(),
            table,
        }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// The copies of a topic among this many nodes. No more than there will be nodes in the end.
    pub fn replicas(&self, rng: &mut Rng, nodes: u32) -> u32 {
        let staying = self.shards.len() as u32 - u32::from(self.leaver().is_some());
        let fewest = if self.sturdy { 3 } else { 1 };
        pick(rng, &[1, 2, 3, 3, 3, 3, 3, 5]).max(fewest).min(nodes).min(staying)
    }

    /// The node that is removed. One that runs must keep its disk, or it would join again.
    pub fn leaver(&self) -> Option<u32> {
        let operation = self.operations.iter().find(|operation| operation.removes())?;
        Some(if *operation == Operation::Remove { self.victim % self.shards.len() as u32 + 1 } else { self.victim })
    }

    /// The founder through which the other machines join.
    pub fn sponsor(&self) -> u32 {
        if self.leaver() == Some(1) { 2 } else { 1 }
    }
}

fn tuning(rng: &mut Rng, most_shards: u16) -> Tuning {
    let mut tuning = Tuning {
        // With less, the workload's long polls alone overload a shard, which then refuses newcomers.
        memory: pick(rng, &[u64::from(most_shards) * (768 << 10), 16 << 20, u64::MAX]),
        heartbeat: millis(100),
        link_timeout: millis(300),
        disk_timeout: millis(400),
        slow_window: millis(pick(rng, &[200, 400])),
        slow_hold: millis(pick(rng, &[100, 500])),
        // Longer than any run, or it would make up for a lost wake-up.
        sweep_period: Duration::from_secs(1 << 20),
        revision_wait: millis(200),
        metadata_tail: pick(rng, &[0, 4, 4096]),
        move_bytes_per_second: pick(rng, &[64 << 10, 64 << 20]),
        balance: true,
        kafka_rebalance_delay: millis(pick(rng, &[0, 100])),
        chunk_bytes: pick(rng, &[200, 2 << 10, 256 << 10]),
        compaction_backoff: millis(pick(rng, &[20, 300])),
        ..Tuning::default()
    };
    let store = &mut tuning.store;
    store.file_size = pick(rng, &[64 << 10, 128 << 10, 512 << 10]);
    store.checkpoint_bytes = pick(rng, &[64 << 10, 256 << 10, 64 << 20]);
    store.cache_bytes = pick(rng, &[0, 8 << 10, 1 << 20]);
    store.index_cache_bytes = pick(rng, &[0, 1 << 20]);
    store.prime_bytes = store.file_size / 8;
    store.padded_file_size = 64 << 10;
    store.large_block_bytes = pick(rng, &[1, 4 << 10, 256 << 10]);
    store.reserve_bytes = pick(rng, &[1 << 20, 32 << 20]);
    store.scrub_bytes_per_second = 1 << 30;
    store.reads_in_flight = pick(rng, &[1, 32]);
    store.reclaim_after = millis(pick(rng, &[5, 200, 10_000]));
    store.erase_within = millis(pick(rng, &[1000, 3_600_000]));
    store.spare_files = pick(rng, &[0, 2]);

    let consensus = &mut tuning.consensus;
    consensus.election_delay = millis(pick(rng, &[1, 20]));
    // Without a stagger, candidates meet in one term.
    consensus.rank_stagger = millis(pick(rng, &[0, 2, 40]));
    consensus.election_retry = millis(pick(rng, &[30, 100]));
    consensus.probe_retry = millis(100);
    consensus.max_retry = millis(400);
    consensus.silence_timeout = millis(600);
    consensus.quorum_timeout = millis(300);
    consensus.transfer_timeout = millis(300);
    consensus.commit_delay = millis(pick(rng, &[0, 5]));
    // With a window of one entry, those of an earlier term travel without the new leader's first.
    consensus.window_bytes = pick(rng, &[1, 2 << 10, 16 << 20]);
    tuning
}
