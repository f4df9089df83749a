//! Recycling and rewriting, beside crashes, readers, damage and a full disk.

use std::time::Duration;

use corelog_store::{Base, Config, Event, KIND_LOST, Read, ReadError, ReadFrom, Snapshot};

use super::{kept, reclaiming, sized};
use crate::fixture::{A, B, TestHost, entries};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_crash_at_every_point_of_a_rewrite_loses_nothing() {
    let mut met_copy = false;
    for steps in 0.. {
        let mut test = TestHost::with_logs(reclaiming());
        test.mix(1..=16);
        test.checkpoint();
        test.store.remove(B);
        test.commit();
        let stats = |test: &TestHost| (test.sim.stats().disk_writes, test.sim.stats().files_opened, test.host.files());
        let (mut seen, mut changes, end) = (stats(&test), 0, test.sim.now() + SECOND / 4);
        // Each write, opening and change of a name is a point.
        while changes < steps && test.sim.now() < end {
            test.serve(Duration::from_micros(100));
            changes += u64::from(std::mem::replace(&mut seen, stats(&test)) != seen);
        }
        met_copy |= !test.files("rewritten").is_empty();
        assert_eq!(test.restart().unwrap().len(), 1);
        assert_eq!(test.read_all(A, 1).unwrap(), kept(1..=16));
        test.serve(SECOND);
        assert_eq!(test.read_all(A, 1).unwrap(), kept(1..=16));
        assert!(test.inspect().is_sound() && test.host.disk_usage() < 400 << 10);
        if changes < steps {
            return assert!(met_copy && steps > 20);
        }
    }
}

#[test]
fn readers_during_a_rewrite_get_what_was_written() {
    let mut test = TestHost::mixed(Config { index_cache_bytes: 0, reads_in_flight: 4, ..reclaiming() });
    test.sim.set_disk_latency(Duration::from_micros(50)..=Duration::from_millis(20));
    test.store.remove(B);
    let mut reads = 0;
    while test.store.stats().rewritten_bytes < 30 * 3900 || test.store.stats().removed_files < 8 {
        assert!(reads < 2000, "{:?}", test.store.stats());
        let first = 1 + reads % 35;
        let Read::Pending(id) = test.store.read(A, ReadFrom::Index(first), first + 5, usize::MAX) else {
            unreachable!()
        };
        let mut result = None;
        while result.is_none() {
            result = test.serve(Duration::from_millis(1)).pop().map(|event| match event {
                Event::Read { id: answered, result } if answered == id => result,
                other => panic!("{other:?}"),
            });
        }
        assert_eq!(result.unwrap().unwrap(), kept(first..=first + 5));
        reads += 1;
    }
}

#[test]
fn a_rewrite_puts_the_entries_of_a_log_side_by_side() {
    let mut test = TestHost::with_logs(reclaiming());
    test.fill(1..=140);
    test.serve(SECOND);
    assert!(test.store.stats().rewritten_bytes > 0 && test.files("log").len() <= 5);
    let copy = test.inspect().files.into_iter().find(|file| file.name.ends_with(".rewritten")).unwrap();
    assert!((200 * 40..=copy.bytes).contains(&copy.live_bytes.unwrap()));
    let reads = test.store.stats().disk_reads;
    assert_eq!(test.read(A, ReadFrom::Index(1), 50 * 100).unwrap()[..90], entries(A, 1..=90));
    assert!(test.store.stats().disk_reads - reads <= 4);
}

#[test]
fn stale_contents_of_a_recycled_file_never_return() {
    for blocks in 1..12 {
        let mut test = TestHost::mixed(reclaiming());
        test.store.remove(A);
        test.store.remove(B);
        test.serve(SECOND);
        assert_eq!(test.files("spare").len(), 2);
        test.store.set_state(A, "again".into());
        test.write(A, entries(A, 1..=blocks));
        test.serve(SECOND);
        assert!(blocks < 6 || test.store.stats().recycled_files > 0);
        test.host.cut_power();
        assert_eq!(test.inspect().findings, []);
        assert_eq!(
            test.restart().unwrap().iter().map(|log| (log.id, log.last_index)).collect::<Vec<_>>(),
            [(A, blocks)]
        );
        assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=blocks));
    }
}

#[test]
fn a_damaged_extent_moves_as_damage_and_only_the_right_entry_repairs_it() {
    let mut test = TestHost::mixed(reclaiming());
    let (path, position) = test.find(&kept([6])[0].payload).remove(0);
    test.host.flip_bit(&path, position + 100);
    test.store.remove(B);
    test.serve(SECOND);
    assert!(!test.host.files().contains(&path));
    assert_eq!(test.damage(A), [(6, 6)]);
    assert_eq!(test.store.repair(A, vec![sized(A, 6, 3899)]), 0);

    test.restart().unwrap();
    assert!(matches!(test.read_all(A, 1), Err(ReadError::Damaged { first_index: 6, last_index: 6, .. })));
    assert_eq!(test.store.repair(A, kept([6])), 1);
    test.settle();
    assert_eq!(test.read_all(A, 1).unwrap(), kept(1..=40));
}

#[test]
fn an_extent_that_the_disk_refuses_stays_until_it_is_repaired() {
    let mut test = TestHost::mixed(reclaiming());
    let (path, position) = test.find(&kept([7])[0].payload).remove(0);
    test.host.fail_reads(&path, position);
    test.store.remove(B);
    test.serve(SECOND);
    assert_eq!(
        (test.damage(A), test.host.file_size(&path).unwrap()),
        (vec![(7, 7)], (position + 3900).next_multiple_of(4096))
    );
    let writes = test.sim.stats().disk_writes;
    test.serve(10 * SECOND);
    assert_eq!(test.sim.stats().disk_writes, writes);

    assert_eq!(test.store.repair(A, kept([7])), 1);
    test.serve(SECOND);
    assert!(!test.host.files().contains(&path));
    assert_eq!(test.read_all(A, 1).unwrap(), kept(1..=40));
}

#[test]
fn patches_and_placeholders_survive_a_rewrite() {
    let mut test = TestHost::mixed(reclaiming());
    for index in [3, 9] {
        test.rot(A, index);
        assert!(test.read(A, ReadFrom::Index(index), 0).is_err());
    }
    test.store.repair(A, kept([3]));
    test.store.accept_loss(A, 9, 9);
    test.mix(41..=50);
    let (before, (patched, _)) = (test.read_all(A, 1).unwrap(), test.find(&kept([3])[0].payload).remove(0));
    assert_eq!((&before[2], before[8].kind), (&kept([3])[0], KIND_LOST));
    test.store.remove(B);
    test.serve(super::ERASE_WITHIN);
    assert!(!test.host.files().contains(&patched));
    test.restart().unwrap();
    assert_eq!(test.read_all(A, 1).unwrap(), before);
}

/// Fills a disk that has `room` beside the reserve, and returns the last index.
fn fill_up(test: &mut TestHost, room: u64) -> u64 {
    test.host.set_disk_capacity(test.host.disk_usage() + room);
    (1..).find(|index| (test.mix([*index]), !test.store.has_room()).1).unwrap()
}

#[test]
fn a_full_disk_takes_writes_again_after_a_delete() {
    const RESERVE: u64 = 256 << 10;
    // Files that are small, whose survivors are larger than the reserve, and of which the disk holds less than one.
    for (file_size, restarts) in
        [(64 << 10, false), (64 << 10, true), (2 << 20, false), (2 << 20, true), (64 << 20, false)]
    {
        let mut test = TestHost::with_logs(Config { file_size, reserve_bytes: RESERVE, ..reclaiming() });
        let last = fill_up(&mut test, 4 << 20);
        test.serve(SECOND);
        if restarts {
            test.host.set_disk_capacity(test.host.disk_usage());
            test.restart().unwrap();
        }
        test.trim(B, last);
        test.serve(10 * SECOND);
        assert!(
            test.store.has_room() && test.store.stats().reserve_bytes == RESERVE,
            "{file_size}, {restarts}: {:?}",
            test.file_sizes()
        );
        test.mix(last + 1..=last + 64);
        assert!(test.store.has_room(), "{file_size}, {restarts}: {:?}", test.file_sizes());
        assert_eq!(test.read_all(A, 1).unwrap(), kept(1..=last + 64));
    }
}

#[test]
fn a_checkpoint_that_waits_for_room_gets_it_from_a_later_deletion() {
    let mut test = TestHost::mixed(Config { reserve_bytes: 256 << 10, ..reclaiming() });
    test.host.set_disk_capacity(test.host.disk_usage());
    // Stored twice, it fits the reserve once, and only with the last quarter.
    let data = bytes::Bytes::from(vec![1; 100 << 10]);
    test.store.set_snapshot(A, Snapshot { index: 40, data: data.clone() }, Base { index: 1, term: 1 });
    test.serve(2 * SECOND);
    assert_eq!((test.store.has_room(), test.store.stats().checkpoints), (false, 1));

    test.store.set_snapshot(A, Snapshot { index: 40, data }, Base { index: 36, term: 1 });
    test.trim(B, 36);
    test.serve(5 * SECOND);
    assert!(test.store.has_room(), "{:?}", test.file_sizes());
    assert_eq!(test.restart().unwrap()[0].base.index, 36);
    assert_eq!(test.read_all(A, 37).unwrap(), kept(37..=40));
}

#[test]
fn bad_sectors_in_a_recycled_file_fail_the_opening_only_where_they_may_hide_a_block() {
    let mut test = TestHost::mixed(reclaiming());
    [A, B].into_iter().for_each(|log| test.trim(log, 40));
    test.serve(SECOND);
    for path in test.files("spare") {
        [44 << 10, 52 << 10].into_iter().for_each(|position| test.host.fail_reads(&path, position));
    }
    let mut last = 40;
    let recycled = loop {
        last += 1;
        test.fill([last]);
        let (path, position) = test.position_of(A, last);
        if test.host.read_file_at(&path, 37, 1).unwrap() == [1] {
            break (path, position / 4096 * 4096);
        }
    };
    test.host.cut_power();
    assert!(test.inspect().failure.is_none());
    [0, 4096].into_iter().for_each(|sector| test.host.fail_reads(&recycled.0, recycled.1 + sector));
    assert!(test.restart().is_err());
}
