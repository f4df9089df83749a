//! What a node counts.

mod usage;

use std::sync::OnceLock;

use corelog_protocol::messages::Traffic;

pub use usage::Usage;

/// One shard's counters.
#[derive(Default)]
pub(crate) struct Meters {
    pub traffic: Traffic,
    pub elections: u64,
}

/// Where shards leave their figures for a scrape.
pub(crate) struct Board {
    pub probe: OnceLock<fn() -> Usage>,
}

impl Board {
    pub fn new(_shards: u16) -> Self {
        Self { probe: OnceLock::new() }
    }
}
