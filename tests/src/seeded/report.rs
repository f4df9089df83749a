//! Running many seeds, and what they add up to.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use corelog_runtime::sim::Stats;

use super::faults::Fault;
use super::run_seed;

/// What a hundred seeds must reach beside the faults.
const REQUIRED: [&str; 32] = [
    "admin: deleting some records",
    "admin: setting a size",
    "admin: setting an age",
    "branch: a follower awaits a commit",
    "branch: a follower serves a fetch",
    "branch: a node is found slow",
    "branch: a pass drops tombstones",
    "branch: a pass switches the history",
    "branch: erasure",
    "branch: file recycled",
    "branch: file removed",
    "branch: leadership returns",
    "branch: retention trims a partition",
    "branch: rewrite",
    "check: a topic has expired",
    "check: deleted records have left a disk",
    "check: leaders are even to within one",
    "check: the table is compacted",
    "client: a member is told of deleted records",
    "client: a reader is told of deleted records",
    "operation: DrainAndResume",
    "operation: LoseAndRemove",
    "operation: Remove",
    "operation: RestartInTurn",
    "operation: SetReplicas",
    "operation: growing from 1 to 3",
    "operation: growing from 3 to 5",
    "table: a client's table has caught up",
    "table: a conditional append is refused",
    "table: a conditional append is stored",
    "table: a key is found",
    "table: a key is not found",
];

/// A seed that has passed.
#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    /// A hash of every record's fate, of all counts and of the time at the end.
    pub trace: u64,
    /// How often each fault, rare branch and outcome was reached.
    pub counts: BTreeMap<String, u64>,
}

/// A seed that has failed. Its text says how to replay it.
#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    seed: u64,
    time: Duration,
    message: String,
}

/// What many seeds add up to. Its text is the table of counts.
#[derive(Debug, Default)]
pub struct Summary {
    /// How many seeds have passed.
    pub passed: u64,
    /// The others, in order.
    pub failures: Vec<Failure>,
    /// For all that can be counted, how often it was reached, and in how many of the seeds that passed.
    pub counts: BTreeMap<String, (u64, u64)>,
}

/// Runs `seeds` on `jobs` threads.
pub fn run_seeds(seeds: Range<u64>, jobs: usize) -> Summary {
    // What was never reached must show, too.
    let faults = Fault::ALL.iter().map(|fault| format!("fault: {fault:?}"));
    let counts = faults.chain(REQUIRED.map(String::from)).map(|name| (name, (0, 0))).collect();
    let (seeds, summary) = (Mutex::new(seeds), Mutex::new(Summary { counts, ..Summary::default() }));
    let next = || seeds.lock().expect("no thread panics while it takes a seed").next();
    std::thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while let Some(outcome) = next().map(run_seed) {
                    if let Err(Failure { seed, .. }) = &outcome {
                        eprintln!("seed {seed} has failed");
                    }
                    summary.lock().expect("no thread panics while it counts").add(outcome);
                }
            });
        }
    });
    let mut summary = summary.into_inner().expect("no thread panics while it counts");
    summary.failures.sort_by_key(|failure| failure.seed);
    summary
}

/// What the faults did to the simulated disks and networks.
pub(super) fn effects(stats: &Stats) -> impl Iterator<Item = (String, u64)> {
    let effects = [
        ("bits flipped", stats.bits_flipped),
        ("connections reset", stats.connections_reset),
        ("connects timed out", stats.connects_timed_out),
        ("disks wiped", stats.disks_wiped),
        ("names reverted", stats.names_reverted),
        ("operations out of space", stats.out_of_space),
        ("power cuts", stats.power_cuts),
        ("writes dropped", stats.writes_dropped),
        ("writes failed", stats.writes_failed),
        ("writes kept", stats.writes_kept),
        ("writes torn", stats.writes_torn),
    ];
    effects.into_iter().map(|(name, count)| (format!("effect: {name}"), count))
}

impl Failure {
    pub(super) fn new(seed: u64, time: Duration, panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self { seed, time, message: text.unwrap_or("a panic without a message").into() }
    }
}

impl Summary {
    fn add(&mut self, outcome: Result<Run, Failure>) {
        let run = match outcome {
            Ok(run) => run,
            Err(failure) => return self.failures.push(failure),
        };
        self.passed += 1;
        for (name, count) in run.counts {
            let (times, seeds) = self.counts.entry(name).or_default();
            *times += count;
            *seeds += u64::from(count > 0);
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, time, message } = self;
        writeln!(f, "seed {seed} fails at {:.6} s: {message}", time.as_secs_f64())?;
        write!(f, "  replay: CORELOG_SIM_LOG=debug cargo run -p corelog-tests --bin corelog-sim -- --seed {seed}")
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>10} {:>7}", "times", "seeds")?;
        self.counts.iter().try_for_each(|(name, (times, seeds))| writeln!(f, "{times:>10} {seeds:>7}  {name}"))?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "{failure}"))?;
        write!(f, "{} seeds passed, {} failed", self.passed, self.failures.len())
    }
}
