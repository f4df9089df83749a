//! Knowing which messages the application still holds.
//!
//! Each record has a count of its messages. The counts of 64 neighbours share one allocation, and dropping a message
//! takes no lock and wakes nobody: whoever is about to commit reads the counts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{array, fmt, thread};

const BLOCK_RECORDS: usize = u64::BITS as usize;

struct Block {
    holders: [AtomicU32; BLOCK_RECORDS],
    /// A bit for each record whose message was dropped in a panic. It is set before the count falls.
    failed: AtomicU64,
}

/// A message's claim on its record. It is a field with a destructor, so the message's other fields can be moved out.
#[derive(Default)]
pub(super) struct Hold(Option<(Arc<Block>, usize)>);

impl Hold {
    pub fn release(&mut self) {
        let Some((block, slot)) = self.0.take() else { return };
        // The only holder races with nobody, and a plain store is much cheaper.
        match block.holders[slot].load(Acquire) {
            1 => block.holders[slot].store(0, Release),
            _ => drop(block.holders[slot].fetch_sub(1, Release)),
        }
    }
}

impl Clone for Hold {
    fn clone(&self) -> Self {
        if let Some((block, slot)) = &self.0 {
            block.holders[*slot].fetch_add(1, Relaxed);
        }
        Self(self.0.clone())
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        let Some((block, slot)) = &self.0 else { return };
        if thread::panicking() {
            block.failed.fetch_or(1 << slot, Relaxed);
        }
        self.release();
    }
}

/// Messages are equal if their records are.
impl PartialEq for Hold {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Hold {}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.is_some().fmt(f)
    }
}

/// The block of the offsets from `base` on. Those in `next..end` may be held.
struct Span {
    block: Arc<Block>,
    base: u64,
    next: u64,
    end: u64,
}

impl Span {
    fn is_held(&self, offset: u64) -> bool {
        self.block.holders[(offset - self.base) as usize].load(Acquire) > 0
    }

    fn has_failed(&self, offset: u64) -> bool {
        self.block.failed.load(Relaxed) >> (offset - self.base) & 1 == 1
    }

    fn is_finished(&self) -> bool {
        (self.next..self.end).all(|offset| !self.is_held(offset) && !self.has_failed(offset))
    }
}

/// The holds on one partition.
#[derive(Default)]
pub(super) struct Holds {
    /// In the order of their offsets.
    spans: VecDeque<Span>,
    /// Whether the last span takes further offsets.
    open: bool,
    failed: Option<u64>,
}

impl Holds {
    /// A hold on a record that comes after all that have one.
    pub fn issue(&mut self, offset: u64) -> Hold {
        if !self.open || self.spans.back().is_none_or(|span| offset - span.base >= BLOCK_RECORDS as u64) {
            self.start_span(offset);
        }
        let span = self.spans.back_mut().expect("there is one by now");
        let slot = (offset - span.base) as usize;
        span.end = offset.saturating_add(1);
        span.block.holders[slot].store(1, Relaxed);
        Hold(Some((span.block.clone(), slot)))
    }

    /// The lowest offset that is held.
    pub fn first_held(&mut self) -> Option<u64> {
        loop {
            let span = self.spans.front_mut()?;
            while span.next < span.end {
                if span.is_held(span.next) {
                    return Some(span.next);
                }
                if span.has_failed(span.next) {
                    self.failed.get_or_insert(span.next);
                }
                span.next += 1;
            }
            if self.spans.len() == 1 {
                return None;
            }
            self.spans.pop_front();
        }
    }

    /// The lowest offset that [`Holds::first_held`] has passed and whose message was dropped in a panic.
    pub fn first_failed(&self) -> Option<u64> {
        self.failed
    }

    /// Forgets the offsets from `offset` on, which are going to be handed out again.
    pub fn truncate(&mut self, offset: u64) {
        self.spans.retain(|span| span.base < offset);
        if let Some(span) = self.spans.back_mut() {
            span.end = span.end.min(offset);
        }
        self.open = false;
        self.failed.take_if(|failed| *failed >= offset);
    }

    /// Forgets the panics so far.
    pub fn clear_failures(&mut self) {
        self.spans.iter().for_each(|span| span.block.failed.store(0, Relaxed));
        self.failed = None;
    }

    fn start_span(&mut self, base: u64) {
        // Otherwise one message that is kept for ever would keep every later span.
        if self.spans.len() == self.spans.capacity() {
            self.spans.retain(|span| !span.is_finished());
            self.spans.reserve(self.spans.len());
        }
        let block = Block { holders: array::from_fn(|_| AtomicU32::new(0)), failed: AtomicU64::new(0) };
        self.spans.push_back(Span { block: Arc::new(block), base, next: base, end: base });
        self.open = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_kept_does_not_keep_the_memory_of_later_ones() {
        let mut holds = Holds::default();
        let kept = holds.issue(0);
        (1..100_000).for_each(|offset| drop(holds.issue(offset)));
        assert!(holds.first_held() == Some(0) && holds.spans.capacity() <= 8);

        drop(kept);
        assert_eq!(holds.first_held(), None);
    }
}
