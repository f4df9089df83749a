//! What a run is told.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Parser, value_parser};

use crate::Fault;

/// Runs real Corelog nodes under load and faults, and checks that nothing acknowledged is lost
#[derive(Clone, Debug, Parser)]
#[command(name = "corelog-faults")]
#[non_exhaustive]
pub struct Options {
    /// The `corelog` binary to test
    pub binary: PathBuf,
    /// How long to inject faults. The run goes on until each kind has had a turn
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = humantime::parse_duration)]
    pub duration: Duration,
    /// Fixes the order of the faults and their victims, but not their timing
    #[arg(long, value_name = "N", default_value_t = fastrand::u64(..), hide_default_value = true)]
    pub seed: u64,
    /// The nodes, each with a replica of every partition
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..=5))]
    pub nodes: u16,
    /// Records a second, over all producers
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(20..=1_000_000))]
    pub rate: u32,
    /// Faults to leave out
    #[arg(long, value_name = "FAULT", value_delimiter = ',')]
    pub skip: Vec<Fault>,
    /// Put each node in a network namespace, and add partitions. Needs root
    #[arg(long)]
    pub netns: bool,
    /// Put node 1 on a file system of this size, and fill it now and then. Needs root
    #[arg(long, value_name = "SIZE")]
    pub small_disk: Option<ByteSize>,
}

impl Options {
    /// The defaults, with a random seed.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self { binary: binary.into(), ..Self::parse_from(["corelog-faults", "corelog"]) }
    }

    /// The most nodes that a majority can do without.
    pub(crate) fn minority(&self) -> usize {
        usize::from(self.nodes.saturating_sub(1) / 2)
    }
}
