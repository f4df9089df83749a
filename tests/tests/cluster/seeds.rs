//! The seeded simulator, for as many seeds as CI has time for.

use std::num::NonZero;

use corelog_tests::seeded::{run_seed, run_seeds};

#[test]
fn every_promise_holds_and_every_fault_is_reached() {
    let summary = run_seeds(0..120, std::thread::available_parallelism().map_or(1, NonZero::get));
    assert!(summary.failures.is_empty(), "{summary}");
    let missed: Vec<_> = summary.counts.iter().filter(|(_, (times, _))| *times == 0).collect();
    assert!(missed.is_empty(), "never reached: {missed:?}");
}

#[test]
fn a_seed_replays_exactly_and_differs_from_the_next() {
    let runs: Vec<_> = (0..8).map(run_seed).collect();
    let again = std::thread::spawn(|| (0..8).rev().map(run_seed).collect::<Vec<_>>()).join().unwrap();
    assert!(runs.iter().eq(again.iter().rev()));
    assert!(runs.windows(2).all(|pair| pair[0] != pair[1]));
}
