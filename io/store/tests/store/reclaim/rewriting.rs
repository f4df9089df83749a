//! Recycling and rewriting, beside crashes, readers, damage and a full disk.

use std::time::Duration;

use corelog_store::{Base, Config, Event, KIND_LOST, Read, ReadError, ReadFrom, Snapshot};

use super::{kept, reclaiming, sized};
use crate::rig::{A, B, Rig, entries, entry};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_crash_at_every_point_of_a_rewrite_loses_nothing() {
    let mut met_copy = false;
    for steps in 0.. {
        let mut rig = Rig::with_logs(reclaiming());
        rig.mix(1..=16);
        rig.checkpoint();
        rig.store.remove(B);
        rig.commit();
        let stats = |rig: &Rig| (rig.sim.stats().disk_writes, rig.sim.stats().files_opened, rig.host.files());
        let (mut seen, mut changes, end) = (stats(&rig), 0, rig.sim.now() + SECOND / 4);
        // Each write, opening and change of a name is a point.
        while changes < steps && rig.sim.now() < end {
            rig.serve(Duration::from_micros(100));
            changes += u64::from(std::mem::replace(&mut seen, stats(&rig)) != seen);
        }
        met_copy |= !rig.files("rewritten").is_empty();
        assert_eq!(rig.restart().unwrap().len(), 1);
        assert_eq!(rig.read_all(A, 1).unwrap(), kept(1..=16));
        rig.serve(SECOND);
        assert_eq!(rig.read_all(A, 1).unwrap(), kept(1..=16));
        assert!(rig.inspect().is_sound() && rig.host.disk_usage() < 400 << 10);
        if changes < steps {
            return assert!(met_copy && steps > 20);
        }
    }
}

#[test]
fn readers_during_a_rewrite_get_what_was_written() {
    let mut rig = Rig::mixed(Config { index_cache_bytes: 0, reads_in_flight: 4, ..reclaiming() });
    rig.sim.set_disk_latency(Duration::from_micros(50)..=Duration::from_millis(20));
    rig.store.remove(B);
    let mut reads = 0;
    while rig.store.stats().rewritten_bytes < 30 * 3900 || rig.store.stats().removed_files < 8 {
        assert!(reads < 2000, "{:?}", rig.store.stats());
        let first = 1 + reads % 35;
        let Read::Pending(id) = rig.store.read(A, ReadFrom::Index(first), first + 5, usize::MAX) else {
            unreachable!()
        };
        let mut result = None;
        while result.is_none() {
            result = rig.serve(Duration::from_millis(1)).pop().map(|event| match event {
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
    let mut rig = Rig::with_logs(reclaiming());
    rig.fill(1..=140);
    rig.serve(SECOND);
    assert!(rig.store.stats().rewritten_bytes > 0 && rig.files("log").len() <= 5);
    let copy = rig.inspect().files.into_iter().find(|file| file.name.ends_with(".rewritten")).unwrap();
    assert!((200 * 40..=copy.bytes).contains(&copy.live_bytes.unwrap()));
    let reads = rig.store.stats().disk_reads;
    assert_eq!(rig.read(A, ReadFrom::Index(1), 50 * 100).unwrap()[..90], entries(A, 1..=90));
    assert!(rig.store.stats().disk_reads - reads <= 4);
}

#[test]
fn stale_contents_of_a_recycled_file_never_return() {
    for blocks in 1..12 {
        let mut rig = Rig::mixed(reclaiming());
        rig.store.remove(A);
        rig.store.remove(B);
        rig.serve(SECOND);
        assert_eq!(rig.files("spare").len(), 2);
        rig.store.set_state(A, "again".into());
        for index in 1..=blocks {
            rig.store.append(A, entry(A, index));
            rig.commit();
        }
        rig.serve(SECOND);
        assert!(blocks < 6 || rig.store.stats().recycled_files > 0);
        rig.host.cut_power();
        assert_eq!(rig.inspect().findings, []);
        assert_eq!(
            rig.restart().unwrap().iter().map(|log| (log.id, log.last_index)).collect::<Vec<_>>(),
            [(A, blocks)]
        );
        assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=blocks));
    }
}

#[test]
fn a_damaged_extent_moves_as_damage_and_only_the_right_entry_repairs_it() {
    let mut rig = Rig::mixed(reclaiming());
    let (path, position) = rig.find(&kept([6])[0].payload).remove(0);
    rig.host.flip_bit(&path, position + 100);
    rig.store.remove(B);
    rig.serve(SECOND);
    assert!(!rig.host.files().contains(&path));
    assert_eq!(rig.damage(A), [(6, 6)]);
    assert_eq!(rig.store.repair(A, vec![sized(A, 6, 3899)]), 0);

    rig.restart().unwrap();
    assert!(matches!(rig.read_all(A, 1), Err(ReadError::Damaged { first_index: 6, last_index: 6, .. })));
    assert_eq!(rig.store.repair(A, kept([6])), 1);
    rig.settle();
    assert_eq!(rig.read_all(A, 1).unwrap(), kept(1..=40));
}

#[test]
fn an_extent_that_the_disk_refuses_stays_until_it_is_repaired() {
    let mut rig = Rig::mixed(reclaiming());
    let (path, position) = rig.find(&kept([7])[0].payload).remove(0);
    rig.host.fail_reads(&path, position);
    rig.store.remove(B);
    rig.serve(SECOND);
    assert_eq!(
        (rig.damage(A), rig.host.file_size(&path).unwrap()),
        (vec![(7, 7)], (position + 3900).next_multiple_of(4096))
    );
    let writes = rig.sim.stats().disk_writes;
    rig.serve(10 * SECOND);
    assert_eq!(rig.sim.stats().disk_writes, writes);

    assert_eq!(rig.store.repair(A, kept([7])), 1);
    rig.serve(SECOND);
    assert!(!rig.host.files().contains(&path));
    assert_eq!(rig.read_all(A, 1).unwrap(), kept(1..=40));
}

#[test]
fn patches_and_placeholders_survive_a_rewrite() {
    let mut rig = Rig::mixed(reclaiming());
    for index in [3, 9] {
        rig.rot(A, index);
        assert!(rig.read(A, ReadFrom::Index(index), 0).is_err());
    }
    rig.store.repair(A, kept([3]));
    rig.store.accept_loss(A, 9, 9);
    rig.mix(41..=50);
    let (before, (patched, _)) = (rig.read_all(A, 1).unwrap(), rig.find(&kept([3])[0].payload).remove(0));
    assert_eq!((&before[2], before[8].kind), (&kept([3])[0], KIND_LOST));
    rig.store.remove(B);
    rig.serve(super::ERASE_WITHIN);
    assert!(!rig.host.files().contains(&patched));
    rig.restart().unwrap();
    assert_eq!(rig.read_all(A, 1).unwrap(), before);
}

/// Fills a disk that has `room` beside the reserve, and returns the last index.
fn fill_up(rig: &mut Rig, room: u64) -> u64 {
    rig.host.set_disk_capacity(rig.host.disk_usage() + room);
    (1..).find(|index| (rig.mix([*index]), !rig.store.has_room()).1).unwrap()
}

#[test]
fn a_full_disk_takes_writes_again_after_a_delete() {
    const RESERVE: u64 = 256 << 10;
    // Files that are small, whose survivors are larger than the reserve, and of which the disk holds less than one.
    for (file_size, restarts) in
        [(64 << 10, false), (64 << 10, true), (2 << 20, false), (2 << 20, true), (64 << 20, false)]
    {
        let mut rig = Rig::with_logs(Config { file_size, reserve_bytes: RESERVE, ..reclaiming() });
        let last = fill_up(&mut rig, 4 << 20);
        rig.serve(SECOND);
        if restarts {
            rig.host.set_disk_capacity(rig.host.disk_usage());
            rig.restart().unwrap();
        }
        rig.trim(B, last);
        rig.serve(10 * SECOND);
        assert!(
            rig.store.has_room() && rig.store.stats().reserve_bytes == RESERVE,
            "{file_size}, {restarts}: {:?}",
            rig.file_sizes()
        );
        rig.mix(last + 1..=last + 64);
        assert!(rig.store.has_room(), "{file_size}, {restarts}: {:?}", rig.file_sizes());
        assert_eq!(rig.read_all(A, 1).unwrap(), kept(1..=last + 64));
    }
}

#[test]
fn a_checkpoint_that_waits_for_room_gets_it_from_a_later_deletion() {
    let mut rig = Rig::mixed(Config { reserve_bytes: 256 << 10, ..reclaiming() });
    rig.host.set_disk_capacity(rig.host.disk_usage());
    // Stored twice, it fits the reserve once, and only with the last quarter.
    let data = bytes::Bytes::from(vec![1; 100 << 10]);
    rig.store.set_snapshot(A, Snapshot { index: 40, data: data.clone() }, Base { index: 1, term: 1 });
    rig.serve(2 * SECOND);
    assert_eq!((rig.store.has_room(), rig.store.stats().checkpoints), (false, 1));

    rig.store.set_snapshot(A, Snapshot { index: 40, data }, Base { index: 36, term: 1 });
    rig.trim(B, 36);
    rig.serve(5 * SECOND);
    assert!(rig.store.has_room(), "{:?}", rig.file_sizes());
    assert_eq!(rig.restart().unwrap()[0].base.index, 36);
    assert_eq!(rig.read_all(A, 37).unwrap(), kept(37..=40));
}

#[test]
fn bad_sectors_in_a_recycled_file_fail_the_opening_only_where_they_may_hide_a_block() {
    let mut rig = Rig::mixed(reclaiming());
    [A, B].into_iter().for_each(|log| rig.trim(log, 40));
    rig.serve(SECOND);
    for path in rig.files("spare") {
        [44 << 10, 52 << 10].into_iter().for_each(|position| rig.host.fail_reads(&path, position));
    }
    let mut last = 40;
    let recycled = loop {
        last += 1;
        rig.fill([last]);
        let (path, position) = rig.place_of(A, last);
        if rig.host.read_file_at(&path, 37, 1).unwrap() == [1] {
            break (path, position / 4096 * 4096);
        }
    };
    rig.host.cut_power();
    assert!(rig.inspect().failure.is_none());
    [0, 4096].into_iter().for_each(|sector| rig.host.fail_reads(&recycled.0, recycled.1 + sector));
    assert!(rig.restart().is_err());
}
