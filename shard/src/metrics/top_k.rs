//! Keeping the largest of many items.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Keeps the ids with the largest ranks. Among equals, the lower id stays.
pub struct TopK<R, K> {
    kept: BinaryHeap<(Reverse<R>, K)>,
    limit: usize,
}

impl<R: Ord, K: Ord> TopK<R, K> {
    /// Keeps up to `limit` ids.
    pub fn new(limit: usize) -> Self {
        Self { kept: BinaryHeap::new(), limit }
    }

    /// Keeps `id` if its rank is among the largest so far.
    pub fn offer(&mut self, rank: R, id: K) {
        let offered = (Reverse(rank), id);
        if self.kept.len() < self.limit {
            self.kept.push(offered);
        } else if let Some(mut least) = self.kept.peek_mut().filter(|least| offered < **least) {
            *least = offered;
        }
    }

    /// The largest first.
    pub fn into_sorted(self) -> Vec<K> {
        self.kept.into_sorted_vec().into_iter().map(|(_, id)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_stay_and_ties_go_to_the_lower_id() {
        let keep = |limit| {
            let mut largest = TopK::new(limit);
            [(5, 'd'), (1, 'a'), (9, 'e'), (5, 'b'), (5, 'c')].into_iter().for_each(|(n, id)| largest.offer(n, id));
            String::from_iter(largest.into_sorted())
        };
        assert_eq!([0, 3, 9].map(keep), ["", "ebc", "ebcda"]);
    }
}
