//! Encoding and restoring the metadata on a helper thread, since a large one would hold the loop up for seconds.

use std::time::Duration;

use bytes::Bytes;
use corelog_consensus::Snapshot;
use corelog_metadata::Metadata;
use corelog_runtime::Io;

use super::Hosted;
use crate::context::{Job, ShardContext};

/// How often the loop checks whether a job is done.
pub(super) const POLL: Duration = Duration::from_millis(2);

/// Encodes the applied state. Its clone shares all but the remembered answers.
pub(super) fn encode<I: Io>(hosted: &Hosted, ctx: &ShardContext<I>) -> Job<Snapshot> {
    let (index, metadata) = (hosted.applied, hosted.machine.metadata.clone());
    Job::start(ctx, move || Snapshot { index, data: metadata.snapshot() })
}

/// A snapshot's bytes, and what they hold.
pub(super) type Restored = (Bytes, Result<Metadata, String>);

pub(super) fn restore<I: Io>(pieces: Vec<Bytes>, ctx: &ShardContext<I>) -> Job<Restored> {
    Job::start(ctx, move || {
        let data = Bytes::from(pieces.concat());
        let metadata = Metadata::restore(&data).map_err(|error| error.message);
        (data, metadata)
    })
}

/// Frees a state that has been replaced, once the shards have let go of their views of it.
pub(super) fn discard<I: Io>(state: impl Send + 'static, io: &I) {
    let helper = io.clone();
    io.spawn(async move {
        helper.sleep_until(helper.now() + Duration::from_secs(1)).await;
        // If there is no thread, it is freed here.
        let _ = helper.compute(move || drop(state)).await;
    });
}
