//! Runs seeds of the whole-cluster simulator.

use std::num::NonZero;
use std::ops::Range;
use std::process::ExitCode;

use clap::Parser;
use corelog_tests::seeded::run_seeds;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs whole Corelog clusters under faults, in virtual time. Set CORELOG_SIM_LOG=debug to see a run's log.
#[derive(Parser)]
struct Arguments {
    /// Runs one seed
    #[arg(long, value_name = "N", conflicts_with = "seeds")]
    seed: Option<u32>,
    /// Runs the seeds from A up to, but without, B
    #[arg(long, value_name = "A..B", value_parser = range, default_value = "0..1000")]
    seeds: Range<u64>,
    /// How many seeds run at once [default: one for each CPU]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
}

fn range(text: &str) -> Result<Range<u64>, String> {
    let range = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.filter(|range| !range.is_empty()).ok_or_else(|| "write two rising numbers, such as 0..500".into())
}

fn main() -> ExitCode {
    let Arguments { seed, seeds, jobs } = Arguments::parse();
    let jobs = jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let summary = run_seeds(seed.map(u64::from).map_or(seeds, |seed| seed..seed + 1), jobs);
    println!("{summary}");
    if summary.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
