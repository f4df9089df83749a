//! What was sent, what was promised about it, and what was read. Each new fact is checked against the others at once.

use crate::{RecordCounts, Result};

pub(crate) const PARTITIONS: usize = 6;
pub(crate) const PRODUCERS: usize = 2;

/// An offset for each partition.
pub(crate) type Offsets = [u64; PARTITIONS];

/// What a producer was told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Pending,
    Acknowledged(u64),
    NotWritten,
    Unknown,
}

struct Sent {
    producer: usize,
    partition: usize,
    outcome: Outcome,
    found_at: Option<u64>,
}

/// Records are numbered in the order of sending.
#[derive(Default)]
pub(crate) struct Ledger {
    sent: Vec<Sent>,
    /// By partition and offset, the record that was first read there.
    logs: [Vec<usize>; PARTITIONS],
    /// By partition and producer, the last record in the log.
    latest: [[Option<usize>; PRODUCERS]; PARTITIONS],
    /// By partition, the last record that was acknowledged, and its offset.
    acknowledged: [Option<(usize, u64)>; PARTITIONS],
    /// How far the group and the reader have come.
    group: Offsets,
    reader: Offsets,
    counts: RecordCounts,
}

/// Mostly short, now and then several sectors long, and different for every record.
pub(crate) fn value(number: usize) -> Vec<u8> {
    format!("{number};").repeat(if number.is_multiple_of(997) { 2000 } else { 1 + number % 13 }).into_bytes()
}

impl Ledger {
    /// Returns the record's number.
    pub fn send(&mut self, producer: usize, partition: usize) -> usize {
        self.sent.push(Sent { producer, partition, outcome: Outcome::Pending, found_at: None });
        self.sent.len() - 1
    }

    pub fn settle(&mut self, number: usize, outcome: Outcome) -> Result {
        self.sent[number].outcome = outcome;
        match outcome {
            Outcome::Acknowledged(offset) => {
                self.counts.acknowledged += 1;
                let last = &mut self.acknowledged[self.sent[number].partition];
                *last = Some((number, offset)).max(*last);
            }
            Outcome::NotWritten => self.counts.not_written += 1,
            Outcome::Unknown => self.counts.unknown += 1,
            Outcome::Pending => {}
        }
        self.check(number)
    }

    /// The group may repeat records, but never skips one.
    pub fn note_group(&mut self, partition: usize, offset: u64, value: &[u8]) -> Result {
        let next = &mut self.group[partition];
        if offset > *next {
            fail!("the group skipped from offset {next} to {offset} of partition {partition}");
        }
        self.counts.redelivered += u64::from(offset < *next);
        *next = (offset + 1).max(*next);
        self.note(partition, offset, value)
    }

    pub fn note_reader(&mut self, partition: usize, offset: u64, value: &[u8]) -> Result {
        advance(&mut self.reader, partition, offset)?;
        self.note(partition, offset, value)
    }

    /// Takes a record that anyone has read.
    pub fn note(&mut self, partition: usize, offset: u64, read: &[u8]) -> Result {
        let place = || format!("offset {offset} of partition {partition}");
        let number = str::from_utf8(read).ok().and_then(|text| text.split(';').next()?.parse::<usize>().ok());
        let was_sent = |number: &usize| self.sent.get(*number).is_some_and(|sent| sent.partition == partition);
        let Some(number) = number.filter(was_sent).filter(|number| value(*number) == read) else {
            fail!("{} holds {:?}, which was never sent there", place(), String::from_utf8_lossy(read));
        };
        let (log, sent) = (&mut self.logs[partition], &mut self.sent[number]);
        let latest = &mut self.latest[partition][sent.producer];
        match (log.get(offset as usize), sent.found_at) {
            (Some(known), _) if *known == number => return Ok(()),
            (Some(known), _) => fail!("{} held record {known}, and now holds record {number}", place()),
            (None, Some(first)) => fail!("record {number} is stored twice: at offset {first}, and at {}", place()),
            _ if offset > log.len() as u64 => fail!("{} follows a gap from offset {}", place(), log.len()),
            _ if *latest > Some(number) => fail!("record {number} at {} is behind one that was sent later", place()),
            _ => log.push(number),
        }
        (*latest, sent.found_at) = (Some(number), Some(offset));
        self.counts.stored += 1;
        self.check(number)
    }

    fn check(&self, number: usize) -> Result {
        let Sent { partition, outcome, found_at, .. } = self.sent[number];
        match (outcome, found_at) {
            (Outcome::Acknowledged(offset), Some(found)) if found != offset => {
                fail!("record {number} was acknowledged at offset {offset} of partition {partition}, but is at {found}")
            }
            (Outcome::NotWritten, Some(found)) => {
                fail!("record {number} was reported as not written, but is at offset {found} of partition {partition}")
            }
            _ => Ok(()),
        }
    }

    /// The number that the next record gets.
    pub fn sent(&self) -> usize {
        self.sent.len()
    }

    pub fn is_settled(&self) -> bool {
        self.counts.acknowledged + self.counts.not_written + self.counts.unknown == self.sent.len() as u64
    }

    /// Where each partition ends at least, if each has acknowledged a record from this number on.
    pub fn acknowledged_since(&self, first: usize) -> Option<Offsets> {
        let ends = self.acknowledged.iter().map(|last| last.filter(|last| last.0 >= first).map(|last| last.1 + 1));
        ends.collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// Whether both the group and the reader have come this far.
    pub fn is_delivered(&self, ends: Offsets) -> bool {
        (0..PARTITIONS).all(|partition| self.group[partition].min(self.reader[partition]) >= ends[partition])
    }

    /// How far anyone has read.
    pub fn ends(&self) -> Offsets {
        self.logs.each_ref().map(|log| log.len() as u64)
    }

    /// The last check, once the whole topic has been read.
    pub fn close(&self) -> Result<RecordCounts> {
        for (number, Sent { partition, outcome, found_at, .. }) in self.sent.iter().enumerate() {
            if let (Outcome::Acknowledged(offset), None) = (outcome, found_at) {
                fail!("record {number} was acknowledged at offset {offset} of partition {partition}, and is lost");
            }
        }
        if self.counts.acknowledged == 0 {
            fail!("nothing was committed, so the run shows nothing");
        }
        Ok(self.counts)
    }
}

/// Moves a reader past an offset, which must be its next.
pub(crate) fn advance(next: &mut Offsets, partition: usize, offset: u64) -> Result {
    if offset != next[partition] {
        fail!("a reader got offset {offset} of partition {partition} in place of {}", next[partition]);
    }
    next[partition] += 1;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Outcome::*;
    use super::*;

    /// One producer gets these outcomes, and then a reader finds these records in the partition.
    fn verdict(outcomes: &[Outcome], log: &[usize]) -> Result<RecordCounts> {
        let mut ledger = Ledger::default();
        for outcome in outcomes {
            let number = ledger.send(0, 0);
            ledger.settle(number, *outcome)?;
        }
        (0..).zip(log).try_for_each(|(offset, number)| ledger.note_reader(0, offset, &value(*number)))?;
        ledger.close()
    }

    #[track_caller]
    fn assert_fails<T: std::fmt::Debug>(verdict: Result<T>, text: &str) {
        let failure = verdict.unwrap_err().to_string();
        assert!(failure.contains(text), "{failure}");
    }

    #[test]
    fn a_record_of_unknown_outcome_may_be_there_or_not() {
        let counts = verdict(&[Unknown, Unknown, NotWritten, Acknowledged(1)], &[1, 3]).unwrap();
        assert_eq!(counts, RecordCounts { acknowledged: 1, not_written: 1, unknown: 2, stored: 2, redelivered: 0 });
    }

    #[test]
    fn each_broken_promise_fails_the_run() {
        assert_fails(verdict(&[Acknowledged(0), Acknowledged(1)], &[0]), "is lost");
        assert_fails(verdict(&[Acknowledged(0)], &[0, 0]), "stored twice");
        assert_fails(verdict(&[Acknowledged(1)], &[0]), "but is at 0");
        assert_fails(verdict(&[Unknown, Acknowledged(0)], &[1, 0]), "sent later");
        assert_fails(verdict(&[NotWritten], &[0]), "not written");
        assert_fails(verdict(&[Acknowledged(0)], &[0, 1]), "never sent");
        assert_fails(verdict(&[Unknown], &[0]), "nothing was committed");
    }

    #[test]
    fn the_group_may_repeat_a_record_but_nobody_may_skip_one_or_see_it_change() {
        let mut ledger = Ledger::default();
        (0..3).for_each(|_| _ = ledger.send(0, 0));
        ledger.note_group(0, 0, &value(0)).unwrap();
        ledger.note_group(0, 0, &value(0)).unwrap();
        assert_fails(ledger.note_group(0, 2, &value(2)), "skipped");
        assert_fails(ledger.note_reader(0, 1, &value(1)), "in place of 0");
        assert_fails(ledger.note(0, 2, &value(2)), "gap");
        assert_fails(ledger.note(0, 0, &value(1)), "now holds");
        assert_fails(ledger.note(0, 1, b"1;2;"), "never sent");
    }
}
