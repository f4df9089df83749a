//! What a pass keeps.

use std::collections::BTreeMap;

use bytes::Bytes;
use corelog_partition::{Chunk, Command, History, Switch};
use corelog_protocol::batch::{BatchHeader, Compression, Record};
use corelog_protocol::{ErrorCode, Index, Offset, Term, Timestamp};

use crate::log::*;

/// Room for about a hundred keys.
const TINY: usize = 4 << 10;

/// Checks each record that was ever written: it is there unchanged, or gone for a reason. `kept_since` has the time of
/// the pass that first cleaned each offset.
fn assert_right(log: &Log, lag: i64, kept_since: &[i64], seed: u64) {
    let (clean_end, mut held) = (log.state.clean_end(), log.held());
    // For each key, the next record after the present one.
    let mut successors = BTreeMap::new();
    for (record, logged_at) in log.written[log.state.start().0 as usize..].iter().rev() {
        let next = record.key.as_ref().and_then(|key| successors.insert(key, (record.offset, *logged_at)));
        let is_expired = record.key.is_some()
            && record.value.is_none()
            && kept_since.get(record.offset.0 as usize).is_some_and(|since| since + TOMBSTONE_RETENTION <= log.now);
        let must_go = is_expired || next.is_some_and(|(offset, _)| offset < clean_end);
        let may_go = is_expired || next.is_some_and(|(_, logged_at)| logged_at + lag <= log.now);
        match held.pop_if(|last| last.offset == record.offset) {
            Some(kept) => assert!(kept == *record && !must_go, "seed {seed}: {kept:?} is left of {record:?}"),
            None => assert!(may_go, "seed {seed}: {record:?} is gone"),
        }
    }
    assert_eq!(held, [], "seed {seed}");
}

fn table<'a>(records: impl IntoIterator<Item = &'a Record>, start: Offset) -> BTreeMap<Bytes, Bytes> {
    let rows = records.into_iter().filter(|it| it.offset >= start).filter_map(|it| Some((it.key.clone()?, it)));
    BTreeMap::from_iter(rows).into_iter().filter_map(|(key, record)| Some((key, record.value.clone()?))).collect()
}

#[test]
fn any_passes_keep_what_a_map_keeps() {
    for seed in 0..120 {
        let (mut log, mut kept_since) = (Log::new(seed), Vec::new());
        let keys = log.rng.choice([3, 40, 400]).unwrap();
        let (memory, lag) = (log.rng.choice([512, TINY, AMPLE]).unwrap(), log.rng.choice([0, 0, 1_500]).unwrap());
        log.chunk_bytes = log.rng.choice([64, 1 << 10, 64 << 10]).unwrap();
        let meddle = |log: &mut Log| match log.rng.u8(..40) {
            0 => Next::Crash,
            1..4 => Next::Switch,
            4 => {
                log.append_any(5, keys);
                Next::Step
            }
            5 if seed % 4 == 0 => {
                let start = log.state.start().0 + log.rng.u64(..20);
                log.trim(Offset(start).min(log.state.end()));
                Next::Step
            }
            _ => Next::Step,
        };
        for _ in 0..8 {
            for _ in 0..log.rng.u8(..8) {
                (log.now, log.term.0) = (log.now + log.rng.i64(0..700), log.term.0 + log.rng.u32(..9) / 8);
                log.append_any(40, keys);
            }
            log.now += log.rng.i64(0..2_000);
            let is_done = |attempt| {
                let meddle = |log: &mut Log| if attempt < 3 { meddle(log) } else { Next::Step };
                let (is_complete, start) = (log.pass(memory, lag, meddle), log.state.start());
                assert_eq!(table(&log.held(), start), table(log.written.iter().map(|it| &it.0), start), "seed {seed}");
                is_complete
            };
            assert!((0..50).any(is_done), "seed {seed}: the passes get nowhere");
            kept_since.resize(log.state.clean_end().0 as usize, log.now);
            assert_right(&log, lag, &kept_since, seed);
        }
    }
}

#[test]
fn more_keys_than_fit_take_more_rounds_of_one_pass() {
    let mut log = Log::new(1);
    log.chunk_bytes = 64 << 10;
    for _ in 0..2 {
        for batch in 0..15 {
            log.append((0..100).map(|it| (Some(key((100 * batch + it) % 600)), Some("v".into()))), Compression::None);
        }
        assert!(log.pass(TINY, 0, |_| Next::Step));
        assert!((5..40).contains(&log.rewinds), "{}", log.rewinds);
        assert_eq!(log.offsets(), Vec::from_iter(log.state.end().0 - 600..log.state.end().0));
    }
}

#[test]
fn a_key_that_is_larger_than_the_memory_is_cleaned_all_the_same() {
    let mut log = Log::new(2);
    for byte in [1, 2, 1, 3, 2] {
        log.append([(Some(vec![byte; 2 * TINY].into()), Some("v".into()))], Compression::None);
    }
    assert!((0..5).any(|_| log.pass(TINY, 0, |_| Next::Step)));
    assert_eq!(log.offsets(), [2, 3, 4]);
}

#[test]
fn a_tombstone_stays_for_its_retention_from_the_pass_that_first_kept_it() {
    let mut log = Log::new(3);
    log.write("a=1 b=1 a");
    log.now += 10 * TOMBSTONE_RETENTION;
    for (wait, offsets, horizon) in [(0, &[1, 2][..], 0), (TOMBSTONE_RETENTION - 1, &[1, 2], 0), (1, &[1], 3)] {
        log.now += wait;
        log.compact();
        assert_eq!((&log.offsets()[..], log.state.history().unwrap().tombstone_horizon.0), (offsets, horizon));
    }
}

#[test]
fn tombstones_of_more_passes_than_a_history_remembers_go_late_and_never_early() {
    let mut log = Log::new(4);
    let (began, step) = (log.now, TOMBSTONE_RETENTION / 100);
    for number in 0..200 {
        log.now = began + step * i64::from(number);
        log.append([(Some(key(number)), None)], Compression::None);
        log.compact();
        let (first, unexpired) = (log.offsets()[0], u64::from(number.saturating_sub(99)));
        assert!((unexpired.saturating_sub(5)..=unexpired).contains(&first), "{first} after {number}");
        assert!(log.state.history().unwrap().tombstones.len() <= 64);
    }
}

#[test]
fn a_compressed_batch_is_copied_if_it_is_whole_and_else_compressed_again() {
    for codec in Compression::ALL.into_iter().filter(|codec| *codec != Compression::None) {
        let mut log = Log::new(5);
        log.chunk_bytes = 64 << 10;
        for keys in [0..900, 1000..1900, 1000..1001] {
            log.append(keys.map(|it| (Some(key(it)), Some("value".repeat(8).into()))), codec);
        }
        let first = log.read(Offset(0)).next().unwrap().batch;
        log.compact();
        let batches = Vec::from_iter(log.read(Offset(0)).map(|source| source.batch.unwrap()));
        assert_eq!((batches.first(), BatchHeader::parse(&batches[1]).unwrap().compression), (first.as_ref(), codec));
        assert_eq!(log.offsets(), Vec::from_iter((0..900).chain(901..1801)));
    }
}

#[test]
fn lost_records_stay_a_loss_and_compacted_ones_do_not_become_one() {
    let mut log = Log::new(6);
    ["a=1 b=1", "c=1 c=2", "a=2 b=2"].into_iter().for_each(|batch| log.write(batch));
    log.batches.get_mut(&Index(2)).unwrap().batch = None;
    for _ in 0..2 {
        log.compact();
        assert_eq!((log.offsets(), log.state.records_from(Offset(0))), (vec![4, 5], 2));
        assert_eq!([1, 2, 4].map(|it| log.state.gap_at(Offset(it))), [None, Some(Offset(2)..Offset(4)), None]);
    }
}

#[test]
fn a_history_knows_where_each_term_ends() {
    let mut log = Log::new(7);
    for term in [1, 1, 3, 4] {
        log.term = Term(term);
        log.write("a=1 a=2");
        log.compact();
    }
    let history = log.state.history().unwrap();
    assert_eq!([1, 2, 3, 4].map(|it| history.end_of_term(Term(it)).map(|it| it.0)), [Some(4), Some(4), Some(6), None]);
    assert_eq!([3, 4, 7].map(|it| history.term_at(Offset(it)).0), [1, 3, 4]);
}

#[test]
fn the_chunks_of_a_pass_that_crashed_are_waste_until_the_next() {
    let mut log = Log::new(8);
    log.write("a=1 a=2");
    log.pass(AMPLE, 0, |log| if log.state.has_waste() { Next::Crash } else { Next::Step });
    let (orphan, _) = log.state.last_chunk();
    assert_eq!((log.offsets(), log.state.has_waste()), (vec![0, 1], true));
    log.compact();
    assert_eq!((log.offsets(), log.state.has_waste(), log.state.droppable()), (vec![1], false, orphan));
}

#[test]
fn a_switch_that_does_not_fit_its_partition_changes_nothing() {
    let mut log = Log::new(9);
    log.write("a=1 a=2");
    log.compact();
    let stale = log.state.history().unwrap().clone();
    log.write("a=3");
    log.compact();
    let (before, present) = (log.state.clone(), log.state.history().unwrap().clone());
    let twice = History { chunks: present.chunks.repeat(2), ..present.clone() };
    for history in [stale, twice, History { end: Offset(4), ..present }] {
        let switch =
            Command::Switch(Box::new(Switch { start: Offset(0), history, lost: Vec::new(), leaves_waste: false }));
        assert_eq!(log.state.apply_command(switch).unwrap_err().code, ErrorCode::Conflict);
        assert_eq!(log.state, before);
    }
}

#[test]
fn a_chunk_that_is_cut_short_or_changed_is_not_taken_for_whole() {
    let mut log = Log::new(10);
    log.write("a=1 b=1");
    log.compact();
    let chunk = log.state.history().unwrap().chunks[0];
    let payload = &log.chunks[&chunk.index];
    assert_eq!(chunk.read(payload).unwrap()[0].logged_at, Timestamp(log.now));
    assert!(Chunk { end: Offset(3), ..chunk }.read(payload).is_none());
    for at in 0..payload.len() {
        let mut changed = payload.to_vec();
        changed[at] ^= 1;
        assert!(chunk.read(&payload.slice(..at)).is_none() && !Chunk::is_intact(&changed), "{at}");
    }
}
