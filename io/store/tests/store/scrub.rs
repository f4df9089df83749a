//! The scrub, mending, and sectors that the disk refuses to read.

use std::path::PathBuf;
use std::time::Duration;

use corelog_runtime::{Io, SECTOR};
use corelog_store::{Config, Event, StoreError};

use crate::rig::{A, B, Rig, entries, news, scrubbing, tiny};

/// A running store with sealed files, indexes, a checkpoint, and blocks after it.
fn filled(config: Config) -> Rig {
    let mut rig = Rig::with_logs(config);
    rig.fill(1..=10);
    rig.checkpoint();
    rig.fill(11..=12);
    rig.settle();
    rig
}

fn written_sectors(rig: &Rig) -> Vec<(PathBuf, u64)> {
    let mut sectors = Vec::new();
    for (path, bytes) in rig.disk_image() {
        let written = bytes.chunks(SECTOR).enumerate().filter(|(_, sector)| **sector != [0; SECTOR]);
        sectors.extend(written.map(|(number, _)| (path.clone(), (number * SECTOR) as u64)));
    }
    sectors
}

#[test]
fn the_scrub_of_a_sound_store_keeps_its_pace_and_writes_nothing() {
    let mut rig = filled(Config { scrub_bytes_per_second: 20_000, ..scrubbing() });
    let (writes, live) = (rig.sim.stats().disk_writes, (written_sectors(&rig).len() * SECTOR) as u64);
    assert!(rig.sim.run_until(|| rig.store.stats().scrub_passes == 1, Duration::from_secs(60)));
    assert_eq!(rig.store.stats().scrubbed_bytes, live);
    assert!(rig.sim.now() >= Duration::from_millis(900 + live / 20));
    assert!(rig.scrub().is_empty() && rig.store.is_idle());
    assert_eq!(rig.sim.stats().disk_writes, writes);
}

#[test]
fn a_scrub_that_is_off_reads_nothing() {
    let mut rig = filled(tiny());
    let reads = rig.sim.stats().disk_reads;
    rig.wait(100_000_000);
    assert_eq!(rig.sim.stats().disk_reads, reads);
}

#[test]
fn any_one_bad_sector_is_found_and_the_store_made_whole() {
    for (path, position) in written_sectors(&filled(scrubbing())) {
        for refused in [false, true] {
            let mut rig = filled(scrubbing());
            if refused {
                rig.host.fail_reads(&path, position);
            } else {
                rig.host.overwrite_file(&path, position, &[0xA5; SECTOR]).unwrap();
            }
            for (_, log, first, last) in news(&rig.scrub()) {
                assert_eq!(rig.store.repair(log, entries(log, first..=last)), 1);
            }
            rig.settle();
            assert_eq!(news(&rig.scrub()), []);
            assert_eq!(rig.store.stats().mended_sectors, 1, "{path:?} at {position}");
            assert_eq!(rig.inspect().findings, [], "{path:?} at {position}");
            assert_eq!([A, B].map(|log| rig.read_all(log, 1).unwrap()), [A, B].map(|log| entries(log, 1..=12)));
        }
    }
}

#[test]
fn recovery_mends_the_copies_that_it_reads() {
    let mut rig = filled(tiny());
    let (log, position) = rig.place_of(A, 12);
    let (checkpoint, block) = (rig.files("checkpoint").remove(0), position / 4096 * 4096);
    rig.host.flip_bit(&log, 4096);
    rig.host.flip_bit(&log, block + 60);
    rig.host.flip_bit(&log, block + 8191);
    rig.host.fail_reads(&checkpoint, 0);
    rig.host.fail_reads(&checkpoint, 8192);
    rig.restart().unwrap();
    assert_eq!((rig.store.stats().mended_sectors, rig.inspect().findings), (5, vec![]));
    assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=12));
}

#[test]
fn what_would_fail_the_next_recovery_makes_a_checkpoint_due() {
    let losses: [fn(&Rig); 2] = [
        |rig| rig.erase_block_of(A, 11),
        |rig| rig.host.overwrite_file(&rig.files("checkpoint")[0], 8192, &[0; 2 * SECTOR]).unwrap(),
    ];
    for (lose, damaged) in losses.into_iter().zip([2, 0]) {
        let mut rig = filled(scrubbing());
        lose(&rig);
        let events = rig.scrub();
        assert!(events.iter().any(|event| matches!(event, Event::CheckpointDue)));
        assert_eq!(news(&events).len(), damaged);
        rig.checkpoint();
        assert!(!rig.scrub().iter().any(|event| matches!(event, Event::CheckpointDue)));
        assert_eq!(rig.restart().unwrap()[0].last_index, 12);
    }
}

#[test]
fn the_entries_of_a_missing_file_are_reported() {
    let mut rig = filled(scrubbing());
    rig.sim.block_on(rig.host.io().remove(&rig.files("log")[0])).unwrap();
    assert_eq!(news(&rig.scrub()), [("damaged", A, 1, 6), ("damaged", B, 1, 6)]);
}

#[test]
fn a_mend_that_cannot_be_written_stops_the_store() {
    let mut rig = filled(scrubbing());
    rig.host.flip_bit(&rig.files("index")[0], 0);
    rig.host.fail_writes(true);
    assert!(matches!(rig.run(|_, events| !events.is_empty())[..], [Event::Failed(_)]));
}

#[test]
fn an_unreadable_sector_fails_the_opening_only_if_it_may_hide_the_last_write() {
    for (sectors, opens) in [(&[0][..], false), (&[0, 1], false), (&[1], true), (&[2], true), (&[9], true)] {
        let mut rig = Rig::with_logs(Config::default());
        rig.fill([1]);
        let (path, position) = rig.place_of(A, 1);
        sectors.iter().for_each(|sector| rig.host.fail_reads(&path, position + sector * SECTOR as u64));
        match rig.restart() {
            Ok(logs) => assert!(opens && logs[0].last_index == 1, "{sectors:?}"),
            Err(error) => assert!(!opens && matches!(error, StoreError::Io { action: "read", .. }), "{error}"),
        }
    }
}

#[test]
fn a_mend_does_not_write_back_entries_that_were_misread() {
    let mut rig = filled(scrubbing());
    let (path, position) = rig.place_of(A, 12);
    let start = position - position % SECTOR as u64;
    let good = rig.host.read_file_at(&path, start, SECTOR).unwrap();
    rig.host.overwrite_file(&path, start, &[0xA5; SECTOR]).unwrap();
    assert_eq!(news(&rig.scrub()).len(), 2);
    assert_eq!(rig.store.stats().mended_sectors, 0);
    rig.host.overwrite_file(&path, start, &good).unwrap();
    assert_eq!(rig.read_all(A, 1).unwrap(), entries(A, 1..=12));
}
