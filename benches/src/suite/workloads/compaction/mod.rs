//! Compacted topics: what a pass costs, and how fast a key is looked up. Each case runs at one size and at ten times it.

mod lookup;
mod passes;
mod steady;
mod table;

pub(super) use self::lookup::lookups;
pub(super) use self::passes::{beside_pass, many_keys, pass_rate};
pub(super) use self::steady::overwrites;
use crate::suite::harness::Harness;
use crate::text::number;

const PASSES: &str = "corelog_compaction_passes_total";
const VALUE_BYTES: usize = 200;
/// The cases that are about the number of keys have so many, with small values.
const MANY_KEYS: u64 = 20_000_000;
const SMALL_VALUE_BYTES: usize = 20;
/// A pass over the largest table of [`VALUE_BYTES`] then holds all its keys at once.
const AMPLE_MEMORY: &str = "--memory 2GiB";

/// A tenth of `most` keys and all of them, each with the label of its figures.
fn sizes(harness: &Harness, most: u64) -> [(u64, String); 2] {
    [most / 10, most]
        .map(|keys| harness.options.bytes(keys))
        .map(|keys| (keys, format!("{} keys", number(keys as f64))))
}
