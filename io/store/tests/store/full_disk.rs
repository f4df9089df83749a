//! The reserve, and a disk without room.

use std::time::Duration;

use corelog_runtime::{File, Io};
use corelog_store::{Config, Entry, Event};

use crate::rig::{A, B, Rig, entries, entry, tiny};

const RESERVE: u64 = 256 << 10;

fn fill_disk(rig: &Rig) {
    rig.host.set_disk_capacity(rig.host.disk_usage());
}

/// A store that has just run out of room, and its last index.
fn out_of_room() -> (Rig, u64) {
    let mut rig = Rig::with_logs(Config { reserve_bytes: RESERVE, ..tiny() });
    fill_disk(&rig);
    let mut last = 0;
    while rig.store.has_room() {
        last += 1;
        rig.fill([last]);
    }
    (rig, last)
}

/// Writes until a round has waited for five seconds, and returns the index in that round.
fn use_up_the_reserve(rig: &mut Rig, mut last: u64) -> u64 {
    while rig.store.durable() >= rig.store.staged() {
        last += 1;
        rig.store.append(A, entry(A, last));
        for _ in 0..50 {
            rig.flush();
            rig.wait(100);
        }
    }
    last
}

#[test]
fn the_reserve_is_allocated_and_follows_the_configuration() {
    let mut rig = Rig::with_logs(Config { reserve_bytes: RESERVE, ..tiny() });
    for bytes in [RESERVE, 4 * RESERVE, 0] {
        rig.config.reserve_bytes = bytes;
        rig.restart().unwrap();
        assert_eq!((rig.host.file_size("/shard/reserve").unwrap(), rig.store.stats().reserve_bytes), (bytes, bytes));
        assert!(rig.store.has_room());
    }
}

#[test]
fn votes_and_checkpoints_go_on_in_the_reserve_and_room_is_noticed() {
    let (mut rig, last) = out_of_room();
    for vote in 0..8 {
        rig.store.set_state(B, vec![vote].into());
        rig.commit();
    }
    rig.checkpoint();
    rig.wait(5000);
    assert!(!rig.store.has_room() && rig.store.stats().reserve_bytes < RESERVE);
    assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=last));

    rig.host.set_disk_capacity(1 << 30);
    let freed = rig.sim.now();
    rig.run(|store, _| store.has_room());
    assert!(rig.sim.now() - freed < Duration::from_secs(1));
    assert_eq!((rig.store.stats().reserve_bytes, rig.store.stats().times_full), (RESERVE, 1));
    assert_eq!(rig.restart().unwrap()[1].state, [7][..]);
}

#[test]
fn writes_wait_when_the_reserve_is_gone_too() {
    let (mut rig, last) = out_of_room();
    let last = use_up_the_reserve(&mut rig, last);
    assert!(rig.store.stats().reserve_bytes < 8192 && rig.store.writing_since().is_some());
    assert_eq!(rig.store.deadline(), None);
    rig.host.set_disk_capacity(1 << 30);
    let events = rig.run(|store, _| store.has_room() && store.is_idle());
    assert!(!events.iter().any(|event| matches!(event, Event::Failed(_))));
    rig.restart().unwrap();
    assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=last));
}

#[test]
fn a_checkpoint_that_does_not_fit_leaves_room_for_votes() {
    let (mut rig, _) = out_of_room();
    let snapshot = corelog_store::Snapshot { index: 0, data: vec![1; 1 << 20].into() };
    rig.store.set_snapshot(A, snapshot, Default::default());
    rig.store.checkpoint();
    for vote in 0..8 {
        rig.store.set_state(B, vec![vote].into());
        rig.commit();
        rig.wait(500);
    }
    assert!(rig.files("checkpoint").is_empty());
    rig.host.set_disk_capacity(1 << 30);
    rig.settle();
    assert_eq!(rig.files("checkpoint").len(), 1);
}

#[test]
fn a_store_opens_on_a_full_disk_and_votes_from_its_reserve() {
    let (mut rig, _) = out_of_room();
    for vote in 0..3 {
        rig.restart().unwrap();
        assert!(!rig.store.has_room());
        rig.store.set_state(B, vec![vote].into());
        rig.commit();
    }
    assert_eq!(rig.restart().unwrap()[1].state, [2][..]);
}

#[test]
fn a_store_with_a_doubtful_tail_opens_on_a_disk_that_gives_nothing_and_serves_reads() {
    let mut rig = Rig::with_logs(Config { reserve_bytes: RESERVE, ..tiny() });
    rig.fill(1..=9);
    rig.rot(A, 9);
    rig.host.set_disk_capacity(0);
    for _ in 0..2 {
        assert_eq!(rig.restart().unwrap()[0].last_index, 8);
        assert!(!rig.store.has_room());
        assert_eq!(rig.read_all(B, 1).unwrap(), entries(B, 1..=9));
    }
    rig.store.append(A, entry(A, 9));
    rig.store.checkpoint();
    rig.flush();
    rig.wait(2000);
    rig.host.set_disk_capacity(1 << 30);
    rig.settle();
    assert_eq!(rig.restart().unwrap().iter().map(|log| log.last_index).collect::<Vec<_>>(), [9, 9]);
}

#[test]
fn a_failed_write_in_the_reserve_still_stops_the_store() {
    let (mut rig, last) = out_of_room();
    rig.settle();
    rig.host.fail_writes(true);
    rig.store.append(A, entry(A, last + 1));
    assert!(matches!(rig.run(|_, events| !events.is_empty())[..], [Event::Failed(_)]));
}

#[test]
fn room_ends_while_a_backlog_larger_than_the_reserve_still_fits() {
    for idle in [true, false] {
        let backlog_bytes = 16 * RESERVE;
        let mut rig = Rig::with_logs(Config { reserve_bytes: RESERVE, backlog_bytes, ..tiny() });
        rig.host.set_disk_capacity(rig.host.disk_usage() + if idle { 14 } else { 20 } * RESERVE);
        rig.wait(300);
        assert_eq!(rig.store.has_room(), !idle);
        let mut payloads = (1..).map(|index| Entry { payload: vec![1; 64 << 10].into(), ..entry(A, index) });
        while rig.store.has_room() {
            rig.store.append(A, payloads.next().unwrap());
            rig.commit();
        }
        payloads.take(48).for_each(|entry| rig.store.append(A, entry));
        rig.commit();
        assert_eq!((rig.store.stats().reserve_bytes, rig.sim.stats().out_of_space), (RESERVE, 0));
        rig.host.set_disk_capacity(1 << 30);
        rig.run(|store, _| store.has_room());
    }
}

#[test]
fn a_disk_of_one_gibibyte_has_room_until_only_the_backlog_and_the_reserve_are_left() {
    let mut rig = Rig::with_logs(Config { backlog_bytes: 128 << 20, cache_bytes: 0, ..Config::default() });
    rig.host.set_disk_capacity(1 << 30);
    let other = rig.sim.block_on(rig.host.io().create("/shard/other".as_ref())).unwrap();
    for (held, has_room) in [(850 << 20, true), (870 << 20, false)] {
        rig.sim.block_on(other.allocate(held)).unwrap();
        rig.wait(1000);
        assert_eq!(rig.store.has_room(), has_room);
    }
}

#[test]
fn room_ends_while_the_backlogs_of_all_stores_on_the_disk_still_fit() {
    let mut rig =
        Rig::with_logs(Config { reserve_bytes: RESERVE, backlog_bytes: 4 * RESERVE, stores_on_disk: 4, ..tiny() });
    let capacity = 80 * RESERVE;
    rig.host.set_disk_capacity(capacity);
    for index in 1.. {
        rig.store.append(A, Entry { payload: vec![0; 60 << 10].into(), ..entry(A, index) });
        rig.commit();
        if !rig.store.has_room() {
            break;
        }
    }
    assert!((13 * RESERVE..=16 * RESERVE).contains(&(capacity - rig.host.disk_usage())));
}
