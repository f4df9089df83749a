//! The task of shard 0 that keeps the file `progress` up to date.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use corelog_protocol::messages::FORMAT_2;
use corelog_runtime::{Doorbell, Io};
use corelog_shard::shared::RunId;

use crate::data_dir::progress;
use crate::inner::NodeInner;

/// The least time between two writes of the file.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// How long a stop waits for the last write.
const LAST_SAVE_TIME: Duration = Duration::from_secs(5);

/// The task of shard 0 that writes the file. Nothing else does while the node runs.
pub(crate) struct ProgressWriter<I: Io> {
    io: I,
    shared: Arc<NodeInner<I>>,
    is_ending: Arc<AtomicBool>,
    ended: Doorbell,
}

impl<I: Io> ProgressWriter<I> {
    /// Begins a run. Call it once every store is open, and before any shard has a link.
    pub fn start(io: &I, shared: &Arc<NodeInner<I>>) -> Self {
        let run = shared.progress.begin_run(shared.membership().incarnation, shared.boot);
        let writer = Self { io: io.clone(), shared: shared.clone(), is_ending: Arc::default(), ended: Doorbell::new() };
        let (io, shared, is_ending, ended) =
            (io.clone(), shared.clone(), writer.is_ending.clone(), writer.ended.clone());
        writer.io.spawn(async move {
            keep_saved(&io, &shared, run, &is_ending).await;
            ended.ring();
        });
        writer
    }

    /// Writes the file for the last time.
    pub async fn finish(self) {
        self.is_ending.store(true, Ordering::Release);
        self.shared.progress.bell.ring();
        self.ended.wait_until(&self.io, self.io.now() + LAST_SAVE_TIME).await;
    }
}

async fn keep_saved<I: Io>(io: &I, shared: &NodeInner<I>, run: Option<RunId>, is_ending: &AtomicBool) {
    let (detector, mut due, mut has_warned) = (&shared.progress, Duration::ZERO, false);
    loop {
        detector.bell.wait().await;
        let is_last = is_ending.load(Ordering::Acquire);
        let is_wanted = shared.format() >= FORMAT_2 || detector.rollback().is_some();
        if is_wanted && (is_last || io.now() >= due) {
            let written = progress::write(&detector.take_record(), io, &shared.config.data_dir).await;
            detector.note_write(run, written.is_ok());
            if let Some(error) = written.err().filter(|_| !std::mem::replace(&mut has_warned, true)) {
                tracing::warn!("a data directory that is rolled back to this time may go unnoticed: {error}");
            }
            due = io.now() + SAVE_INTERVAL;
        }
        if is_last {
            return;
        }
    }
}
