//! The scrub, fixing bad copies, and sectors that the disk refuses to read.

use std::path::PathBuf;
use std::time::Duration;

use corelog_runtime::{Io, SECTOR};
use corelog_store::{Config, Event, StoreError};

use crate::fixture::{A, B, TestHost, damage_events, entries, scrubbing, tiny};

/// A running store with sealed files, indexes, a checkpoint, and blocks after it.
fn filled(config: Config) -> TestHost {
    let mut test = TestHost::with_logs(config);
    test.fill(1..=10);
    test.checkpoint();
    test.fill(11..=12);
    test.settle();
    test
}

fn written_sectors(test: &TestHost) -> Vec<(PathBuf, u64)> {
    let mut sectors = Vec::new();
    for (path, bytes) in test.disk_image() {
        let written = bytes.chunks(SECTOR).enumerate().filter(|(_, sector)| **sector != [0; SECTOR]);
        sectors.extend(written.map(|(number, _)| (path.clone(), (number * SECTOR) as u64)));
    }
    sectors
}

#[test]
fn the_scrub_of_a_sound_store_keeps_its_pace_and_writes_nothing() {
    let mut test = filled(Config { scrub_bytes_per_second: 20_000, ..scrubbing() });
    let (writes, live) = (test.sim.stats().disk_writes, (written_sectors(&test).len() * SECTOR) as u64);
    assert!(test.sim.run_until(|| test.store.stats().scrub_passes == 1, Duration::from_secs(60)));
    assert_eq!(test.store.stats().scrubbed_bytes, live);
    assert!(test.sim.now() >= Duration::from_millis(900 + live / 20));
    assert!(test.scrub().is_empty() && test.store.is_idle());
    assert_eq!(test.sim.stats().disk_writes, writes);
}

#[test]
fn a_scrub_that_is_off_reads_nothing() {
    let mut test = filled(tiny());
    let reads = test.sim.stats().disk_reads;
    test.wait(100_000_000);
    assert_eq!(test.sim.stats().disk_reads, reads);
}

#[test]
fn any_one_bad_sector_is_found_and_the_store_made_whole() {
    for (path, position) in written_sectors(&filled(scrubbing())) {
        for refused in [false, true] {
            let mut test = filled(scrubbing());
            if refused {
                test.host.fail_reads(&path, position);
            } else {
                test.host.overwrite_file(&path, position, &[0xA5; SECTOR]).unwrap();
            }
            for (_, log, first, last) in damage_events(&test.scrub()) {
                assert_eq!(test.store.repair(log, entries(log, first..=last)), 1);
            }
            test.settle();
            assert_eq!(damage_events(&test.scrub()), []);
            assert_eq!(test.store.stats().mended_sectors, 1, "{path:?} at {position}");
            assert_eq!(test.inspect().findings, [], "{path:?} at {position}");
            assert_eq!([A, B].map(|log| test.read_all(log, 1).unwrap()), [A, B].map(|log| entries(log, 1..=12)));
        }
    }
}

#[test]
fn recovery_mends_the_copies_that_it_reads() {
    let mut test = filled(tiny());
    let (log, position) = test.position_of(A, 12);
    let (checkpoint, block) = (test.files("checkpoint").remove(0), position / 4096 * 4096);
    test.host.flip_bit(&log, 4096);
    test.host.flip_bit(&log, block + 60);
    test.host.flip_bit(&log, block + 8191);
    test.host.fail_reads(&checkpoint, 0);
    test.host.fail_reads(&checkpoint, 8192);
    test.restart().unwrap();
    assert_eq!((test.store.stats().mended_sectors, test.inspect().findings), (5, vec![]));
    assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=12));
}

#[test]
fn what_would_fail_the_next_recovery_makes_a_checkpoint_due() {
    let losses: [fn(&TestHost); 2] = [
        |test| test.erase_block_of(A, 11),
        |test| test.host.overwrite_file(&test.files("checkpoint")[0], 8192, &[0; 2 * SECTOR]).unwrap(),
    ];
    for (lose, damaged) in losses.into_iter().zip([2, 0]) {
        let mut test = filled(scrubbing());
        lose(&test);
        let events = test.scrub();
        assert!(events.iter().any(|event| matches!(event, Event::CheckpointDue)));
        assert_eq!(damage_events(&events).len(), damaged);
        test.checkpoint();
        assert!(!test.scrub().iter().any(|event| matches!(event, Event::CheckpointDue)));
        assert_eq!(test.restart().unwrap()[0].last_index, 12);
    }
}

#[test]
fn the_entries_of_a_missing_file_are_reported() {
    let mut test = filled(scrubbing());
    test.sim.block_on(test.host.io().remove(&test.files("log")[0])).unwrap();
    assert_eq!(damage_events(&test.scrub()), [("damaged", A, 1, 6), ("damaged", B, 1, 6)]);
}

#[test]
fn a_mend_that_cannot_be_written_stops_the_store() {
    let mut test = filled(scrubbing());
    test.host.flip_bit(&test.files("index")[0], 0);
    test.host.fail_writes(true);
    assert!(matches!(test.run(|_, events| !events.is_empty())[..], [Event::Failed(_)]));
}

#[test]
fn an_unreadable_sector_fails_the_opening_only_if_it_may_hide_the_last_write() {
    for (sectors, opens) in [(&[0][..], false), (&[0, 1], false), (&[1], true), (&[2], true), (&[9], true)] {
        let mut test = TestHost::with_logs(Config::default());
        test.fill([1]);
        let (path, position) = test.position_of(A, 1);
        sectors.iter().for_each(|sector| test.host.fail_reads(&path, position + sector * SECTOR as u64));
        match test.restart() {
            Ok(logs) => assert!(opens && logs[0].last_index == 1, "{sectors:?}"),
            Err(error) => assert!(!opens && matches!(error, StoreError::Io { action: "read", .. }), "{error}"),
        }
    }
}

#[test]
fn a_mend_does_not_write_back_entries_that_were_misread() {
    let mut test = filled(scrubbing());
    let (path, position) = test.position_of(A, 12);
    let start = position - position % SECTOR as u64;
    let good = test.host.read_file_at(&path, start, SECTOR).unwrap();
    test.host.overwrite_file(&path, start, &[0xA5; SECTOR]).unwrap();
    assert_eq!(damage_events(&test.scrub()).len(), 2);
    assert_eq!(test.store.stats().mended_sectors, 0);
    test.host.overwrite_file(&path, start, &good).unwrap();
    assert_eq!(test.read_all(A, 1).unwrap(), entries(A, 1..=12));
}
