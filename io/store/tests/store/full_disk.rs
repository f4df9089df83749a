//! The reserve, and a disk without room.

use std::time::Duration;

use corelog_runtime::{File, Io};
use corelog_store::{Config, Entry, Event};

use crate::fixture::{A, B, TestHost, entries, entry, tiny};

const RESERVE: u64 = 256 << 10;

/// A store that has just run out of room, and its last index.
fn out_of_room() -> (TestHost, u64) {
    let mut test = TestHost::with_logs(Config { reserve_bytes: RESERVE, ..tiny() });
    test.host.set_disk_capacity(test.host.disk_usage());
    let mut last = 0;
    while test.store.has_room() {
        last += 1;
        test.fill([last]);
    }
    (test, last)
}

/// Writes until a round has waited for five seconds, and returns the index in that round.
fn use_up_the_reserve(test: &mut TestHost, mut last: u64) -> u64 {
    while test.store.durable() >= test.store.staged() {
        last += 1;
        test.store.append(A, entry(A, last));
        for _ in 0..50 {
            test.flush();
            test.wait(100);
        }
    }
    last
}

#[test]
fn the_reserve_is_allocated_and_follows_the_configuration() {
    let mut test = TestHost::with_logs(Config { reserve_bytes: RESERVE, ..tiny() });
    for bytes in [RESERVE, 4 * RESERVE, 0] {
        test.config.reserve_bytes = bytes;
        test.restart().unwrap();
        assert_eq!((test.host.file_size("/shard/reserve").unwrap(), test.store.stats().reserve_bytes), (bytes, bytes));
        assert!(test.store.has_room());
    }
}

#[test]
fn votes_and_checkpoints_go_on_in_the_reserve_and_room_is_noticed() {
    let (mut test, last) = out_of_room();
    for vote in 0..8 {
        test.vote(B, vec![vote]);
    }
    test.checkpoint();
    test.wait(5000);
    assert!(!test.store.has_room() && test.store.stats().reserve_bytes < RESERVE);
    assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=last));

    test.host.set_disk_capacity(1 << 30);
    let freed = test.sim.now();
    test.run(|store, _| store.has_room());
    assert!(test.sim.now() - freed < Duration::from_secs(1));
    assert_eq!((test.store.stats().reserve_bytes, test.store.stats().times_full), (RESERVE, 1));
    assert_eq!(test.restart().unwrap()[1].state, [7][..]);
}

#[test]
fn writes_wait_when_the_reserve_is_gone_too() {
    let (mut test, last) = out_of_room();
    let last = use_up_the_reserve(&mut test, last);
    assert!(test.store.stats().reserve_bytes < 8192 && test.store.writing_since().is_some());
    assert_eq!(test.store.deadline(), None);
    test.host.set_disk_capacity(1 << 30);
    let events = test.run(|store, _| store.has_room() && store.is_idle());
    assert!(!events.iter().any(|event| matches!(event, Event::Failed(_))));
    test.restart().unwrap();
    assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=last));
}

#[test]
fn a_checkpoint_that_does_not_fit_leaves_room_for_votes() {
    let (mut test, _) = out_of_room();
    let snapshot = corelog_store::Snapshot { index: 0, data: vec![1; 1 << 20].into() };
    test.store.set_snapshot(A, snapshot, Default::default());
    test.store.checkpoint();
    for vote in 0..8 {
        test.vote(B, vec![vote]);
        test.wait(500);
    }
    assert!(test.files("checkpoint").is_empty());
    test.host.set_disk_capacity(1 << 30);
    test.settle();
    assert_eq!(test.files("checkpoint").len(), 1);
}

#[test]
fn a_store_opens_on_a_full_disk_and_votes_from_its_reserve() {
    let (mut test, _) = out_of_room();
    for vote in 0..3 {
        test.restart().unwrap();
        assert!(!test.store.has_room());
        test.vote(B, vec![vote]);
    }
    assert_eq!(test.restart().unwrap()[1].state, [2][..]);
}

#[test]
fn a_store_with_a_doubtful_tail_opens_on_a_disk_that_gives_nothing_and_serves_reads() {
    let mut test = TestHost::with_logs(Config { reserve_bytes: RESERVE, ..tiny() });
    test.fill(1..=9);
    test.rot(A, 9);
    test.host.set_disk_capacity(0);
    for _ in 0..2 {
        assert_eq!(test.restart().unwrap()[0].last_index, 8);
        assert!(!test.store.has_room());
        assert_eq!(test.read_all(B, 1).unwrap(), entries(B, 1..=9));
    }
    test.store.append(A, entry(A, 9));
    test.store.checkpoint();
    test.flush();
    test.wait(2000);
    test.host.set_disk_capacity(1 << 30);
    test.settle();
    assert_eq!(test.restart().unwrap().iter().map(|log| log.last_index).collect::<Vec<_>>(), [9, 9]);
}

#[test]
fn a_failed_write_in_the_reserve_still_stops_the_store() {
    let (mut test, last) = out_of_room();
    test.settle();
    test.host.fail_writes(true);
    test.store.append(A, entry(A, last + 1));
    assert!(matches!(test.run(|_, events| !events.is_empty())[..], [Event::Failed(_)]));
}

#[test]
fn room_ends_while_a_backlog_larger_than_the_reserve_still_fits() {
    for idle in [true, false] {
        let backlog_bytes = 16 * RESERVE;
        let mut test = TestHost::with_logs(Config { reserve_bytes: RESERVE, backlog_bytes, ..tiny() });
        test.host.set_disk_capacity(test.host.disk_usage() + if idle { 14 } else { 20 } * RESERVE);
        test.wait(300);
        assert_eq!(test.store.has_room(), !idle);
        let mut payloads = (1..).map(|index| Entry { payload: vec![1; 64 << 10].into(), ..entry(A, index) });
        while test.store.has_room() {
            test.write(A, [payloads.next().unwrap()]);
        }
        payloads.take(48).for_each(|entry| test.store.append(A, entry));
        test.commit();
        assert_eq!((test.store.stats().reserve_bytes, test.sim.stats().out_of_space), (RESERVE, 0));
        test.host.set_disk_capacity(1 << 30);
        test.run(|store, _| store.has_room());
    }
}

#[test]
fn a_disk_of_one_gibibyte_has_room_until_only_the_backlog_and_the_reserve_are_left() {
    let mut test = TestHost::with_logs(Config { backlog_bytes: 128 << 20, cache_bytes: 0, ..Config::default() });
    test.host.set_disk_capacity(1 << 30);
    let other = test.sim.block_on(test.host.io().create("/shard/other".as_ref())).unwrap();
    for (held, has_room) in [(850 << 20, true), (870 << 20, false)] {
        test.sim.block_on(other.allocate(held)).unwrap();
        test.wait(1000);
        assert_eq!(test.store.has_room(), has_room);
    }
}

#[test]
fn room_ends_while_the_backlogs_of_all_stores_on_the_disk_still_fit() {
    let mut test =
        TestHost::with_logs(Config { reserve_bytes: RESERVE, backlog_bytes: 4 * RESERVE, stores_on_disk: 4, ..tiny() });
    let capacity = 80 * RESERVE;
    test.host.set_disk_capacity(capacity);
    for index in 1.. {
        test.write(A, [Entry { payload: vec![0; 60 << 10].into(), ..entry(A, index) }]);
        if !test.store.has_room() {
            break;
        }
    }
    assert!((13 * RESERVE..=16 * RESERVE).contains(&(capacity - test.host.disk_usage())));
}
