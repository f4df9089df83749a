//! The outcome of a batch, shared by its records.

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

use crate::Result;
use crate::engine::lock;

/// Where a record is stored, on the disks of a majority of its replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ack {
    /// The partition.
    pub partition: u32,
    /// The record's offset.
    pub offset: u64,
}

/// The outcomes of this many batches share one allocation. Each record counts a reference to it, and with a count for
/// each batch that would be a cache miss when there are many partitions.
const BLOCK_OUTCOMES: usize = 32;

#[derive(Debug, Default)]
struct State {
    result: OnceLock<Result<Ack>>,
    wakers: Mutex<Vec<Waker>>,
}

/// Clones share it.
#[derive(Clone, Default)]
pub(super) struct Outcome {
    block: Arc<[State; BLOCK_OUTCOMES]>,
    index: usize,
}

impl Outcome {
    /// Returns this outcome, and becomes a new one. Only one that has been given to no batch may be asked.
    pub fn take_next(&mut self) -> Self {
        let index = self.index + 1;
        let next = if index < BLOCK_OUTCOMES { Self { block: self.block.clone(), index } } else { Self::default() };
        mem::replace(self, next)
    }

    /// Only the first result counts.
    pub fn set(&self, result: Result<Ack>) {
        if self.state().result.set(result).is_ok() {
            let wakers = mem::take(&mut *lock(&self.state().wakers));
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    fn state(&self) -> &State {
        &self.block[self.index]
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.state().result.fmt(f)
    }
}

/// Resolves when a record is stored or has failed. Dropping it does not cancel the sending.
#[derive(Debug)]
pub struct Delivery {
    outcome: Outcome,
    /// The record's place in its batch.
    position: u32,
    /// Its place among the outcome's wakers.
    slot: Option<usize>,
}

impl Delivery {
    pub(super) fn new(outcome: Outcome, position: u32) -> Self {
        Self { outcome, position, slot: None }
    }

    fn result(&self) -> Poll<Result<Ack>> {
        let own = |first: Ack| Ack { offset: first.offset.saturating_add(self.position.into()), ..first };
        self.outcome.state().result.get().map_or(Poll::Pending, |result| Poll::Ready(result.clone().map(own)))
    }
}

impl Future for Delivery {
    type Output = Result<Ack>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Ack>> {
        let this = self.get_mut();
        if this.outcome.state().result.get().is_none() {
            let mut wakers = lock(&this.outcome.state().wakers);
            match this.slot.and_then(|slot| wakers.get_mut(slot)) {
                Some(waker) => waker.clone_from(cx.waker()),
                None => {
                    this.slot = Some(wakers.len());
                    wakers.push(cx.waker().clone());
                }
            }
        }
        this.result()
    }
}
