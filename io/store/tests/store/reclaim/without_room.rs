//! Whatever a full disk has been through, a deletion gives room back.

use std::time::Duration;

use bytes::Bytes;
use corelog_store::{Base, Config, Entry, LogId, Snapshot};

use crate::rig::{A, B, Rig, entry};

const RESERVE: u64 = 2 << 20;
/// Its entries are an eleventh of each block.
const SMALL: LogId = LogId { group: 3, replica: 30 };

/// A store whose one log file has filled the disk with [`A`], [`B`] and [`SMALL`], and their last index.
fn full(prepare: impl FnOnce(&mut Rig)) -> (Rig, u64) {
    let config =
        Config { file_size: 64 << 20, reserve_bytes: RESERVE, erase_within: Duration::MAX, ..super::reclaiming() };
    let mut rig = Rig::with_logs(config);
    rig.store.set_state(SMALL, Bytes::new());
    rig.store.keep_manifest();
    prepare(&mut rig);
    rig.host.set_disk_capacity(rig.host.disk_usage() + (24 << 20));
    let mut last = 0;
    while rig.store.has_room() {
        last += 1;
        for (log, len) in [(A, 100 << 10), (B, 100 << 10), (SMALL, 20 << 10)] {
            rig.store.append(log, Entry { payload: vec![0; len].into(), ..entry(log, last) });
        }
        rig.commit();
    }
    (rig, last)
}

#[track_caller]
fn vote(rig: &mut Rig, times: u32) {
    for term in 0..times {
        rig.store.set_state(A, term.to_le_bytes().to_vec().into());
        let round = rig.store.staged();
        rig.serve(Duration::from_millis(500));
        assert!(rig.store.durable() >= round, "vote {term} waits");
    }
}

#[track_caller]
fn assert_deleting_gives_room(rig: &mut Rig, log: LogId, last: u64) {
    rig.store.remove(log);
    rig.serve(Duration::from_secs(15));
    assert!(rig.store.has_room() && rig.store.has_room_for_commits(), "{:?}", rig.file_sizes());
    rig.restart().unwrap();
    assert_eq!(rig.read_all(A, 1).unwrap().len() as u64, last);
}

#[test]
fn after_votes_of_many_times_the_reserve() {
    let (mut rig, last) = full(|_| ());
    vote(&mut rig, 2000);
    assert_deleting_gives_room(&mut rig, B, last);
}

#[test]
fn after_commits_have_spent_their_share() {
    let (mut rig, mut last) = full(|_| ());
    let first = last;
    while rig.store.has_room_for_commits() {
        last += 1;
        rig.store.append(A, Entry { records: None, payload: vec![1; 2000].into(), ..entry(A, last) });
        rig.serve(Duration::from_millis(20));
    }
    assert!(last > first + 10 && rig.store.stats().reserve_bytes > RESERVE / 2);
    vote(&mut rig, 500);
    assert_deleting_gives_room(&mut rig, B, last);
}

#[test]
fn also_of_a_small_part_of_every_file() {
    let (mut rig, last) = full(|_| ());
    assert_deleting_gives_room(&mut rig, SMALL, last);
}

fn set_large_snapshot(rig: &mut Rig, log: LogId) {
    rig.store.set_snapshot(log, Snapshot { index: 0, data: vec![0; 2 * RESERVE as usize].into() }, Base::default());
}

#[test]
fn though_a_checkpoint_is_larger_than_the_configured_reserve() {
    let (mut rig, last) = full(|rig| {
        set_large_snapshot(rig, A);
        rig.checkpoint();
        rig.wait(1000);
    });
    vote(&mut rig, 100);
    assert_deleting_gives_room(&mut rig, B, last);
}

#[test]
fn after_a_checkpoint_that_did_not_fit() {
    let (mut rig, last) = full(|_| ());
    set_large_snapshot(&mut rig, B);
    rig.store.remove(SMALL);
    rig.store.checkpoint();
    vote(&mut rig, 60);
    assert_deleting_gives_room(&mut rig, B, last);
}
