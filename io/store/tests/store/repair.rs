//! Replacing damaged entries with a peer's copies.

use std::time::Duration;

use corelog_runtime::SECTOR;
use corelog_store::{Base, Config, Entry, ReadError, ReadFrom, Records};

use crate::fixture::{A, B, TestHost, damage_events, entries, entry, scrubbing, snapshot, tiny};

/// Entries 1 to 9 of both logs. 3 to 7 are one extent, which is damaged in [`A`]. The store has not noticed.
pub fn rotten(seed: u64) -> TestHost {
    let mut test = TestHost::new(seed, tiny());
    [A, B].into_iter().for_each(|log| test.store.set_state(log, Default::default()));
    test.fill(1..=2);
    for log in [A, B] {
        entries(log, 3..=7).into_iter().for_each(|entry| test.store.append(log, entry));
    }
    test.commit();
    test.fill(8..=9);
    test.settle();
    test.rot(A, 5);
    test
}

/// The same, once a read has met the damage.
pub fn with_known_damage(seed: u64) -> TestHost {
    let mut test = rotten(seed);
    assert!(matches!(test.read_all(A, 1), Err(ReadError::Damaged { first_index: 3, last_index: 7, .. })));
    test
}

#[test]
fn a_read_reports_damage_once_and_a_repair_outlasts_restarts() {
    let mut test = rotten(1);
    test.start_cold_read(A, ReadFrom::Index(4));
    test.start_cold_read(A, ReadFrom::Offset(60));
    test.wait(100);
    assert_eq!(damage_events(&test.settle()), [("damaged", A, 3, 7)]);
    assert_eq!(test.store.repair(A, entries(A, 1..=9)), 5);
    assert!(test.store.damage(A)[0].repairing);
    assert_eq!(damage_events(&test.settle()), [("repaired", A, 3, 7)]);
    for _ in ["as repaired", "from the log", "from a checkpoint"] {
        assert_eq!((test.read_all(A, 1).unwrap(), test.damage(A)), (entries(A, 1..=9), vec![]));
        assert_eq!(test.read(A, ReadFrom::Offset(55), 0).unwrap(), entries(A, [5]));
        test.restart().unwrap();
        assert_eq!(damage_events(&test.settle()), []);
        test.checkpoint();
    }
}

#[test]
fn each_recovery_reports_what_is_still_damaged() {
    let mut test = rotten(1);
    test.restart().unwrap();
    assert_eq!(damage_events(&test.settle()), [("damaged", A, 3, 7)]);
    test.store.repair(A, entries(A, 4..=5));
    assert_eq!(damage_events(&test.settle()), [("repaired", A, 4, 5)]);
    test.restart().unwrap();
    assert_eq!(damage_events(&test.settle()), [("damaged", A, 3, 3), ("damaged", A, 6, 7)]);
    assert_eq!([5..=6, 1..=6, 7..=7].map(|indexes| test.store.repair(A, entries(A, indexes))), [1, 1, 1]);
    test.settle();
    assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=9));
}

#[test]
fn entries_that_are_not_the_damaged_ones_are_refused() {
    let mut test = with_known_damage(1);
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
        assert_eq!(test.store.repair(A, vec![entry.clone(), entry]), 0);
    }
    assert_eq!(test.store.repair(A, entries(B, 3..=7)), 0, "only the checksum tells these apart");
    assert_eq!(test.store.repair(A, Vec::new()), 0);
    assert_eq!((damage_events(&test.settle()), test.damage(A)), (vec![], vec![(3, 7)]));
    assert_eq!(test.store.stats().refused_entries, 17);
}

#[test]
fn a_repair_keeps_to_what_the_log_still_holds() {
    type Change = fn(&mut TestHost);
    let changes: [(Change, Vec<u64>); 4] = [
        (|test| test.store.truncate(A, 5), (1..=4).collect()),
        (|test| test.store.set_snapshot(A, snapshot(5), Base { index: 5, term: 1 }), (6..=9).collect()),
        (|test| test.store.install(A, Base { index: 2, term: 1 }, snapshot(2)), vec![]),
        (
            |test| {
                test.store.remove(A);
                test.store.set_state(A, Default::default())
            },
            vec![],
        ),
    ];
    for (change, kept) in changes {
        for repaired_first in [false, true] {
            let mut test = with_known_damage(1);
            if repaired_first {
                test.store.repair(A, entries(A, 3..=7));
            }
            change(&mut test);
            test.store.repair(A, entries(A, 3..=7));
            test.checkpoint();
            let base = test.restart().unwrap()[0].base;
            assert_eq!(test.read_all(A, base.index + 1).unwrap(), entries(A, kept.clone()));
        }
    }
}

#[test]
fn a_power_cut_during_a_repair_harms_nothing() {
    let mut outcomes = [0, 0];
    for seed in 0..40 {
        let mut test = with_known_damage(seed);
        test.store.repair(A, entries(A, 3..=7));
        test.flush();
        test.sim.run_for(Duration::from_micros(20 * seed));
        test.restart().unwrap();
        assert_eq!(test.read_all(B, 1).unwrap(), entries(B, 1..=9));
        outcomes[usize::from(test.damage(A).is_empty())] += 1;
        test.store.repair(A, entries(A, 3..=7));
        test.commit();
        assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=9));
    }
    assert!(outcomes.iter().all(|count| *count > 0), "{outcomes:?}");
}

#[test]
fn a_repair_that_rots_is_repaired_again() {
    let mut test = with_known_damage(1);
    test.store.repair(A, entries(A, 3..=7));
    test.settle();
    test.rot(A, 5);
    test.restart().unwrap();
    assert_eq!(test.store.repair(A, entries(A, 3..=7)), 5);
    test.settle();
    assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=9));
}

#[test]
fn entries_under_an_index_page_that_is_lost_twice_are_repaired() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=30);
    test.checkpoint();
    for path in test.files("index") {
        [2, 3].into_iter().for_each(|sector| test.host.fail_reads(&path, sector * SECTOR as u64));
    }
    test.config = scrubbing();
    test.restart().unwrap();
    assert_eq!(damage_events(&test.scrub()).len(), 2);
    for log in [A, B] {
        entries(log, 1..=30).chunks(7).for_each(|part| assert!(test.store.repair(log, part.to_vec()) <= 7));
        test.settle();
        assert_eq!(test.read_all(log, 1).unwrap(), entries(log, 1..=30));
    }
    assert_eq!(damage_events(&test.scrub()), []);
}

#[test]
fn entries_that_are_still_cached_need_no_peer() {
    let mut test = TestHost::with_logs(Config { cache_bytes: 1 << 20, ..scrubbing() });
    test.fill(1..=3);
    test.rot(A, 2);
    assert_eq!(damage_events(&test.scrub()), [("damaged", A, 2, 2)]);
    assert_eq!(damage_events(&test.settle()), [("repaired", A, 2, 2)]);
    test.restart().unwrap();
    assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=3));
}

#[test]
fn entries_that_can_be_read_again_are_no_longer_damaged() {
    let mut test = TestHost::with_logs(scrubbing());
    test.fill(1..=3);
    let (path, position) = test.position_of(A, 2);
    let intact = test.host.read_file(&path).unwrap();
    test.host.fail_reads(&path, position);
    assert_eq!(damage_events(&test.scrub()), [("damaged", A, 2, 2), ("damaged", B, 2, 2)]);
    assert!(test.host.read_file(&path).unwrap().starts_with(&intact[..position as usize + SECTOR]));
    let start = position as usize / SECTOR * SECTOR;
    test.host.overwrite_file(&path, start as u64, &intact[start..start + SECTOR]).unwrap();
    assert_eq!(damage_events(&test.scrub()), [("repaired", A, 2, 2), ("repaired", B, 2, 2)]);
}
