//! Replacing damaged entries with a peer's copies.

use std::time::Duration;

use corelog_runtime::SECTOR;
use corelog_store::{Base, Config, Entry, ReadError, ReadFrom, Records};

use crate::rig::{A, B, Rig, entries, entry, news, scrubbing, snapshot, tiny};

/// Entries 1 to 9 of both logs. 3 to 7 are one extent, which is damaged in [`A`]. The store has not noticed.
pub fn rotten(seed: u64) -> Rig {
    let mut rig = Rig::new(seed, tiny());
    [A, B].into_iter().for_each(|log| rig.store.set_state(log, Default::default()));
    rig.fill(1..=2);
    for log in [A, B] {
        entries(log, 3..=7).into_iter().for_each(|entry| rig.store.append(log, entry));
    }
    rig.commit();
    rig.fill(8..=9);
    rig.settle();
    rig.rot(A, 5);
    rig
}

/// The same, once a read has met the damage.
pub fn wounded(seed: u64) -> Rig {
    let mut rig = rotten(seed);
    assert!(matches!(rig.read_all(A, 1), Err(ReadError::Damaged { first_index: 3, last_index: 7, .. })));
    rig
}

#[test]
fn a_read_reports_damage_once_and_a_repair_outlasts_restarts() {
    let mut rig = rotten(1);
    rig.start_cold_read(A, ReadFrom::Index(4));
    rig.start_cold_read(A, ReadFrom::Offset(60));
    rig.wait(100);
    assert_eq!(news(&rig.settle()), [("damaged", A, 3, 7)]);
    assert_eq!(rig.store.repair(A, entries(A, 1..=9)), 5);
    assert!(rig.store.damage(A)[0].repairing);
    assert_eq!(news(&rig.settle()), [("repaired", A, 3, 7)]);
    for _ in ["as repaired", "from the log", "from a checkpoint"] {
        assert_eq!((rig.read_all(A, 1).unwrap(), rig.damage(A)), (entries(A, 1..=9), vec![]));
        assert_eq!(rig.read(A, ReadFrom::Offset(55), 0).unwrap(), entries(A, [5]));
        rig.restart().unwrap();
        assert_eq!(news(&rig.settle()), []);
        rig.checkpoint();
    }
}

#[test]
fn each_recovery_reports_what_is_still_damaged() {
    let mut rig = rotten(1);
    rig.restart().unwrap();
    assert_eq!(news(&rig.settle()), [("damaged", A, 3, 7)]);
    rig.store.repair(A, entries(A, 4..=5));
    assert_eq!(news(&rig.settle()), [("repaired", A, 4, 5)]);
    rig.restart().unwrap();
    assert_eq!(news(&rig.settle()), [("damaged", A, 3, 3), ("damaged", A, 6, 7)]);
    assert_eq!([5..=6, 1..=6, 7..=7].map(|indexes| rig.store.repair(A, entries(A, indexes))), [1, 1, 1]);
    rig.settle();
    assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=9));
}

#[test]
fn entries_that_are_not_the_damaged_ones_are_refused() {
    let mut rig = wounded(1);
    let records = |first_offset, count| Some(Records { first_offset, count, max_time: 0 });
    let wrong = [
        Entry { term: 2, ..entry(A, 3) },
        Entry { records: None, ..entry(A, 3) },
        Entry { records: records(29, 1), ..entry(A, 3) },
        Entry { records: records(30, 0), ..entry(A, 3) },
        Entry { records: records(u64::MAX, 9), ..entry(A, 3) },
        Entry { kind: corelog_store::KIND_LOST, ..entry(A, 3) },
        Entry { index: u64::MAX, ..entry(A, 3) },
    ];
    for entry in wrong {
        assert_eq!(rig.store.repair(A, vec![entry.clone(), entry]), 0);
    }
    assert_eq!(rig.store.repair(A, entries(B, 3..=7)), 0, "only the checksum tells these apart");
    assert_eq!(rig.store.repair(A, Vec::new()), 0);
    assert_eq!((news(&rig.settle()), rig.damage(A)), (vec![], vec![(3, 7)]));
    assert_eq!(rig.store.stats().refused_entries, 17);
}

#[test]
fn a_repair_keeps_to_what_the_log_still_holds() {
    type Change = fn(&mut Rig);
    let changes: [(Change, Vec<u64>); 4] = [
        (|rig| rig.store.truncate(A, 5), (1..=4).collect()),
        (|rig| rig.store.set_snapshot(A, snapshot(5), Base { index: 5, term: 1 }), (6..=9).collect()),
        (|rig| rig.store.install(A, Base { index: 2, term: 1 }, snapshot(2)), vec![]),
        (
            |rig| {
                rig.store.remove(A);
                rig.store.set_state(A, Default::default())
            },
            vec![],
        ),
    ];
    for (change, kept) in changes {
        for repaired_first in [false, true] {
            let mut rig = wounded(1);
            if repaired_first {
                rig.store.repair(A, entries(A, 3..=7));
            }
            change(&mut rig);
            rig.store.repair(A, entries(A, 3..=7));
            rig.checkpoint();
            let base = rig.restart().unwrap()[0].base;
            assert_eq!(rig.read_all(A, base.index + 1).unwrap(), entries(A, kept.clone()));
        }
    }
}

#[test]
fn a_power_cut_during_a_repair_harms_nothing() {
    let mut outcomes = [0, 0];
    for seed in 0..40 {
        let mut rig = wounded(seed);
        rig.store.repair(A, entries(A, 3..=7));
        rig.flush();
        rig.sim.run_for(Duration::from_micros(20 * seed));
        rig.restart().unwrap();
        assert_eq!(rig.read_all(B, 1).unwrap(), entries(B, 1..=9));
        outcomes[usize::from(rig.damage(A).is_empty())] += 1;
        rig.store.repair(A, entries(A, 3..=7));
        rig.commit();
        assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=9));
    }
    assert!(outcomes.iter().all(|count| *count > 0), "{outcomes:?}");
}

#[test]
fn a_repair_that_rots_is_repaired_again() {
    let mut rig = wounded(1);
    rig.store.repair(A, entries(A, 3..=7));
    rig.settle();
    rig.rot(A, 5);
    rig.restart().unwrap();
    assert_eq!(rig.store.repair(A, entries(A, 3..=7)), 5);
    rig.settle();
    assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=9));
}

#[test]
fn entries_under_an_index_page_that_is_lost_twice_are_repaired() {
    let mut rig = Rig::with_logs(tiny());
    rig.fill(1..=30);
    rig.checkpoint();
    for path in rig.files("index") {
        [2, 3].into_iter().for_each(|sector| rig.host.fail_reads(&path, sector * SECTOR as u64));
    }
    rig.config = scrubbing();
    rig.restart().unwrap();
    assert_eq!(news(&rig.scrub()).len(), 2);
    for log in [A, B] {
        entries(log, 1..=30).chunks(7).for_each(|part| assert!(rig.store.repair(log, part.to_vec()) <= 7));
        rig.settle();
        assert_eq!(rig.read_all(log, 1).unwrap(), entries(log, 1..=30));
    }
    assert_eq!(news(&rig.scrub()), []);
}

#[test]
fn entries_that_are_still_cached_need_no_peer() {
    let mut rig = Rig::with_logs(Config { cache_bytes: 1 << 20, ..scrubbing() });
    rig.fill(1..=3);
    rig.rot(A, 2);
    assert_eq!(news(&rig.scrub()), [("damaged", A, 2, 2)]);
    assert_eq!(news(&rig.settle()), [("repaired", A, 2, 2)]);
    rig.restart().unwrap();
    assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=3));
}

#[test]
fn entries_that_can_be_read_again_are_no_longer_damaged() {
    let mut rig = Rig::with_logs(scrubbing());
    rig.fill(1..=3);
    let (path, position) = rig.place_of(A, 2);
    let intact = rig.host.read_file(&path).unwrap();
    rig.host.fail_reads(&path, position);
    assert_eq!(news(&rig.scrub()), [("damaged", A, 2, 2), ("damaged", B, 2, 2)]);
    assert!(rig.host.read_file(&path).unwrap().starts_with(&intact[..position as usize + SECTOR]));
    let start = position as usize / SECTOR * SECTOR;
    rig.host.overwrite_file(&path, start as u64, &intact[start..start + SECTOR]).unwrap();
    assert_eq!(news(&rig.scrub()), [("repaired", A, 2, 2), ("repaired", B, 2, 2)]);
}
