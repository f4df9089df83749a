//! The check that what was sent arrived: nothing lost, repeated, reordered or altered.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::payload::{Stamp, digest};
use crate::stats::Stats;

const LOST: &str = "lost";
const REPEATED: &str = "repeated";
const REORDERED: &str = "reordered";
const ALTERED: &str = "altered";
/// A record that no producer sent, or that its producer was told is not written.
const UNEXPECTED: &str = "unexpected";
/// Acknowledged records that could not be read, and may well be there.
pub(crate) const UNVERIFIED: &str = "unverified";
/// The kinds of error that this check finds. All others were told to the client.
pub(crate) const FAULTS: [&str; 6] = [LOST, REPEATED, REORDERED, ALTERED, UNEXPECTED, UNVERIFIED];

/// What one producer sent to one partition.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sent {
    pub source: u64,
    pub partition: u32,
    pub batches: u64,
    pub records_each: u64,
    /// The sequences that failed, and whether each may be stored all the same.
    pub failed: BTreeMap<u64, bool>,
}

/// A record as it arrived.
pub(crate) struct Arrival<'a> {
    pub partition: u32,
    pub offset: u64,
    pub stamp: Option<Stamp>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// A batch that has partly arrived.
struct PartialBatch {
    stamp: Stamp,
    values: &'static [u8],
    missing: u32,
    keys: u64,
}

/// What has arrived from one producer in one partition.
#[derive(Default)]
struct Seen {
    next: u64,
    gaps: Vec<Range<u64>>,
}

/// How strict a [`Checker`] is.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub compare_bytes: bool,
    /// Whether the topic has no other writer, so that a record outside every batch is a fault.
    pub exclusive: bool,
    /// Whether a batch may be stored in pieces, with those of other producers between them, as librdkafka may send it.
    pub interleaved: bool,
}

/// Follows the records of some partitions. Its memory grows with producers and partitions, not with records.
pub(crate) struct Checker {
    rules: Rules,
    /// Whether reading stopped before the end.
    pub broken_off: bool,
    open: Vec<Option<PartialBatch>>,
    /// Batches that another has interrupted, with their partitions.
    parked: Vec<(u32, PartialBatch)>,
    seen: HashMap<(u64, u32), Seen>,
}

impl Checker {
    pub fn new(rules: Rules) -> Self {
        Self { rules, broken_off: false, open: Vec::new(), parked: Vec::new(), seen: HashMap::new() }
    }

    /// Checks a record. Returns the stamp of its batch, if it is the last of it.
    #[inline]
    pub fn take(&mut self, record: Arrival<'_>, stats: &mut Stats) -> Option<Stamp> {
        let Arrival { partition, offset, .. } = record;
        let place = |fault: &str| format!("partition {partition} has {fault} at offset {offset}");
        if self.open.len() <= partition as usize {
            self.open.resize_with(partition as usize + 1, || None);
        }
        if let Some(stamp) = record.stamp {
            let open = PartialBatch { stamp, values: stamp.values(partition), missing: stamp.records, keys: 0 };
            if let Some(cut) = self.begin(partition, open) {
                stats.fail(LOST, cut.missing.into(), place("a batch that is cut short"));
            }
            if let Some(kind) = self.seen.entry((stamp.source, partition)).or_default().note(stamp.sequence) {
                stats.fail(kind, stamp.records.into(), place(&format!("a {kind} batch")));
            }
        } else if !self.parked.is_empty() {
            self.resume(partition, record.value);
        }
        let slot = &mut self.open[partition as usize];
        let Some(open) = slot else {
            if self.rules.exclusive {
                stats.fail(UNEXPECTED, 1, place("a record that belongs to no batch"));
            }
            return None;
        };
        let expected = open.values.split_off(..open.stamp.record_size as usize);
        if self.rules.compare_bytes {
            if record.value == expected {
                stats.verified += 1;
            } else {
                stats.fail(ALTERED, 1, place("a value that was not sent"));
            }
        }
        open.keys = digest(open.keys, record.key);
        open.missing -= 1;
        let PartialBatch { stamp, keys, .. } = slot.take_if(|open| open.missing == 0)?;
        if keys != stamp.keys {
            stats.fail(ALTERED, 1, place("the end of a batch with a key that was not sent"));
        }
        Some(stamp)
    }

    /// Opens a batch, and returns one that can no longer be finished.
    fn begin(&mut self, partition: u32, open: PartialBatch) -> Option<PartialBatch> {
        let source = open.stamp.source;
        let before = self.open[partition as usize].replace(open);
        if !self.rules.interleaved {
            return before;
        }
        self.parked.extend(before.map(|before| (partition, before)));
        self.unpark(partition, |parked| parked.stamp.source == source)
    }

    /// Goes back to the interrupted batch whose next value is `value`, unless that of the open one is.
    fn resume(&mut self, partition: u32, value: Option<&[u8]>) {
        let goes_on = |open: &PartialBatch| value == open.values.get(..open.stamp.record_size as usize);
        if !self.open[partition as usize].as_ref().is_some_and(goes_on)
            && let Some(resumed) = self.unpark(partition, goes_on)
        {
            self.parked.extend(self.open[partition as usize].replace(resumed).map(|before| (partition, before)));
        }
    }

    fn unpark(&mut self, partition: u32, wanted: impl Fn(&PartialBatch) -> bool) -> Option<PartialBatch> {
        let at = self.parked.iter().position(|(of, open)| *of == partition && wanted(open))?;
        Some(self.parked.swap_remove(at).1)
    }

    /// Takes over what the checker of other partitions has seen.
    pub fn merge(&mut self, other: Self) {
        self.broken_off |= other.broken_off;
        self.seen.extend(other.seen);
        self.parked.extend(other.parked);
        self.open.extend(other.open.into_iter().filter(Option::is_some));
    }

    /// Holds what has arrived against what was sent, once everything has been read.
    pub fn reconcile(mut self, sent: &[Sent], stats: &mut Stats) {
        let not_come = if self.broken_off { UNVERIFIED } else { LOST };
        let unfinished = self.open.iter().flatten().chain(self.parked.iter().map(|(_, open)| open));
        for cut in unfinished.filter(|open| sent.iter().any(|sent| sent.source == open.stamp.source)) {
            stats.fail(not_come, cut.missing.into(), "a partition ends in a batch that is cut short");
        }
        for Sent { source, partition, batches, records_each, failed } in sent {
            let Seen { next, mut gaps } = self.seen.remove(&(*source, *partition)).unwrap_or_default();
            gaps.push(next..u64::MAX);
            let absent = |sequence: &u64| gaps.iter().any(|gap| gap.contains(sequence));
            let missing = gaps.iter().flat_map(|gap| gap.start..gap.end.min(*batches));
            let lost = missing.filter(|sequence| !failed.contains_key(sequence)).count() as u64;
            if lost > 0 {
                stats.fail(
                    not_come,
                    lost * records_each,
                    format!("acknowledged records of partition {partition} did not come"),
                );
            }
            let refused = failed.iter().filter(|(sequence, unknown)| !**unknown && !absent(sequence)).count() as u64;
            let unexpected = refused + u64::from(next > *batches);
            if unexpected > 0 {
                let message = format!("partition {partition} holds records that were refused, or never sent");
                stats.fail(UNEXPECTED, unexpected * records_each, message);
            }
        }
    }
}

impl Seen {
    /// Notes a batch, and tells what is wrong with its coming now. A gap is judged at the end: its batch may have failed.
    fn note(&mut self, sequence: u64) -> Option<&'static str> {
        if sequence >= self.next {
            self.gaps.extend((sequence > self.next).then_some(self.next..sequence));
            self.next = sequence.saturating_add(1);
            return None;
        }
        let Some(at) = self.gaps.iter().position(|gap| gap.contains(&sequence)) else { return Some(REPEATED) };
        let gap = self.gaps.swap_remove(at);
        self.gaps.extend([gap.start..sequence, sequence + 1..gap.end].into_iter().filter(|gap| !gap.is_empty()));
        Some(REORDERED)
    }
}
