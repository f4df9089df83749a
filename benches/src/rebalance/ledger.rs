//! Who delivered each partition, and when.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Every delivery of a group, checked for order and timed within a window.
pub(super) struct Ledger {
    progress: Vec<PartitionProgress>,
    opened: Instant,
    pub records: u64,
    pub errors: u64,
    pub first_error: Option<String>,
}

#[derive(Clone)]
struct PartitionProgress {
    next: u64,
    member: Option<u32>,
    delivered: Instant,
    longest_gap: Duration,
    moved: Option<Instant>,
}

/// What happened within a window.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Window {
    /// The partitions that changed their member.
    pub moved: u64,
    /// From the window's start until the last of them delivered at its new member.
    pub resumed: Duration,
    /// The longest time without a delivery on any other partition.
    pub gap: Duration,
}

impl Ledger {
    pub fn new(partitions: u32, now: Instant) -> Self {
        let progress =
            PartitionProgress { next: 0, member: None, delivered: now, longest_gap: Duration::ZERO, moved: None };
        Self { progress: vec![progress; partitions as usize], opened: now, records: 0, errors: 0, first_error: None }
    }

    /// Notes that `member` was handed the record that was produced as number `sequence` of its partition.
    pub fn deliver(&mut self, member: u32, partition: u32, sequence: Option<u64>, now: Instant) {
        self.records += 1;
        let (Some(progress), Some(sequence)) = (self.progress.get_mut(partition as usize), sequence) else {
            return self.fail(format!("partition {partition} delivered a record that was not produced"));
        };
        if progress.member.replace(member) != Some(member) {
            progress.moved = Some(now);
        }
        progress.longest_gap = progress.longest_gap.max(now.saturating_duration_since(progress.delivered));
        progress.delivered = now;
        let expected = std::mem::replace(&mut progress.next, sequence.saturating_add(1));
        if sequence != expected {
            self.fail(format!("partition {partition} delivered record {sequence} where {expected} was next"));
        }
    }

    fn fail(&mut self, error: String) {
        self.errors += 1;
        self.first_error.get_or_insert(error);
    }

    /// Whether every partition last delivered at one of `members`, and their shares differ by one at most.
    pub fn is_balanced(&self, members: impl Iterator<Item = u32>) -> bool {
        let mut shares: BTreeMap<_, _> = members.map(|member| (member, 0)).collect();
        for progress in &self.progress {
            let Some(share) = progress.member.and_then(|member| shares.get_mut(&member)) else { return false };
            *share += 1;
        }
        let fewest = shares.values().min().unwrap_or(&0);
        shares.values().all(|share| share - fewest <= 1)
    }

    /// Whether every partition has delivered its first `records`.
    pub fn has_reached(&self, records: u64) -> bool {
        self.progress.iter().all(|progress| progress.next >= records)
    }

    pub fn open_window(&mut self, now: Instant) {
        self.opened = now;
        for progress in &mut self.progress {
            (progress.longest_gap, progress.moved) = (Duration::ZERO, None);
        }
    }

    pub fn close_window(&self, now: Instant) -> Window {
        let moves = || self.progress.iter().filter_map(|progress| progress.moved);
        let stayed = self.progress.iter().filter(|progress| progress.moved.is_none());
        // A partition that is still silent has a gap too.
        let gaps = stayed.map(|progress| progress.longest_gap.max(now.saturating_duration_since(progress.delivered)));
        Window {
            moved: moves().count() as u64,
            resumed: moves().max().map_or(Duration::ZERO, |last| last.saturating_duration_since(self.opened)),
            gap: gaps.max().unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_moved_partition_counts_as_resumed_and_a_silent_one_as_a_gap() {
        let start = Instant::now();
        let mut ledger = Ledger::new(2, start);
        ledger.deliver(1, 0, Some(0), start);
        ledger.deliver(1, 1, Some(0), start);
        ledger.open_window(start + 10 * MS);
        assert!(!ledger.is_balanced([1, 2].into_iter()));

        ledger.deliver(1, 0, Some(1), start + 20 * MS);
        ledger.deliver(2, 1, Some(1), start + 90 * MS);

        assert!(ledger.is_balanced([1, 2].into_iter()));
        assert_eq!(ledger.close_window(start + 95 * MS), Window { moved: 1, resumed: 80 * MS, gap: 75 * MS });
        assert_eq!(ledger.errors, 0);
    }

    #[test]
    fn a_repeated_record_and_a_skipped_one_are_errors() {
        let now = Instant::now();
        let mut ledger = Ledger::new(1, now);
        for sequence in [0, 1, 1, 2, 4] {
            ledger.deliver(1, 0, Some(sequence), now);
        }
        assert_eq!(ledger.errors, 2);
        assert_eq!(ledger.first_error.unwrap(), "partition 0 delivered record 1 where 2 was next");
    }
}
