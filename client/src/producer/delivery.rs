//! The outcome of a batch, shared by its records.

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};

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

#[derive(Debug, Default)]
pub(super) struct Outcome {
    result: OnceLock<Result<Ack>>,
    wakers: Mutex<Vec<Waker>>,
}

impl Outcome {
    /// Only the first result counts.
    pub fn set(&self, result: Result<Ack>) {
        if self.result.set(result).is_ok() {
            let wakers = std::mem::take(&mut *lock(&self.wakers));
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

/// Resolves when a record is stored or has failed. Dropping it does not cancel the sending.
#[derive(Debug)]
pub struct Delivery {
    outcome: Arc<Outcome>,
    /// The record's place in its batch.
    position: u32,
    /// Its place among the outcome's wakers.
    slot: Option<usize>,
}

impl Delivery {
    pub(super) fn new(outcome: Arc<Outcome>, position: u32) -> Self {
        Self { outcome, position, slot: None }
    }

    fn result(&self) -> Poll<Result<Ack>> {
        let own = |first: Ack| Ack { offset: first.offset.saturating_add(self.position.into()), ..first };
        self.outcome.result.get().map_or(Poll::Pending, |result| Poll::Ready(result.clone().map(own)))
    }
}

impl Future for Delivery {
    type Output = Result<Ack>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Ack>> {
        let this = self.get_mut();
        if this.outcome.result.get().is_none() {
            let mut wakers = lock(&this.outcome.wakers);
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
