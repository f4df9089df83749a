//! The complete spans of one partition.

use std::collections::VecDeque;
use std::ops::Range;

use corelog_protocol::Offset;

use super::Span;

/// Spans in the order of their offsets. Offsets between two have no keys.
#[derive(Default)]
pub struct KeyIndex {
    spans: VecDeque<Span>,
    memory: usize,
}

impl KeyIndex {
    /// What it holds.
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// The newest offsets before `end` that may hold a key of this hash.
    pub fn candidate(&self, hash: u64, end: Offset) -> Option<Range<Offset>> {
        let earlier = self.spans.range(..self.spans.partition_point(|span| span.offsets.start < end));
        earlier.rev().find(|span| span.may_hold(hash)).map(|span| span.offsets.start..span.offsets.end.min(end))
    }

    /// Puts `spans` in the place of whatever it knew of these offsets.
    pub fn replace(&mut self, offsets: Range<Offset>, spans: Vec<Span>) {
        if offsets.is_empty() {
            return;
        }
        let first = self.spans.partition_point(|span| span.offsets.start < offsets.start);
        let mut later = self.spans.split_off(first);
        if let Some(cut) = self.spans.back_mut().filter(|span| span.offsets.end > offsets.end) {
            // Its filter stays with the later part, which a lookup comes to first.
            let earlier = Span { offsets: cut.offsets.start..offsets.start, filter: None };
            self.memory += earlier.memory();
            later.push_front(std::mem::replace(cut, earlier));
        }
        self.spans.back_mut().into_iter().for_each(|span| span.offsets.end = span.offsets.end.min(offsets.start));
        while let Some(gone) = later.pop_front_if(|span| span.offsets.end <= offsets.end) {
            self.memory -= gone.memory();
        }
        later.front_mut().into_iter().for_each(|span| span.offsets.start = span.offsets.start.max(offsets.end));
        self.memory += spans.iter().map(Span::memory).sum::<usize>();
        self.spans.extend(spans.into_iter().chain(later));
    }

    /// Forgets the spans before the partition's start.
    pub fn clip(&mut self, start: Offset) {
        while let Some(gone) = self.spans.pop_front_if(|span| span.offsets.end <= start) {
            self.memory -= gone.memory();
        }
    }

    /// Gives up the oldest filters until it takes at most `memory`. Lookups then have to read those offsets.
    pub fn shrink_to(&mut self, memory: usize) {
        let mut offsets: Option<Range<Offset>> = None;
        while let Some(gone) = self.spans.pop_front_if(|_| self.memory + size_of::<Span>() > memory) {
            self.memory -= gone.memory();
            offsets.get_or_insert(gone.offsets.clone()).end = gone.offsets.end;
        }
        if let Some(span) = offsets.map(|offsets| Span { offsets, filter: None }) {
            self.memory += span.memory();
            self.spans.push_front(span);
        }
    }
}
