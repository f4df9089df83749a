//! A log without its entries: where it starts and ends, and the term of each index.

use corelog_protocol::{Index, Term};

use crate::entry::MAX_INDEX;
use crate::{Position, StateError};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LogShape {
    /// Just before the first entry.
    base: Position,
    /// The first entry of each term later than the base's.
    runs: Vec<Position>,
    last: Index,
    commit: Index,
}

impl LogShape {
    pub fn empty_at(base: Position) -> Self {
        Self { base, runs: Vec::new(), last: base.index, commit: base.index }
    }

    pub fn recover(base: Position, terms: &[(Index, Term)], last: Index) -> Result<Self, StateError> {
        if base.index > last || last > MAX_INDEX || (base.index == Index(0)) != (base.term == Term(0)) {
            return Err(StateError::Damaged("the log's bounds are impossible"));
        }
        let ascending = terms.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 <= pair[1].1);
        let mut log = Self { last, ..Self::empty_at(base) };
        for &(index, term) in terms.iter().filter(|(index, _)| *index > base.index) {
            if !ascending || index > last || term < base.term {
                return Err(StateError::Damaged("the log's terms are out of order"));
            }
            if term > log.last().term {
                log.runs.push(Position { index, term });
            }
        }
        if log.term_at(base.index.next()) == Some(Term(0)) {
            return Err(StateError::Damaged("the log's first entry has no term"));
        }
        Ok(log)
    }

    pub fn base(&self) -> Position {
        self.base
    }

    pub fn last(&self) -> Position {
        Position { index: self.last, term: self.runs.last().unwrap_or(&self.base).term }
    }

    pub fn commit(&self) -> Index {
        self.commit
    }

    pub fn term_at(&self, index: Index) -> Option<Term> {
        (self.base.index..=self.last).contains(&index).then(|| {
            let started = self.runs.partition_point(|run| run.index <= index);
            self.runs[..started].last().unwrap_or(&self.base).term
        })
    }

    /// Whether a leader's entry is already here. What lies before the base is committed, so every leader agrees.
    pub fn holds(&self, at: Position) -> bool {
        at.index < self.base.index || self.term_at(at.index) == Some(at.term)
    }

    /// The last position where this log could equal one that holds `other`. It skips whole terms at a time.
    pub fn best_match(&self, other: Position) -> Option<Position> {
        let later_term = self.runs.iter().find(|run| run.term > other.term);
        let index = later_term.map_or(self.last, |run| run.index.previous()).min(other.index);
        self.term_at(index).filter(|&term| term <= other.term).map(|term| Position { index, term })
    }

    pub fn push(&mut self, term: Term) {
        let before = self.last().term;
        assert!(term >= before, "terms went backwards in the log");
        self.last = self.last.next();
        if term > before {
            self.runs.push(Position { index: self.last, term });
        }
    }

    pub fn truncate(&mut self, from: Index) {
        assert!(from > self.commit, "a committed entry was truncated");
        self.runs.retain(|run| run.index < from);
        self.last = from.previous();
    }

    pub fn commit_through(&mut self, index: Index) {
        assert!(index <= self.last, "the commit index passed the log's end");
        self.commit = self.commit.max(index);
    }

    pub fn compact(&mut self, through: Index) {
        assert!(through <= self.commit, "compaction passed the commit index");
        if let Some(term) = self.term_at(through) {
            self.base = Position { index: through, term };
            self.runs.retain(|run| run.index > through);
        }
    }
}
