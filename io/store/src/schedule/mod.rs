//! When background work is due. Any layer may ask for work here, and the tasks that do it are in higher layers.

mod checkpoint;
mod reclaim;

pub(crate) use self::checkpoint::{CheckpointSchedule, LatestCheckpoint};
pub(crate) use self::reclaim::{LEAST_WASTE, ReclaimSchedule};
