//! `corelog bench`: the command line of the load generator.

use std::fs::{self, OpenOptions};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use corelog_bench::{DiskOptions, Error, LoadOptions, Provenance, RebalanceOptions, Report, SuiteOptions, Target};
use corelog_runtime::Prefault;

use crate::connection::Connection;
use crate::failure::{Context, Failure, Result};
use crate::signals::Interrupt;
use crate::{block_on, values};

/// About what the batches in flight and the consumers' prefetch take at the default load.
const HOT_BYTES: usize = 96 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Cluster(Workload),
    /// The disk's own durable write rate and latency
    Disk(DiskOptions),
    /// Set two results of --json side by side: two runs, or two suites
    Compare {
        /// The result to compare with
        #[arg(value_name = "A.json")]
        a: PathBuf,
        /// The result to judge
        #[arg(value_name = "B.json")]
        b: PathBuf,
    },
}

#[derive(clap::Subcommand)]
pub enum Workload {
    /// How fast records are acknowledged
    Produce(Load),
    /// How fast a topic is read from its start
    Consume {
        #[command(flatten)]
        load: Load,
        /// How much to produce first, if the topic is empty
        #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::size)]
        fill: ByteSize,
    },
    /// The time from a producer to a consumer
    E2e(Load),
    /// What a join or a leave costs a consumer group under load
    Rebalance(RebalanceOptions),
    /// Every published workload against its target, on clusters that it starts itself
    Suite {
        #[command(flatten)]
        options: SuiteOptions,
        /// Also write a page with every figure and its charts
        #[arg(long, value_name = "FILE.html")]
        report: Option<PathBuf>,
        /// Also draw each throughput against the disk's limit
        #[arg(long, value_name = "FILE.svg")]
        plot: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    options: LoadOptions,
    /// Also write a page with throughput over time and latency percentiles
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Drive these Kafka-protocol brokers instead of --server. Needs a build with the feature kafka-bench
    #[arg(long, value_name = "HOST:PORT[,HOST:PORT…]", value_parser = values::servers)]
    kafka: Option<String>,
    /// Settings for librdkafka, such as a SASL login, as one KEY=VALUE a line. They replace the benchmark's own
    #[arg(long, value_name = "FILE", requires = "kafka")]
    kafka_config: Option<PathBuf>,
}

impl Command {
    pub fn run(self, connection: &Connection) -> Result {
        match self {
            Self::Disk(options) => {
                let (provenance, report) = (Provenance::local(), corelog_bench::disk(&options)?);
                let attributed = provenance.attribute(&report);
                connection.show(&attributed, &attributed)
            }
            Self::Compare { a, b } => {
                let comparison = corelog_bench::compare(&a, &b)?;
                connection.show(&comparison, &comparison)
            }
            Self::Cluster(workload) => {
                // The nodes often share this machine.
                let workers = std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2);
                // The generator's own page faults would count as the broker's latency.
                Prefault::new(HOT_BYTES).touch();
                block_on(workers, workload.run(connection))
            }
        }
    }
}

impl Workload {
    async fn run(self, connection: &Connection) -> Result {
        let interrupt = Interrupt::catch()?;
        let interrupt = interrupt.wait();
        match self {
            Self::Produce(load) => {
                load.run(connection, async |target| corelog_bench::produce(target, &load.options, interrupt).await)
                    .await
            }
            Self::Consume { load, fill } => {
                load.run(connection, async |target| {
                    corelog_bench::consume(target, &load.options, fill, interrupt).await
                })
                .await
            }
            Self::E2e(load) => {
                load.run(connection, async |target| corelog_bench::end_to_end(target, &load.options, interrupt).await)
                    .await
            }
            Self::Rebalance(options) => {
                let target = native(connection)?;
                options.check()?;
                let provenance = Provenance::of(&target).await?;
                let report = corelog_bench::rebalance(&target, &options, interrupt).await?;
                let attributed = provenance.attribute(&report);
                connection.show(&attributed, &attributed).and(verdict(report.errors, report.first_error))
            }
            Self::Suite { options, report, plot } => {
                report.iter().chain(&plot).try_for_each(|path| check_writable(path))?;
                let program = std::env::current_exe().context("cannot find this program's file")?;
                let suite = corelog_bench::suite(&program, &options, interrupt).await?;
                let saved = save(report.as_deref(), || suite.html()).and(save(plot.as_deref(), || suite.plot()));
                let (shown, failures) = (connection.show(&suite, &suite), suite.failures());
                saved?;
                if failures.is_empty() { shown } else { Err(Failure::Failed(failures.join("; "))) }
            }
        }
    }
}

fn native(connection: &Connection) -> Result<Target> {
    Ok(Target::new(&connection.server, connection.options()?, connection.timeout))
}

impl Load {
    fn target(&self, connection: &Connection) -> Result<Target> {
        let Some(brokers) = &self.kafka else { return native(connection) };
        let tls = connection.tls_files()?;
        Ok(Target::kafka(brokers, self.kafka_config.as_deref(), tls.as_ref(), connection.timeout)?)
    }

    async fn run(
        &self,
        connection: &Connection,
        work: impl AsyncFnOnce(&Target) -> std::result::Result<Report, Error>,
    ) -> Result {
        let target = self.target(connection)?;
        self.report.as_deref().map_or(Ok(()), check_writable)?;
        self.options.check()?;
        let provenance = Provenance::of(&target).await?;
        let report = work(&target).await?;
        let attributed = provenance.attribute(&report);
        let (saved, shown) =
            (save(self.report.as_deref(), || attributed.html()), connection.show(&attributed, &attributed));
        saved.and(verdict(report.errors, report.first_error)).and(shown)
    }
}

/// Finds a wrong path before the run, not after it, and changes nothing.
fn check_writable(path: &Path) -> Result {
    let existed = path.symlink_metadata().is_ok();
    let opened = OpenOptions::new().append(true).create(true).open(path);
    let checked = opened.and_then(|_| if existed { Ok(()) } else { fs::remove_file(path) });
    checked.context(format_args!("cannot write {}", path.display()))
}

fn save(path: Option<&Path>, contents: impl FnOnce() -> String) -> Result {
    path.map_or(Ok(()), |path| fs::write(path, contents()).context(format_args!("cannot write {}", path.display())))
}

fn verdict(errors: u64, first: Option<String>) -> Result {
    first.map_or(Ok(()), |first| Err(Failure::Failed(format!("the run had {errors} errors; the first: {first}"))))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Options(text) => Self::Usage(text),
            other => Self::Failed(other.to_string()),
        }
    }
}
