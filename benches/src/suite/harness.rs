//! What a workload of the suite works with, and where it leaves its figures.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::cluster::{Cluster, Setup};
use super::machine::DiskLimit;
use super::report::Run;
use super::usage::Usage;
use super::{Outcome, SuiteOptions};
use crate::consume::{Consumers, fill};
use crate::figure::Figure;
use crate::load::{LONGEST_RUN, from_flags};
use crate::produce::Producers;
use crate::target::Topic;
use crate::{Error, LoadOptions, Report, Result};

const CONSUME_PASSES: usize = 5;
/// How often a workload that compares takes its sides in turn, since the disk's speed drifts.
pub(super) const ROUNDS: usize = 3;

pub(super) struct Harness {
    pub options: SuiteOptions,
    pub root: PathBuf,
    pub nodes: u32,
    /// Measured just before.
    pub disk: DiskLimit,
    pub program: PathBuf,
    figures: RefCell<Vec<Figure>>,
    runs: RefCell<Vec<Run>>,
}

/// A run, and what it cost the nodes and this process.
pub(super) struct Measured {
    pub report: Report,
    pub cpu_s_per_gb: f64,
    own_cpu_s_per_gb: f64,
}

impl Measured {
    fn new(bytes: u64, before: [f64; 2], after: [f64; 2], report: Report) -> Self {
        let [cpu_s_per_gb, own_cpu_s_per_gb] = [0, 1].map(|side| (after[side] - before[side]) / (bytes as f64 / 1e9));
        Self { report, cpu_s_per_gb, own_cpu_s_per_gb }
    }
}

/// Of the nodes and of this process.
fn cpu_seconds(cluster: &Cluster) -> Result<[f64; 2]> {
    Ok([cluster.total(|usage| usage.cpu_seconds)?, Usage::of(std::process::id())?.cpu_seconds])
}

impl Harness {
    pub fn new(program: &Path, options: &SuiteOptions, root: &Path, nodes: u32, disk: DiskLimit) -> Self {
        let (figures, runs) = Default::default();
        Self { options: options.clone(), root: root.into(), nodes, disk, program: program.into(), figures, runs }
    }

    pub fn hand_over(self, outcome: &mut Outcome) {
        (outcome.disk, outcome.figures, outcome.runs) = (Some(self.disk), self.figures.take(), self.runs.take());
    }

    /// Nodes of one shard, with these further flags.
    pub async fn cluster(&self, flags: &str) -> Result<Cluster> {
        self.cluster_with(1, flags, Setup::default()).await
    }

    pub async fn cluster_with(&self, shards: usize, flags: &str, setup: Setup) -> Result<Cluster> {
        let mut flags: Vec<_> = flags.split_whitespace().map(str::to_owned).collect();
        flags.push(format!("--shards={shards}"));
        // Every node pins its shards to the same first cores, so only a lone one may.
        if self.nodes > 1 || shards > std::thread::available_parallelism().map_or(1, Into::into) {
            flags.push("--no-pin".to_owned());
        }
        flags.extend(self.options.runtime.iter().map(|runtime| format!("--runtime={runtime}")));
        Cluster::start(&self.program, &self.root, self.nodes, &flags, setup).await
    }

    /// The most payload that the disk allows, in MiB a second. Every node writes each byte to it.
    pub fn limit(&self) -> f64 {
        self.disk.mib_per_s / f64::from(self.nodes)
    }

    /// A load of the suite's duration.
    pub fn load(&self, flags: &str) -> LoadOptions {
        let load: LoadOptions = from_flags(flags);
        let no_verify = load.no_verify || self.options.no_verify;
        LoadOptions { duration: self.options.duration(), no_verify, ..load }
    }

    pub fn note(&self, figure: Figure) {
        self.figures.borrow_mut().push(figure);
    }

    /// Keeps a run for the report. Any error in it fails the workload.
    pub fn keep(&self, label: &str, report: Report) -> Result<Report> {
        self.keep_with_errors(label, &report);
        match &report.first_error {
            Some(first) => Err(Error::Stalled(format!("{label}: errors ({}); the first: {first}", report.kinds()))),
            None => Ok(report),
        }
    }

    pub fn keep_with_errors(&self, label: &str, report: &Report) {
        self.runs.borrow_mut().push(Run { label: label.to_owned(), limit_mib_per_s: None, report: report.clone() });
    }

    /// Runs producers on a new topic, and reads their records back.
    pub async fn produce(&self, cluster: &Cluster, label: &str, flags: &str) -> Result<Measured> {
        let load = self.load(flags);
        let topic = cluster.topic(load.partitions).await?;
        let producers = Producers::connect(&cluster.target, &load, &topic).await?;
        let before = cpu_seconds(cluster)?;
        let produced = producers.run(Instant::now()).await;
        let after = cpu_seconds(cluster)?;
        let report = self.keep(label, produced.verify().await)?;
        Ok(Measured::new(report.records * load.record_size.0, before, after, report))
    }

    /// Fills a new topic, and reads it several times. The report is that of the median pass.
    pub async fn consume(&self, cluster: &Cluster, label: &str, flags: &str) -> Result<Measured> {
        let load = self.load(flags);
        let topic = cluster.topic(load.partitions).await?;
        let sent = fill(&cluster.target, &load, &topic, self.options.bytes(500_000_000)).await?;
        let consumers = Consumers::connect(&cluster.target, &load, &topic).await?;

        let (before, mut passes) = (cpu_seconds(cluster)?, Vec::new());
        for pass in 1..=CONSUME_PASSES {
            passes.push(self.keep(&format!("{label}, pass {pass}"), consumers.measure(&sent).await)?);
        }
        let bytes = passes.iter().map(|pass| pass.records).sum::<u64>() * load.record_size.0;
        passes.sort_by(|a, b| a.mib_per_s.total_cmp(&b.mib_per_s));
        Ok(Measured::new(bytes, before, cpu_seconds(cluster)?, passes.swap_remove(CONSUME_PASSES / 2)))
    }

    /// Notes a run's throughput, and what it cost on both sides.
    pub fn note_cost(&self, label: &str, measured: &Measured) {
        self.note(Figure::higher(format!("{label}: throughput"), measured.report.mib_per_s, "MiB/s"));
        self.note(Figure::lower(format!("{label}: servers' CPU"), measured.cpu_s_per_gb, "s/GB"));
        self.note(Figure::fact(format!("{label}: clients' CPU"), measured.own_cpu_s_per_gb, "s/GB"));
    }

    /// Like [`Harness::produce`], for a load that only the disk should hold back. Notes its throughput and cost.
    pub async fn saturate(&self, cluster: &Cluster, label: &str, flags: &str) -> Result<Report> {
        let Measured { report, cpu_s_per_gb, .. } = self.produce(cluster, label, flags).await?;
        self.runs.borrow_mut().last_mut().expect("the run was kept").limit_mib_per_s = Some(self.limit());
        self.note(Figure::higher(format!("{label}: throughput"), report.mib_per_s, "MiB/s"));
        self.note(Figure::lower(format!("{label}: p99"), millis(report.latency_us.p99), "ms"));
        self.note(Figure::lower(format!("{label}: servers' CPU"), cpu_s_per_gb, "s/GB"));
        Ok(report)
    }

    /// Runs `load` on `topic` for as long as `event` takes. All of that time is measured.
    pub async fn produce_during<T>(
        &self,
        cluster: &Cluster,
        label: &str,
        (load, topic): (&LoadOptions, &Topic),
        event: impl Future<Output = Result<T>>,
    ) -> Result<(Report, T)> {
        let load = LoadOptions { duration: LONGEST_RUN, warm_up: Some(self.options.duration() / 10), ..load.clone() };
        let producers = Producers::connect(&cluster.target, &load, topic).await?;
        let stop = producers.stop.clone();
        let event = async {
            tokio::time::sleep(load.warm_up()).await;
            let outcome = event.await;
            stop.store(true, Ordering::Relaxed);
            outcome
        };
        let (produced, outcome) = tokio::join!(producers.run(Instant::now()), event);
        cluster.check()?;
        let outcome = outcome?;
        Ok((self.keep(label, produced.verify().await)?, outcome))
    }
}

pub(super) fn millis(micros: u64) -> f64 {
    micros as f64 / 1000.0
}
