//! Which entries the other replicas have no good copy of.

use std::collections::BTreeMap;

use corelog_protocol::NodeId;
use corelog_store::Damage;

/// Replicas cut their logs into extents differently, so one flipped bit costs each replica different entries.
#[derive(Default)]
pub(super) struct MissingEntries {
    /// The last index of each run, by its node and first index. A node's runs neither overlap nor touch.
    runs: BTreeMap<(NodeId, u64), u64>,
}

impl MissingEntries {
    pub fn note(&mut self, node: NodeId, mut first: u64, mut last: u64) {
        while let Some((start, end)) = self.run_from(node, last + 1).filter(|(_, end)| end + 1 >= first) {
            self.runs.remove(&(node, start));
            (first, last) = (first.min(start), last.max(end));
        }
        self.runs.insert((node, first), last);
    }

    pub fn covers(&self, node: NodeId, first: u64, last: u64) -> bool {
        self.run_from(node, first).is_some_and(|(_, end)| end >= last)
    }

    /// Forgets the runs that overlap none of `damage`, which is in order.
    pub fn retain_overlapping(&mut self, damage: &[Damage]) {
        self.runs.retain(|&(_, first), last| {
            let next = damage.get(damage.partition_point(|range| range.last_index < first));
            next.is_some_and(|range| range.first_index <= *last)
        });
    }

    /// The last of a node's runs that starts at or before `index`.
    fn run_from(&self, node: NodeId, index: u64) -> Option<(u64, u64)> {
        self.runs.range((node, 0)..=(node, index)).next_back().map(|(&(_, first), &last)| (first, last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_lacked_only_once_one_node_has_named_every_entry_of_it() {
        let (mut missing, one, other) = (MissingEntries::default(), NodeId(1), NodeId(2));
        missing.note(one, 3, 4);
        missing.note(one, 7, 9);
        missing.note(other, 5, 6);
        assert!(missing.covers(one, 8, 9) && !missing.covers(one, 3, 9) && !missing.covers(other, 3, 4));
        missing.note(one, 5, 6);
        missing.note(one, 4, 4);
        assert!(missing.covers(one, 3, 9) && !missing.covers(one, 2, 9) && !missing.covers(one, 3, 10));
    }
}
