//! `corelog bench`: the command line of the load generator.

use std::num::NonZero;

use bytesize::ByteSize;
use corelog_bench::{DiskOptions, Error, LoadOptions, RebalanceOptions, Report, Target};

use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::signals::Interrupt;
use crate::{block_on, values};

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Cluster(Workload),
    /// The disk's own durable write rate and latency
    Disk(DiskOptions),
}

#[derive(clap::Subcommand)]
pub enum Workload {
    /// How fast records are acknowledged
    Produce(LoadOptions),
    /// How fast a topic is read from its start
    Consume {
        #[command(flatten)]
        load: LoadOptions,
        /// How much to produce first, if the topic is empty
        #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::size)]
        fill: ByteSize,
    },
    /// The time from a producer to a consumer
    E2e(LoadOptions),
    /// What a join or a leave costs a consumer group under load
    Rebalance(RebalanceOptions),
}

impl Command {
    pub fn run(self, connection: &Connection) -> Result {
        match self {
            Self::Disk(options) => {
                let report = corelog_bench::disk(&options)?;
                connection.show(&report, &report)
            }
            Self::Cluster(workload) => {
                // The nodes often share this machine.
                let workers = std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2);
                block_on(workers, workload.run(connection))
            }
        }
    }
}

impl Workload {
    async fn run(self, connection: &Connection) -> Result {
        let (target, interrupt) = (Target::new(&connection.server, connection.timeout), Interrupt::catch()?);
        let show = |report: Report| connection.show(&report, &report).and(verdict(report.errors, report.first_error));
        match self {
            Self::Produce(load) => show(corelog_bench::produce(&target, &load, interrupt.wait()).await?),
            Self::Consume { load, fill } => show(corelog_bench::consume(&target, &load, fill, interrupt.wait()).await?),
            Self::E2e(load) => show(corelog_bench::end_to_end(&target, &load, interrupt.wait()).await?),
            Self::Rebalance(options) => {
                let report = corelog_bench::rebalance(&target, &options, interrupt.wait()).await?;
                connection.show(&report, &report).and(verdict(report.errors, report.first_error))
            }
        }
    }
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
