//! Torn writes against corruption, row by row of the decision table.

use corelog_runtime::Io;
use corelog_store::{Config, DoubtfulTail, Entry, ReadError, StoreError};

use crate::rig::{A, B, Rig, entries, entry, news, tiny};

fn flip_entry(rig: &Rig, index: u64) {
    let (path, position) = rig.place_of(A, index);
    rig.host.flip_bit(path, position);
}

fn last_indexes(rig: &mut Rig) -> Vec<u64> {
    rig.restart().unwrap().iter().map(|log| log.last_index).collect()
}

fn damaged(index: u64) -> Result<Vec<Entry>, ReadError> {
    let first_offset = 10 * index;
    Err(ReadError::Damaged { first_index: index, last_index: index, first_offset, end_offset: first_offset + 10 })
}

/// Writes entries 2, 3 and 4 of [`A`] as blocks in flight together, so that none marks another.
fn three_blocks_in_flight(config: Config) -> Rig {
    let mut rig = Rig::with_logs(Config { large_block_bytes: 0, ..config });
    rig.fill([1]);
    rig.wait(50);
    for index in 2..=4 {
        rig.store.append(A, entry(A, index));
        rig.flush();
    }
    rig.commit();
    rig
}

/// The last index and the doubt of each log.
fn doubts(rig: &mut Rig) -> Vec<(u64, Option<DoubtfulTail>)> {
    rig.restart().unwrap().iter().map(|log| (log.last_index, log.doubtful)).collect()
}

fn doubt(last_index: u64) -> Option<DoubtfulTail> {
    Some(DoubtfulTail { last_index, last_term: 1, end_offset: 10 * last_index + 10 })
}

#[test]
fn a_bad_extent_in_the_last_block_leaves_only_its_log_in_doubt() {
    let mut rig = Rig::with_logs(tiny());
    rig.fill(1..=2);
    rig.store.set_state(A, "<vote>".into());
    rig.fill([3]);
    flip_entry(&rig, 3);
    assert_eq!(rig.restart().unwrap()[0].state, "<vote>");
    assert_eq!(doubts(&mut rig), [(2, doubt(3)), (3, None)]);
    assert_eq!(news(&rig.settle()), []);
    assert_eq!(doubts(&mut rig), [(2, None), (3, None)]);
}

#[test]
fn a_doubt_reaches_through_the_blocks_that_follow() {
    let mut rig = three_blocks_in_flight(Config::default());
    flip_entry(&rig, 3);
    assert_eq!(doubts(&mut rig), [(2, doubt(4)), (1, None)]);
}

#[test]
fn a_doubt_is_found_again_until_the_block_that_records_it_is_durable() {
    let mut outcomes = [0, 0];
    for micros in (0..3000).step_by(20) {
        let mut rig = Rig::new(micros, Config { large_block_bytes: 0, ..Config::default() });
        [A, B].into_iter().for_each(|log| rig.store.set_state(log, "<state>".into()));
        rig.fill(1..=3);
        flip_entry(&rig, 3);
        rig.restart().unwrap();
        // A long directory, so that a tear can spare a header and no copy of it.
        rig.store.set_state(A, vec![1; 20_000].into());
        rig.flush();
        rig.store.append(B, entry(B, 4));
        rig.store.checkpoint();
        rig.serve(std::time::Duration::from_micros(micros));
        let log = rig.restart().unwrap().remove(0);
        let is_recorded = log.state != "<state>";
        assert_eq!((log.last_index, log.doubtful), (2, doubt(3).filter(|_| !is_recorded)), "after {micros} µs");
        outcomes[usize::from(is_recorded)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 5), "{outcomes:?}");
}

#[test]
fn damage_before_a_later_block_is_kept_and_only_its_range_fails() {
    let mut rig = Rig::with_logs(Config::default());
    rig.fill(1..=3);
    flip_entry(&rig, 2);
    assert_eq!(last_indexes(&mut rig), [3, 3]);
    assert_eq!(rig.read(A, corelog_store::ReadFrom::Index(1), usize::MAX).unwrap(), entries(A, [1]));
    assert_eq!(rig.read_all(A, 2), damaged(2));
    assert_eq!(rig.read(A, corelog_store::ReadFrom::Offset(25), usize::MAX), damaged(2));
    assert_eq!(rig.read_all(A, 3).unwrap(), entries(A, [3]));
    assert_eq!(rig.read_all(B, 1).unwrap(), entries(B, 1..=3));
}

#[test]
fn the_idle_mark_keeps_a_damaged_last_block_from_being_cut() {
    let mut rig = Rig::with_logs(tiny());
    rig.fill(1..=3);
    rig.settle();
    flip_entry(&rig, 3);
    assert_eq!(last_indexes(&mut rig), [3, 3]);
    assert_eq!(rig.read_all(A, 3), damaged(3));
}

#[test]
fn what_one_recovery_kept_the_next_does_not_cut() {
    let mut rig = Rig::with_logs(tiny());
    rig.fill(1..=3);
    assert_eq!(last_indexes(&mut rig), [3, 3]);
    rig.settle();
    flip_entry(&rig, 3);
    assert_eq!(last_indexes(&mut rig), [3, 3]);
}

#[test]
fn a_block_that_landed_without_the_one_before_is_cut() {
    let mut rig = three_blocks_in_flight(Config::default());
    rig.erase_block_of(A, 3);
    assert_eq!(last_indexes(&mut rig), [2, 1]);
}

#[test]
fn a_stale_block_never_returns_after_a_second_crash() {
    // The file sizes put the stale block in the file of the cut, and in the next.
    for file_size in [1 << 20, 10 * 4096] {
        let mut rig = three_blocks_in_flight(Config { file_size, ..tiny() });
        rig.erase_block_of(A, 3);
        let (path, _) = rig.place_of(A, 2);
        let before_the_cut = rig.host.read_file(&path).unwrap();
        assert_eq!(last_indexes(&mut rig), [2, 1]);
        // As if the power had failed before the file was shortened.
        rig.host.overwrite_file(&path, 0, &before_the_cut).unwrap();

        rig.store.append(A, Entry { term: 2, ..entry(A, 3) });
        rig.commit();
        assert_eq!(last_indexes(&mut rig), [3, 1]);
    }
}

#[test]
fn a_durable_block_that_is_gone_fails_the_opening_and_changes_nothing() {
    let mut rig = Rig::with_logs(tiny());
    rig.fill(1..=3);
    rig.settle();
    rig.erase_block_of(A, 2);
    let before = rig.disk_image();
    let error = rig.restart().unwrap_err();
    assert!(error.to_string().contains("block 3, after byte 24576 of file 1, was durable"), "{error}");
    assert!(rig.disk_image() == before);
}

#[test]
fn a_missing_log_file_fails_the_opening() {
    for (checkpoint, missing) in [(false, 0), (false, 1), (true, 2)] {
        let mut rig = Rig::with_logs(tiny());
        rig.fill(1..=18);
        if checkpoint {
            rig.checkpoint();
        }
        rig.settle();
        let (io, path) = (rig.host.io(), rig.files("log").remove(missing));
        rig.sim.block_on(io.remove(&path)).unwrap();
        rig.sim.block_on(io.sync_dir(path.parent().unwrap())).unwrap();
        assert!(matches!(rig.restart(), Err(StoreError::Corrupt { path: named, .. }) if named == path));
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let mut rig = Rig::with_logs(tiny());
    let path = rig.files("log").remove(0);
    let mut header = rig.host.read_file_at(&path, 0, 4092).unwrap();
    header[8] = 2;
    header.extend(crc_fast::crc32_iscsi(&header).to_le_bytes());
    rig.host.overwrite_file(&path, 0, &header.repeat(2)).unwrap();
    assert_eq!(
        rig.restart().unwrap_err().to_string(),
        "/shard/0000000001.log has format version 2 but this build reads up to 1; run a newer Corelog"
    );
}
