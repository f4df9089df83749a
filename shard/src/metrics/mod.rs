//! What a node counts.

/// One shard's counters.
#[derive(Default)]
pub(crate) struct Meters {}

/// Where shards leave their figures for a scrape.
pub(crate) struct Board {}

impl Board {
    pub fn new(_shards: u16) -> Self {
        Self {}
    }
}
