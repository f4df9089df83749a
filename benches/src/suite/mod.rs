//! The suite: every published workload, each on a cluster of its own, held against the disk's limit and its target.

mod cluster;
mod harness;
mod machine;
mod report;
mod secrets;
mod usage;
mod workloads;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::value_parser;

use self::harness::Harness;
use self::machine::DiskLimit;
pub(crate) use self::machine::Machine;
pub use self::report::SuiteReport;
pub(crate) use self::report::{FORMAT, Outcome};
use self::workloads::{WORKLOADS, Workload};
use crate::progress::note;
use crate::report::MIB;
use crate::{Error, Result};

/// What `--quick` divides amounts of data by, and counts of partitions.
const QUICK_BYTES: u64 = 100;
const QUICK_COUNTS: u32 = 50;
/// What a node takes before it holds any data, at most.
const NODE_BYTES: u64 = 1 << 30;

/// The family of workloads that need librdkafka.
const KAFKA: &str = "kafka";

/// Which workloads to run, and where.
#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct SuiteOptions {
    /// A directory on the disk to measure. The nodes' data goes into a temporary one inside it
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub dir: PathBuf,
    /// Run only these workloads [default: all]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = names())]
    pub only: Vec<String>,
    /// Run only the workloads for this many nodes, 1 or 3
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=3))]
    pub nodes: Option<u32>,
    /// The length of each timed run [default: 5s, or 1s with --quick]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub duration: Option<Duration>,
    /// The nodes' I/O back end, as for `corelog serve`
    #[arg(long, value_name = "NAME")]
    pub runtime: Option<String>,
    /// Use a hundredth of the data and a fiftieth of the partitions: a trial, whose figures mean little
    #[arg(long)]
    pub quick: bool,
    /// Do not read produced records back
    #[arg(long)]
    pub no_verify: bool,
}

fn names() -> PossibleValuesParser {
    let families = [
        ("speed", "Throughput, latency and failover"),
        ("scale", "Many partitions, much data, retention"),
        ("interfaces", "The client's calls, the codecs and the commands"),
        ("compaction", "Compacted topics and lookup by key"),
        ("security", "TLS and failed logins"),
        (KAFKA, "The Kafka port, in a build with the feature kafka-bench"),
    ];
    let names = families.into_iter().chain(WORKLOADS.iter().map(|workload| (workload.name, workload.about)));
    PossibleValuesParser::new(names.map(|(name, about)| PossibleValue::new(name).help(about)))
}

impl SuiteOptions {
    fn duration(&self) -> Duration {
        self.duration.unwrap_or(Duration::from_secs(if self.quick { 1 } else { 5 }))
    }

    fn bytes(&self, full: u64) -> u64 {
        if self.quick { full / QUICK_BYTES } else { full }
    }

    fn count(&self, full: u32) -> u32 {
        if self.quick { full.div_ceil(QUICK_COUNTS) } else { full }
    }

    /// Each chosen workload, with each of its sizes of cluster.
    fn plan(&self) -> Result<Vec<(&'static Workload, u32)>> {
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&self.duration()) {
            return Err(Error::Options("give a --duration between 100ms and 1h".to_owned()));
        }
        let named =
            |it: &&Workload| self.only.is_empty() || self.only.iter().any(|name| name == it.name || name == it.family);
        let all = WORKLOADS.iter().filter(named).flat_map(|it| it.nodes.iter().map(move |nodes| (it, *nodes)));
        let mut plan: Vec<_> = all.filter(|(_, nodes)| self.nodes.is_none_or(|wanted| wanted == *nodes)).collect();
        if !cfg!(feature = "kafka") && plan.iter().any(|(it, _)| it.family == KAFKA) {
            if !self.only.is_empty() {
                return Err(Error::no_kafka());
            }
            note("this build has no Kafka client, so the Kafka port's workloads are left out");
            plan.retain(|(it, _)| it.family != KAFKA);
        }
        if plan.is_empty() {
            return Err(Error::Options(
                "none of these workloads runs on that many nodes; leave out --nodes".to_owned(),
            ));
        }
        Ok(plan)
    }
}

/// Runs the workloads with nodes of `program`, the `corelog` binary. One that fails is reported, and the rest go on.
/// After `interrupt` it cleans up, and reports those that had ended.
///
/// The nodes die with the thread that polls this.
pub async fn suite(program: &Path, options: &SuiteOptions, interrupt: impl Future<Output = ()>) -> Result<SuiteReport> {
    let (plan, began) = (options.plan()?, Instant::now());
    let root = std::fs::create_dir_all(&options.dir)
        .and_then(|()| tempfile::Builder::new().prefix("corelog-suite-").tempdir_in(&options.dir))
        .map_err(Error::doing(format_args!("make a directory in {}", options.dir.display())))?;
    let mut report = SuiteReport::new(options, Machine::describe());
    let work = async {
        check_space(options, &plan, root.path(), 0.0)?;
        for (index, (workload, nodes)) in plan.iter().enumerate() {
            let mut outcome = Outcome::new(workload, *nodes);
            note(format_args!("[{}/{}] {}: {}", index + 1, plan.len(), outcome.title(), workload.about));
            let (started, measured) = (Instant::now(), DiskLimit::measure(root.path(), options).await);
            if let (0, Ok(disk)) = (index, &measured) {
                check_space(options, &plan, root.path(), disk.mib_per_s * MIB)?;
            }
            let run = async {
                let harness = Harness::new(program, options, root.path(), *nodes, measured?);
                let ended = (workload.run)(&harness).await;
                harness.hand_over(&mut outcome);
                ended
            };
            outcome.error = run.await.err().map(|error| error.to_string());
            outcome.seconds = started.elapsed().as_secs_f64();
            note(outcome.table());
            report.workloads.push(outcome);
        }
        Ok::<_, Error>(())
    };
    report.interrupted = tokio::select! {
        ended = work => ended.map(|()| false)?,
        () = interrupt => true,
    };
    report.seconds = began.elapsed().as_secs_f64();
    Ok(report)
}

/// Refuses to start what would fill a disk that takes `bytes_per_s`.
fn check_space(options: &SuiteOptions, plan: &[(&Workload, u32)], root: &Path, bytes_per_s: f64) -> Result {
    let need = |(workload, nodes): &(&Workload, u32)| {
        let written = bytes_per_s * (options.duration() * workload.durations).as_secs_f64();
        let fixed = options.bytes(workload.gigabytes * 1_000_000_000);
        (ByteSize((written as u64 + fixed) / 5 * 6 + NODE_BYTES * u64::from(*nodes)), workload.name)
    };
    let free = ByteSize(machine::free_space(root)?);
    match plan.iter().map(need).max() {
        Some((need, name)) if need > free => Err(Error::Stalled(format!(
            "{name} needs {need}, but {} has {free} free; name another --dir, or use --only, --quick or a shorter \
             --duration",
            options.dir.display()
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::from_flags;

    #[test]
    fn a_disk_that_would_fill_is_refused_with_the_workload_that_needs_most() {
        let options: SuiteOptions = from_flags("--only one-at-a-time,large-batches --nodes 1");
        let plan = options.plan().unwrap();
        let error = check_space(&options, &plan, Path::new("."), 1e15).unwrap_err().to_string();
        assert_eq!(plan.len(), 2);
        assert!(error.starts_with("large-batches needs"), "{error}");
    }

    #[test]
    fn runs_on_clusters_of_their_own_do_not_add_up() {
        let options: SuiteOptions = from_flags("--only degraded,e2e,10k-partitions,large-batches --nodes 3");
        let error = check_space(&options, &options.plan().unwrap(), Path::new("."), 1e15).unwrap_err().to_string();
        assert!(error.starts_with("large-batches needs"), "{error}");
    }
}
