//! Torn writes against corruption, row by row of the decision table.

use corelog_runtime::Io;
use corelog_store::{Config, DoubtfulTail, Entry, ReadError, StoreError};

use crate::fixture::{A, B, TestHost, damage_events, entries, entry, tiny};

fn flip_entry(test: &TestHost, index: u64) {
    let (path, position) = test.position_of(A, index);
    test.host.flip_bit(path, position);
}

fn last_indexes(test: &mut TestHost) -> Vec<u64> {
    test.restart().unwrap().iter().map(|log| log.last_index).collect()
}

fn damaged(index: u64) -> Result<Vec<Entry>, ReadError> {
    let first_offset = 10 * index;
    Err(ReadError::Damaged { first_index: index, last_index: index, first_offset, end_offset: first_offset + 10 })
}

/// Writes entries 2, 3 and 4 of [`A`] as blocks in flight together, so that none marks another.
fn three_blocks_in_flight(config: Config) -> TestHost {
    let mut test = TestHost::with_logs(Config { large_block_bytes: 0, ..config });
    test.fill([1]);
    test.wait(50);
    for index in 2..=4 {
        test.store.append(A, entry(A, index));
        test.flush();
    }
    test.commit();
    test
}

/// The last index and the doubt of each log.
fn doubts(test: &mut TestHost) -> Vec<(u64, Option<DoubtfulTail>)> {
    test.restart().unwrap().iter().map(|log| (log.last_index, log.doubtful)).collect()
}

fn doubt(last_index: u64) -> Option<DoubtfulTail> {
    Some(DoubtfulTail { last_index, last_term: 1, end_offset: 10 * last_index + 10 })
}

#[test]
fn a_bad_extent_in_the_last_block_leaves_only_its_log_in_doubt() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=2);
    test.store.set_state(A, "<vote>".into());
    test.fill([3]);
    flip_entry(&test, 3);
    assert_eq!(test.restart().unwrap()[0].state, "<vote>");
    assert_eq!(doubts(&mut test), [(2, doubt(3)), (3, None)]);
    assert_eq!(damage_events(&test.settle()), []);
    assert_eq!(doubts(&mut test), [(2, None), (3, None)]);
}

#[test]
fn a_doubt_reaches_through_the_blocks_that_follow() {
    let mut test = three_blocks_in_flight(Config::default());
    flip_entry(&test, 3);
    assert_eq!(doubts(&mut test), [(2, doubt(4)), (1, None)]);
}

#[test]
fn a_doubt_is_found_again_until_the_block_that_records_it_is_durable() {
    let mut outcomes = [0, 0];
    for micros in (0..3000).step_by(20) {
        let mut test = TestHost::new(micros, Config { large_block_bytes: 0, ..Config::default() });
        [A, B].into_iter().for_each(|log| test.store.set_state(log, "<state>".into()));
        test.fill(1..=3);
        flip_entry(&test, 3);
        test.restart().unwrap();
        // A long directory, so that a tear can spare a header and no copy of it.
        test.store.set_state(A, vec![1; 20_000].into());
        test.flush();
        test.store.append(B, entry(B, 4));
        test.store.checkpoint();
        test.serve(std::time::Duration::from_micros(micros));
        let log = test.restart().unwrap().remove(0);
        let is_recorded = log.state != "<state>";
        assert_eq!((log.last_index, log.doubtful), (2, doubt(3).filter(|_| !is_recorded)), "after {micros} µs");
        outcomes[usize::from(is_recorded)] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 5), "{outcomes:?}");
}

#[test]
fn damage_before_a_later_block_is_kept_and_only_its_range_fails() {
    let mut test = TestHost::with_logs(Config::default());
    test.fill(1..=3);
    flip_entry(&test, 2);
    assert_eq!(last_indexes(&mut test), [3, 3]);
    assert_eq!(test.read(A, corelog_store::ReadFrom::Index(1), usize::MAX).unwrap(), entries(A, [1]));
    assert_eq!(test.read_all(A, 2), damaged(2));
    assert_eq!(test.read(A, corelog_store::ReadFrom::Offset(25), usize::MAX), damaged(2));
    assert_eq!(test.read_all(A, 3).unwrap(), entries(A, [3]));
    assert_eq!(test.read_all(B, 1).unwrap(), entries(B, 1..=3));
}

#[test]
fn the_idle_mark_keeps_a_damaged_last_block_from_being_cut() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=3);
    test.settle();
    flip_entry(&test, 3);
    assert_eq!(last_indexes(&mut test), [3, 3]);
    assert_eq!(test.read_all(A, 3), damaged(3));
}

#[test]
fn what_one_recovery_kept_the_next_does_not_cut() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=3);
    assert_eq!(last_indexes(&mut test), [3, 3]);
    test.settle();
    flip_entry(&test, 3);
    assert_eq!(last_indexes(&mut test), [3, 3]);
}

#[test]
fn a_block_that_landed_without_the_one_before_is_cut() {
    let mut test = three_blocks_in_flight(Config::default());
    test.erase_block_of(A, 3);
    assert_eq!(last_indexes(&mut test), [2, 1]);
}

#[test]
fn a_stale_block_never_returns_after_a_second_crash() {
    // The file sizes put the stale block in the file of the cut, and in the next.
    for file_size in [1 << 20, 10 * 4096] {
        let mut test = three_blocks_in_flight(Config { file_size, ..tiny() });
        test.erase_block_of(A, 3);
        let (path, _) = test.position_of(A, 2);
        let before_the_cut = test.host.read_file(&path).unwrap();
        assert_eq!(last_indexes(&mut test), [2, 1]);
        // As if the power had failed before the file was shortened.
        test.host.overwrite_file(&path, 0, &before_the_cut).unwrap();

        test.write(A, [Entry { term: 2, ..entry(A, 3) }]);
        assert_eq!(last_indexes(&mut test), [3, 1]);
    }
}

#[test]
fn a_durable_block_that_is_gone_fails_the_opening_and_changes_nothing() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=3);
    test.settle();
    test.erase_block_of(A, 2);
    let before = test.disk_image();
    let error = test.restart().unwrap_err();
    assert!(error.to_string().contains("block 3, after byte 24576 of file 1, was durable"), "{error}");
    assert!(test.disk_image() == before);
}

#[test]
fn a_missing_log_file_fails_the_opening() {
    for (checkpoint, missing) in [(false, 0), (false, 1), (true, 2)] {
        let mut test = TestHost::with_logs(tiny());
        test.fill(1..=18);
        if checkpoint {
            test.checkpoint();
        }
        test.settle();
        let (io, path) = (test.host.io(), test.files("log").remove(missing));
        test.sim.block_on(io.remove(&path)).unwrap();
        test.sim.block_on(io.sync_dir(path.parent().unwrap())).unwrap();
        assert!(matches!(test.restart(), Err(StoreError::Corrupt { path: named, .. }) if named == path));
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let mut test = TestHost::with_logs(tiny());
    let path = test.files("log").remove(0);
    let mut header = test.host.read_file_at(&path, 0, 4092).unwrap();
    header[8] = 2;
    header.extend(crc_fast::crc32_iscsi(&header).to_le_bytes());
    test.host.overwrite_file(&path, 0, &header.repeat(2)).unwrap();
    assert_eq!(
        test.restart().unwrap_err().to_string(),
        "/shard/0000000001.log has format version 2 but this build reads up to 1; run a newer Corelog"
    );
}
