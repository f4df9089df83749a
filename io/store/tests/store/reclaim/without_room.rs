//! Whatever a full disk has been through, a deletion gives room back.

use std::time::Duration;

use bytes::Bytes;
use corelog_store::{Base, Config, Entry, LogId, Snapshot};

use crate::fixture::{A, B, TestHost, entry};

const RESERVE: u64 = 2 << 20;
/// Its entries are an eleventh of each block.
const SMALL: LogId = LogId { group: 3, replica: 30 };

/// A store whose one log file has filled the disk with [`A`], [`B`] and [`SMALL`], and their last index.
fn full(prepare: impl FnOnce(&mut TestHost)) -> (TestHost, u64) {
    let config =
        Config { file_size: 64 << 20, reserve_bytes: RESERVE, erase_within: Duration::MAX, ..super::reclaiming() };
    let mut test = TestHost::with_logs(config);
    test.store.set_state(SMALL, Bytes::new());
    test.store.keep_manifest();
    prepare(&mut test);
    test.host.set_disk_capacity(test.host.disk_usage() + (24 << 20));
    let mut last = 0;
    while test.store.has_room() {
        last += 1;
        for (log, len) in [(A, 100 << 10), (B, 100 << 10), (SMALL, 20 << 10)] {
            test.store.append(log, Entry { payload: vec![0; len].into(), ..entry(log, last) });
        }
        test.commit();
    }
    (test, last)
}

#[track_caller]
fn vote(test: &mut TestHost, times: u32) {
    for term in 0..times {
        test.store.set_state(A, term.to_le_bytes().to_vec().into());
        let round = test.store.staged();
        test.serve(Duration::from_millis(500));
        assert!(test.store.durable() >= round, "vote {term} waits");
    }
}

#[track_caller]
fn assert_deleting_gives_room(test: &mut TestHost, log: LogId, last: u64) {
    test.store.remove(log);
    test.serve(Duration::from_secs(15));
    assert!(test.store.has_room() && test.store.has_room_for_commits(), "{:?}", test.file_sizes());
    test.restart().unwrap();
    assert_eq!(test.read_all(A, 1).unwrap().len() as u64, last);
}

#[test]
fn after_votes_of_many_times_the_reserve() {
    let (mut test, last) = full(|_| ());
    vote(&mut test, 2000);
    assert_deleting_gives_room(&mut test, B, last);
}

#[test]
fn after_commits_have_spent_their_share() {
    let (mut test, mut last) = full(|_| ());
    let first = last;
    while test.store.has_room_for_commits() {
        last += 1;
        test.store.append(A, Entry { records: None, payload: vec![1; 2000].into(), ..entry(A, last) });
        test.serve(Duration::from_millis(20));
    }
    assert!(last > first + 10 && test.store.stats().reserve_bytes > RESERVE / 2);
    vote(&mut test, 500);
    assert_deleting_gives_room(&mut test, B, last);
}

#[test]
fn also_of_a_small_part_of_every_file() {
    let (mut test, last) = full(|_| ());
    assert_deleting_gives_room(&mut test, SMALL, last);
}

fn set_large_snapshot(test: &mut TestHost, log: LogId) {
    test.store.set_snapshot(log, Snapshot { index: 0, data: vec![0; 2 * RESERVE as usize].into() }, Base::default());
}

#[test]
fn though_a_checkpoint_is_larger_than_the_configured_reserve() {
    let (mut test, last) = full(|test| {
        set_large_snapshot(test, A);
        test.checkpoint();
        test.wait(1000);
    });
    vote(&mut test, 100);
    assert_deleting_gives_room(&mut test, B, last);
}

#[test]
fn after_a_checkpoint_that_did_not_fit() {
    let (mut test, last) = full(|_| ());
    set_large_snapshot(&mut test, B);
    test.store.remove(SMALL);
    test.store.checkpoint();
    vote(&mut test, 60);
    assert_deleting_gives_room(&mut test, B, last);
}
