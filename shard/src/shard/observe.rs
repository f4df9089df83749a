//! Handing a shard's figures to those who ask.

use std::time::Duration;

use corelog_protocol::Reply;
use corelog_protocol::messages::{MeasureShard, ShardMeasures};
use corelog_runtime::Io;

use super::Shard;
use crate::call::Origin;

#[derive(Default)]
pub(super) struct Observer {}

impl<I: Io> Shard<I> {
    /// Ends a round. Returns when there is more to do.
    pub(super) fn observe(&mut self) -> Option<Duration> {
        let _ = (&self.observer, &self.ports.meters);
        None
    }

    pub(super) fn measure(&mut self, origin: Origin, _request: MeasureShard) {
        self.ports.answers.push(origin, Ok(Reply::MeasureShard(ShardMeasures::default())));
    }
}
