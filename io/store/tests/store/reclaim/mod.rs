//! Giving space back, and getting deleted entries off the disk.

mod costs;
mod erasing;
mod keeping_up;
mod rewriting;
mod without_room;

use std::time::Duration;

use corelog_store::{Base, Config, Entry, LogId};

use crate::fixture::{A, B, TestHost, entry, snapshot, tiny};

const ERASE_WITHIN: Duration = Duration::from_secs(60);

fn reclaiming() -> Config {
    Config { reclaim_after: Duration::from_millis(20), erase_within: ERASE_WITHIN, ..tiny() }
}

/// Like [`entry`], with a payload of `len` bytes that starts and ends with that one's.
fn sized(log: LogId, index: u64, len: usize) -> Entry {
    let entry = entry(log, index);
    let payload = [&entry.payload[..], &vec![b'.'; len - 2 * entry.payload.len()], &entry.payload].concat();
    Entry { payload: payload.into(), ..entry }
}

/// A's entries, of which a block has a quarter.
fn kept(indexes: impl IntoIterator<Item = u64>) -> Vec<Entry> {
    indexes.into_iter().map(|index| sized(A, index, 3900)).collect()
}

impl TestHost {
    /// Commits blocks of 16 KiB with [`kept`] entries, and B's for the rest.
    fn mix(&mut self, indexes: impl IntoIterator<Item = u64>) {
        for index in indexes {
            self.store.append(A, sized(A, index, 3900));
            self.write(B, [sized(B, index, 11_700)]);
        }
    }

    fn mixed(config: Config) -> Self {
        let mut test = Self::with_logs(config);
        test.mix(1..=40);
        test.checkpoint();
        test
    }

    fn trim(&mut self, log: LogId, through: u64) {
        self.store.set_snapshot(log, snapshot(through), Base { index: through, term: 1 });
    }
}
