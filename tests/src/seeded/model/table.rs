//! Every write to the compacted topic, and what its readers were shown or spared.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use corelog_client::{Ack, Error, Message, Record};

use super::records::{number_in, value_of};
use crate::millis;
use crate::seeded::plan::TablePlan;

/// The words of values count from here, so that none is taken for a record of another topic.
const FIRST_NUMBER: usize = 1 << 24;
/// Tells which write a record is, since a tombstone has no value to tell it.
const HEADER: &str = "write";

/// For each key, the last write that any client knows to be committed.
pub(crate) type Known = BTreeMap<Bytes, usize>;

struct Write {
    key: Bytes,
    value: Option<Bytes>,
    at: Duration,
    refused: bool,
    place: Option<(u32, u64)>,
}

/// When a client has missed something, and how many writes had been sent by then.
#[derive(Clone, Copy)]
struct Moment {
    at: Duration,
    writes: usize,
}

#[derive(Default)]
pub(crate) struct TableModel {
    writes: Vec<Write>,
    slots: BTreeMap<(u32, u64), usize>,
    known: Known,
    /// The offsets that a reader has passed over without a word.
    gaps: Vec<(u32, Range<u64>, Moment)>,
    /// Values that were the latest known when a lookup began, which then found none.
    misses: Vec<(usize, Moment)>,
    /// A lookup that began after the first write was known has found the second, which is older.
    stale: Option<(usize, usize)>,
    /// The offset before which a partition may be empty, for a purge or for its retention.
    deleted_before: BTreeMap<u32, u64>,
    /// The values that the healed cluster has served in the end.
    pub last_rows: Option<BTreeMap<Bytes, Bytes>>,
}

impl TableModel {
    /// The number and the record of a new write. Without a size it is a tombstone.
    pub fn writing(&mut self, key: Bytes, size: Option<usize>, at: Duration) -> (usize, Record) {
        let number = self.writes.len();
        let value = size.map(|size| value_of(FIRST_NUMBER + number, size));
        let record = value.clone().map_or_else(Record::null, Record::new).key(key.clone());
        self.writes.push(Write { key, value, at, refused: false, place: None });
        (number, record.header(HEADER, value_of(number, 0)))
    }

    /// A batch has its outcome.
    pub fn delivered(&mut self, numbers: &[usize], outcome: &Result<Ack, Error>) {
        for (&number, position) in numbers.iter().zip(0..) {
            match outcome {
                Ok(ack) => self.place(number, (ack.partition, ack.offset + position)),
                Err(error) if error.outcome_unknown() => {}
                Err(error) => {
                    let write = &mut self.writes[number];
                    assert_eq!(write.place, None, "write {number} is stored, but was reported as not written: {error}");
                    write.refused = true;
                }
            }
        }
    }

    /// A client was handed a record. Returns which write it is.
    pub fn seen(&mut self, message: &Message) -> usize {
        let number = message.headers.first().and_then(|header| number_in(header.value.as_deref()?));
        let is_it = |write: &Write| (Some(&write.key), &write.value) == (message.key.as_ref(), &message.value);
        let number = number.filter(|number| self.writes.get(*number).is_some_and(is_it));
        let number = number.unwrap_or_else(|| panic!("nobody wrote {message:?}"));
        self.place(number, (message.partition, message.offset));
        number
    }

    /// Which write has given a key this value.
    pub fn write_of(&self, key: &Bytes, value: &Bytes) -> usize {
        let is_it = |write: &Write| (&write.key, write.value.as_ref()) == (key, Some(value)) && !write.refused;
        let number = number_in(value).and_then(|number| number.checked_sub(FIRST_NUMBER));
        number.filter(|it| self.writes.get(*it).is_some_and(is_it)).unwrap_or_else(|| panic!("nobody wrote {key:?} so"))
    }

    pub fn known(&self) -> Known {
        self.known.clone()
    }

    /// The offset after the last write to a partition that any client has heard of.
    pub fn known_end(&self, partition: u32) -> u64 {
        self.slots.range((partition, 0)..=(partition, u64::MAX)).next_back().map_or(0, |((_, last), _)| last + 1)
    }

    /// A lookup that began when `known` was known has found this write to be the value of a key.
    pub fn found(&mut self, known: &Known, key: &Bytes, found: Option<usize>, now: Duration) {
        let Some(&latest) = known.get(key) else { return };
        match found {
            Some(number) if !self.may_follow(number, latest) && number != latest => self.stale = Some((latest, number)),
            None if self.writes[latest].value.is_some() => self.misses.push((latest, self.moment(now))),
            _ => {}
        }
    }

    pub fn passed_over(&mut self, partition: u32, offsets: Range<u64>, now: Duration) {
        if !offsets.is_empty() {
            self.gaps.push((partition, offsets, self.moment(now)));
        }
    }

    pub fn may_delete_before(&mut self, partition: u32, offset: u64) {
        let before = self.deleted_before.entry(partition).or_default();
        *before = offset.max(*before);
    }

    /// No old value has returned, and nothing was missed without a reason. The nodes' clocks were within `skew`.
    pub fn check(&self, plan: &TablePlan, skew: Duration) {
        if let Some((latest, found)) = self.stale {
            panic!("{} was found after {}", self.describe(found), self.describe(latest));
        }
        let is_deleted = |number: usize| {
            let (partition, offset) = self.writes[number].place.expect("it is known");
            offset < self.deleted_before.get(&partition).map_or(0, |before| *before)
                || plan.retention_size.is_some() && self.last_rows.is_none()
        };
        for &(number, moment) in self.misses.iter().filter(|(number, _)| !is_deleted(*number)) {
            let has_tombstone = self.successors(number, moment).any(|later| later.value.is_none());
            assert!(has_tombstone, "{} was not found at {:?}", self.describe(number), moment.at);
        }
        for (partition, offsets, moment) in &self.gaps {
            let missed = self.slots.range((*partition, offsets.start)..(*partition, offsets.end)).map(|(_, it)| *it);
            for number in missed.filter(|number| !is_deleted(*number)) {
                // The clocks count whole milliseconds.
                let (write, at) = (&self.writes[number], moment.at);
                let age = (at + skew + millis(1)).saturating_sub(write.at);
                let has_expired = write.value.is_none() && age >= plan.tombstone_retention;
                let may_go = age >= plan.lag && (has_expired || self.successors(number, *moment).next().is_some());
                assert!(may_go, "a reader has missed {} at {at:?}, at an age of {age:?}", self.describe(number));
            }
        }
    }

    /// The writes that may have superseded one by that moment.
    fn successors(&self, number: usize, moment: Moment) -> impl Iterator<Item = &Write> {
        (0..moment.writes).filter(move |later| self.may_follow(*later, number)).map(|later| &self.writes[later])
    }

    fn may_follow(&self, later: usize, earlier: usize) -> bool {
        let (later, earlier) = (&self.writes[later], &self.writes[earlier]);
        later.key == earlier.key && !later.refused && (later.place.is_none() || later.place > earlier.place)
    }

    fn moment(&self, at: Duration) -> Moment {
        Moment { at, writes: self.writes.len() }
    }

    fn describe(&self, number: usize) -> String {
        let Write { key, value, place, .. } = &self.writes[number];
        format!("write {number}, a {} of {key:?} at {place:?},", if value.is_some() { "value" } else { "tombstone" })
    }

    fn place(&mut self, number: usize, place: (u32, u64)) {
        let write = &mut self.writes[number];
        assert!(!write.refused, "write {number} is at {place:?}, but was reported as not written");
        assert_eq!(*write.place.get_or_insert(place), place, "write {number} is in two places");
        assert_eq!(*self.slots.entry(place).or_insert(number), number, "{place:?} of the table has held two writes");
        let latest = self.known.entry(write.key.clone()).or_insert(number);
        if self.writes[*latest].place < Some(place) {
            *latest = number;
        }
    }
}
