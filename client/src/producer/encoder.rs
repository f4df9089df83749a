//! Finishing batches. Compressing takes long, so it runs on other threads, several batches at once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::BytesMut;
use corelog_protocol::ConsensusGroupId;
use corelog_protocol::batch::{BatchBuilder, Compressor};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::buffer::{Contents, PendingBatch, Unsent};
use crate::credentials::off_the_loop;
use crate::engine::{BufferPool, Task, lock};
use crate::{Compression, Result};

/// The jobs that run at once.
const JOBS: usize = 4;
/// A job takes batches until it has this much to compress.
const JOB_BYTES: usize = 256 << 10;
/// Less is compressed in place, which is over before another thread would have woken.
const INLINE_BYTES: usize = 4 << 10;

/// Batches that are ready to be sealed, each with its partition.
pub(super) type Encoded = Vec<(ConsensusGroupId, PendingBatch, BytesMut)>;

/// A producer's compressors: one for each thread that has compressed at the same time.
pub(super) struct Compressors {
    codec: Compression,
    buffers: BufferPool,
    idle: Mutex<Vec<Compressor>>,
}

impl Compressors {
    pub fn new(codec: Compression, buffers: BufferPool) -> Self {
        Self { codec, buffers, idle: Mutex::default() }
    }

    pub fn finish(&self, batch: BatchBuilder) -> BytesMut {
        if self.codec == Compression::None {
            return batch.finish(Compression::None);
        }
        let mut compressor = lock(&self.idle).pop().unwrap_or_else(|| Compressor::new(self.codec));
        let batch = batch.finish_with(&mut compressor, |capacity| self.buffers.take(capacity));
        lock(&self.idle).push(compressor);
        batch
    }

    fn encode(&self, batches: impl IntoIterator<Item = (ConsensusGroupId, Unsent)>) -> Encoded {
        let encode = |(group, unsent): (_, Unsent)| match unsent.contents {
            Contents::Records(batch) => (group, unsent.pending, self.finish(batch)),
            Contents::Finished(batch) => (group, unsent.pending, batch),
        };
        batches.into_iter().map(encode).collect()
    }
}

/// Batches leave it in the order in which they came, whichever is compressed first.
pub(super) struct Encoder {
    compressors: Arc<Compressors>,
    waiting: VecDeque<(ConsensusGroupId, Unsent)>,
    jobs: FuturesOrdered<Task<Result<Encoded>>>,
}

impl Encoder {
    pub fn new(compressors: Arc<Compressors>) -> Self {
        Self { compressors, waiting: VecDeque::new(), jobs: FuturesOrdered::new() }
    }

    pub fn push(&mut self, group: ConsensusGroupId, batch: Unsent) {
        self.waiting.push_back((group, batch));
    }

    /// Whether a further batch would have to wait.
    pub fn is_busy(&self) -> bool {
        self.jobs.len() == JOBS
    }

    /// The batches that have become ready. It fails if the runtime is shutting down.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Result<Encoded> {
        let mut encoded = Encoded::new();
        loop {
            while !self.is_busy() && !self.waiting.is_empty() {
                let (count, bytes) = self.next_job();
                let batches = self.waiting.drain(..count);
                if bytes < INLINE_BYTES && self.jobs.is_empty() {
                    encoded.extend(self.compressors.encode(batches));
                } else {
                    let (compressors, batches) = (self.compressors.clone(), Vec::from_iter(batches));
                    self.jobs.push_back(Box::pin(off_the_loop(move || compressors.encode(batches))));
                }
            }
            let Poll::Ready(Some(job)) = self.jobs.poll_next_unpin(cx) else { return Ok(encoded) };
            encoded.extend(job?);
        }
    }

    /// How many of the waiting batches it takes, and how many bytes it has to compress.
    fn next_job(&self) -> (usize, usize) {
        if self.compressors.codec == Compression::None {
            return (self.waiting.len(), 0);
        }
        let (mut count, mut bytes) = (0, 0);
        while let Some((_, unsent)) = self.waiting.get(count).filter(|_| bytes < JOB_BYTES) {
            count += 1;
            bytes += if matches!(unsent.contents, Contents::Records(_)) { unsent.pending.bytes } else { 0 };
        }
        (count, bytes)
    }
}
