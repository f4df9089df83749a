use std::time::{Duration, Instant};

use super::*;

const KEY: [u8; 8] = *b"k0000017";

#[derive(Clone)]
struct Stored {
    stamp: Option<Stamp>,
    key: Vec<u8>,
    value: Vec<u8>,
}

/// Partition 0 with these batches, of two records each.
fn log(sequences: &[u64]) -> Vec<Stored> {
    log_of(7, sequences)
}

fn log_of(source: u64, sequences: &[u64]) -> Vec<Stored> {
    let keys = digest(digest(0, Some(&KEY)), Some(&KEY));
    let batch = |sequence: &u64| {
        let stamp = Stamp {
            source,
            sequence: *sequence,
            due_ns: 0,
            keys,
            records: 2,
            record_size: 16,
            corpus: crate::Corpus::Random,
        };
        let stored = |(value, stamp): (&[u8], _)| Stored { stamp, key: KEY.into(), value: value.into() };
        stamp.values(0).chunks(16).zip([Some(stamp), None]).map(stored)
    };
    sequences.iter().flat_map(batch).collect()
}

/// The faults in `log`, after three batches were sent.
fn faults(log: &[Stored], failed: &[(u64, bool)]) -> String {
    faults_after(log, failed, false)
}

fn faults_after(log: &[Stored], failed: &[(u64, bool)], broken_off: bool) -> String {
    faults_under(Rules { compare_bytes: true, exclusive: true, interleaved: false }, log, failed, broken_off)
}

fn faults_under(rules: Rules, log: &[Stored], failed: &[(u64, bool)], broken_off: bool) -> String {
    let mut stats = Stats::new(Instant::now(), Duration::ZERO, Duration::from_secs(1));
    let mut checker = Checker::new(rules);
    for (Stored { stamp, key, value }, offset) in log.iter().zip(0..) {
        checker.take(Arrival { partition: 0, offset, stamp: *stamp, key: Some(key), value: Some(value) }, &mut stats);
    }
    let sent = Sent { source: 7, partition: 0, batches: 3, records_each: 2, failed: failed.iter().copied().collect() };
    checker.broken_off = broken_off;
    checker.reconcile(&[sent], &mut stats);
    stats.report(Instant::now()).kinds()
}

#[test]
fn whole_batches_that_are_missing_repeated_or_out_of_order_are_found() {
    assert_eq!(faults(&log(&[0, 1, 2]), &[]), "");
    assert_eq!(faults(&log(&[0, 2]), &[]), "2 lost");
    assert_eq!(faults(&log(&[0]), &[]), "4 lost");
    assert_eq!(faults(&log(&[]), &[]), "6 lost");
    assert_eq!(faults(&log(&[0, 1, 1, 2]), &[]), "2 repeated");
    assert_eq!(faults(&log(&[0, 2, 1]), &[]), "2 reordered");
    assert_eq!(faults(&log(&[0, 1, 2, 3]), &[]), "2 unexpected");
}

#[test]
fn a_change_within_a_batch_is_found() {
    let with = |change: fn(&mut Vec<Stored>)| {
        let mut log = log(&[0, 1, 2]);
        change(&mut log);
        faults(&log, &[])
    };
    assert_eq!(with(|log| log[3].value[15] ^= 1), "1 altered");
    assert_eq!(with(|log| log[2].key[0] ^= 1), "1 altered");
    assert_eq!(with(|log| log[1].value.truncate(8)), "1 altered");
    assert_eq!(with(|log| _ = log.remove(3)), "1 lost");
    assert_eq!(with(|log| _ = log.pop()), "1 lost");
    assert_eq!(with(|log| log.push(log[5].clone())), "1 unexpected");
}

#[test]
fn pieces_of_batches_may_alternate_only_where_the_rules_say_so() {
    let (ours, other) = (log(&[0, 1, 2]), log_of(8, &[0, 1, 2]));
    let mixed: Vec<_> = ours.into_iter().zip(other).flat_map(<[_; 2]>::from).collect();
    let without = |index: Option<usize>| {
        let mut log = mixed.clone();
        index.map(|index| log.remove(index));
        faults_under(Rules { compare_bytes: true, exclusive: true, interleaved: true }, &log, &[], false)
    };
    assert_eq!(without(None), "");
    assert_eq!(without(Some(2)), "1 lost");
    assert_eq!(without(Some(10)), "1 lost");
    assert!(faults(&mixed, &[]).contains("lost"));
}

#[test]
fn a_refused_batch_must_be_absent_and_one_in_doubt_may_be() {
    assert_eq!(faults(&log(&[0, 2]), &[(1, false)]), "");
    assert_eq!(faults(&log(&[0, 1, 2]), &[(1, false)]), "2 unexpected");
    assert_eq!(faults(&log(&[0, 2]), &[(1, true)]), "");
    assert_eq!(faults(&log(&[0, 1, 2]), &[(1, true)]), "");
}

#[test]
fn records_that_could_not_be_read_are_not_called_lost() {
    assert_eq!(faults_after(&log(&[0, 1, 2])[..3], &[], true), "3 unverified");
}
