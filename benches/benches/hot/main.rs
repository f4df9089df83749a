//! Micro-benchmarks of the functions that every record or batch passes through.

mod batches;
mod consensus;
mod frames;
mod partition;
mod store;

use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for group in [batches::run, batches::partitioner, frames::run, consensus::run, partition::run, store::run] {
        group(&mut criterion);
    }
    criterion.final_summary();
}
