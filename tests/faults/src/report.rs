//! What a run that has passed went through.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::Fault;

/// What became of the records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordCounts {
    /// Each was found once, at its offset.
    pub acknowledged: u64,
    /// None was found.
    pub not_written: u64,
    /// Each was found at most once.
    pub unknown: u64,
    /// The records in the topic at the end.
    pub stored: u64,
    /// Deliveries that the consumer group got again, because they had not been committed.
    pub redelivered: u64,
}

/// The counts of a run that has passed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// How long it took.
    pub elapsed: Duration,
    /// How often each fault was injected.
    pub faults: BTreeMap<Fault, u64>,
    /// The faults that came while another was in place, or its victims were starting.
    pub overlaps: u64,
    /// The nodes that refused a damaged or rolled-back directory, and were refilled.
    pub refusals: u64,
    /// The sectors in which bytes were flipped.
    pub flipped_sectors: u64,
    /// The times that `corelog inspect` found damage.
    pub damage_found: u64,
    /// What became of the records.
    pub records: RecordCounts,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.faults.iter().try_for_each(|(fault, count)| writeln!(f, "{fault:<28}{count:>9}"))?;
        let RecordCounts { acknowledged, not_written, unknown, stored, redelivered } = self.records;
        for (what, count) in [
            ("faults that overlapped", self.overlaps),
            ("directories refused", self.refusals),
            ("sectors with flipped bytes", self.flipped_sectors),
            ("inspections finding damage", self.damage_found),
            ("records acknowledged", acknowledged),
            ("records not written", not_written),
            ("records of unknown outcome", unknown),
            ("records stored", stored),
            ("redelivered to the group", redelivered),
        ] {
            writeln!(f, "{what:<28}{count:>9}")?;
        }
        write!(f, "Nothing was lost, duplicated or reordered in {:.0?}.", self.elapsed)
    }
}
