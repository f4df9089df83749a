//! Load that runs through crashes, and a check of every acknowledged record.

use std::collections::BTreeSet;

use corelog_client::{ErrorKind, ReaderOptions};

use super::fixture::*;
use crate::lanes::{Lanes, stored};

impl CrashCluster {
    pub fn start_load(&self) -> Lanes {
        Lanes::start(self, &self.producer(TOPIC), 4, millis(20))
    }

    /// Stops the load, and finds each acknowledged record once, at its offset.
    #[track_caller]
    pub fn assert_kept(&self, load: Lanes) {
        let (acknowledged, mut read) = (BTreeSet::from_iter(load.finish(self)), BTreeSet::new());
        let mut reader = self.ok(self.client().reader(TOPIC, ReaderOptions::default().until_end(true)));
        while let Some(next) = self.run(reader.recv()).transpose() {
            match next {
                Ok(message) => _ = read.insert(stored(message)),
                // A write that is torn on every replica leaves a gap.
                Err(error) => assert_eq!(error.kind(), ErrorKind::Skipped, "{error}"),
            }
        }
        read.retain(|(.., value)| value.starts_with(b"load"));
        assert_eq!(read, acknowledged);
    }
}
