//! Bounded journals of recent changes, so that a reader of views need not compare two views whole.

use std::ops::Bound;

use crate::Map;

/// The items of a journal. A reader that is further behind falls back to one full scan.
pub(crate) const KEPT: usize = 1_024;

/// A field that snapshots leave out, and that equality therefore ignores.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unstored<T>(pub T);

impl<T> PartialEq for Unstored<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Items under rising numbers. All those after `floor` are there.
#[derive(Clone, Debug)]
pub(crate) struct Journal<T> {
    floor: u64,
    items: Map<u64, T>,
}

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Self::after(0)
    }
}

impl<T> Journal<T> {
    pub fn after(floor: u64) -> Self {
        Self { floor, items: Map::default() }
    }

    pub fn push(&mut self, number: u64, item: T) {
        self.items.insert_mut(number, item);
        if let Some((&oldest, _)) = self.items.first().filter(|_| self.items.size() > KEPT) {
            self.items.remove_mut(&oldest);
            self.floor = oldest;
        }
    }

    pub fn since(&self, number: u64) -> Option<impl Iterator<Item = &T>> {
        let later = || self.items.range((Bound::Excluded(number), Bound::Unbounded)).map(|(_, item)| item);
        (number >= self.floor).then(later)
    }
}
