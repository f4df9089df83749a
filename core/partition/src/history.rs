//! A partition's history: the offsets that a compaction pass has moved from their own entries into chunks.

use std::ops::Range;

use corelog_protocol::{Index, Offset, Term, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Chunk;

/// What a pass has made of all offsets below `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Records from this offset on are in their own entries.
    pub end: Offset,
    /// The last entry whose records it replaces. Every chunk comes after it.
    pub through: Index,
    /// Below this offset no key has two records. The rest was too young, and is copied as it was.
    pub clean_end: Offset,
    /// Tombstones below this offset may be gone.
    pub tombstone_horizon: Offset,
    /// In the order of their offsets and of their entries. Only lost offsets lie between two.
    pub chunks: Vec<Chunk>,
    /// Oldest first.
    pub tombstones: Vec<KeptTombstones>,
    /// The first offset of each term, oldest first.
    pub terms: Vec<(Term, Offset)>,
}

/// When the tombstones below an offset were first kept by a pass, at the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptTombstones {
    /// The offset after the last of them.
    pub end: Offset,
    /// When readers were switched to that pass's history.
    pub since: Timestamp,
}

/// Switches readers to a new history, and lets the log drop what that replaces.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    /// The partition's start when the pass began.
    pub start: Offset,
    /// The new history.
    pub history: History,
    /// The lost offsets that the pass has met. Their placeholders go with the entries.
    pub lost: Vec<Range<Offset>>,
    /// Whether chunks from before the pass may stay in the log, behind records that it has yet to rewrite.
    pub leaves_waste: bool,
}

/// What a partition knows once its log has had a chunk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Compacted {
    pub history: History,
    /// The last chunk in the log, and the partition's end at that entry.
    pub last_chunk: (Index, Offset),
    /// Whether chunks in the log hold records that are deleted, or that no history refers to.
    pub has_waste: bool,
    /// Before each chunk and after the last, the records and the bytes so far.
    #[serde(skip)]
    totals: Vec<(u64, u64)>,
}

impl History {
    /// The chunks from the one that holds `offset`, or else follows it.
    pub fn chunks_from(&self, offset: Offset) -> &[Chunk] {
        &self.chunks[self.chunks.partition_point(|chunk| chunk.end <= offset)..]
    }

    /// The term in which `offset` was written, or a later one.
    pub fn term_at(&self, offset: Offset) -> Term {
        let place = self.terms.partition_point(|(_, first)| *first <= offset).saturating_sub(1);
        self.terms.get(place).map_or(Term(0), |(term, _)| *term)
    }

    /// The first offset of a later term, if that lies in the history.
    pub fn end_of_term(&self, term: Term) -> Option<Offset> {
        self.terms.iter().find(|(later, _)| *later > term).map(|(_, first)| *first)
    }

    /// Whether its parts are in order, and fit a partition that ends at `end`.
    pub(crate) fn is_sound(&self, end: Offset) -> bool {
        self.tombstone_horizon <= self.clean_end
            && self.clean_end <= self.end
            && self.end <= end
            && self.chunks.iter().all(|it| it.start < it.end && it.end <= self.end && it.index > self.through)
            && self.chunks.is_sorted_by(|a, b| a.end <= b.start && a.index < b.index)
    }
}

impl Compacted {
    /// Forgets what lies wholly before `start`.
    pub fn clip(&mut self, start: Offset) {
        let History { chunks, tombstones, .. } = &mut self.history;
        chunks.retain(|chunk| chunk.end > start);
        chunks.shrink_to_fit();
        tombstones.retain(|kept| kept.end > start);
        let add = |sum: &mut (u64, u64), chunk: &Chunk| {
            *sum = (sum.0 + u64::from(chunk.records), sum.1 + u64::from(chunk.bytes));
            Some(*sum)
        };
        self.totals = [(0, 0)].into_iter().chain(chunks.iter().scan((0, 0), add)).collect();
    }

    /// The records and the bytes of the history from an offset on. Within a chunk they count as evenly spread.
    pub fn size_from(&self, from: Offset) -> (u64, u64) {
        let chunks = self.history.chunks_from(from);
        let Some(first) = chunks.first() else { return (0, 0) };
        let (all, through_first) = (self.totals[self.totals.len() - 1], self.totals[self.totals.len() - chunks.len()]);
        let (left, span) = (first.end.0 - from.max(first.start).0, first.end.0 - first.start.0);
        let share = |count: u32| (u128::from(count) * u128::from(left)).div_ceil(span.into()) as u64;
        (all.0 - through_first.0 + share(first.records), all.1 - through_first.1 + share(first.bytes))
    }
}
