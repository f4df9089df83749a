//! Inspecting a stopped store.

use corelog_store::{Base, Problem, StoreError, Structure};

use crate::repair::rotten;
use crate::rig::{A, B, Rig, snapshot, tiny};

#[test]
fn a_sound_store_is_listed() {
    let mut rig = Rig::with_logs(tiny());
    rig.fill(1..=9);
    rig.store.set_snapshot(A, snapshot(4), Base { index: 4, term: 1 });
    rig.checkpoint();
    rig.host.kill();
    let report = rig.inspect();
    assert!(report.is_sound() && report.findings.is_empty());
    let logs: Vec<_> =
        report.logs.into_iter().map(|log| (log.id, log.base.index, log.last_index, log.offsets, log.bytes)).collect();
    assert_eq!(logs, [(A, 4, 9, 50..100, 5 * 47), (B, 0, 9, 10..100, 9 * 47)]);
    assert_eq!(report.files.len(), rig.host.files().len());
    assert_eq!(report.files.iter().map(|file| file.bytes).sum::<u64>(), rig.host.disk_usage());
}

#[test]
fn damage_and_a_doubtful_tail_are_placed_and_nothing_changes() {
    let mut rig = rotten(1);
    rig.fill([10]);
    rig.rot(B, 10);
    rig.host.flip_bit(&rig.files("log")[0], 9);
    rig.host.cut_power();
    let before = rig.disk_image();
    // Even a sync would fail.
    rig.host.fail_writes(true);
    let report = rig.inspect();
    let problems: Vec<_> = report.findings.iter().map(|finding| finding.problem.clone()).collect();
    let entries = Problem::Entries { log: A, first_index: 3, last_index: 7 };
    let doubt = Problem::DoubtfulTail { log: B, first_index: 10, last_index: 10 };
    assert_eq!(problems, [Problem::BadCopy(Structure::Header), entries, doubt]);
    assert_eq!(
        report.findings[0].to_string(),
        "0000000001.log at byte 0: a copy of a file header is damaged; a running node mends it"
    );
    assert_eq!((report.logs[0].last_index, report.logs[0].damage[0].offsets.clone()), (10, 30..80));
    assert!(!report.is_sound() && rig.disk_image() == before);
}

#[test]
fn a_torn_tail_is_no_damage() {
    let mut rig = Rig::with_logs(tiny());
    rig.store.set_state(A, "<vote>".into());
    rig.commit();
    rig.find(b"<vote>").into_iter().for_each(|(path, position)| rig.host.flip_bit(path, position));
    let report = rig.inspect();
    assert!(report.is_sound() && report.findings[0].problem == Problem::TornTail);
}

#[test]
fn a_store_that_would_not_open_says_why() {
    let rig = rotten(1);
    rig.erase_block_of(A, 2);
    let report = rig.inspect();
    assert!(matches!(report.failure, Some(StoreError::Corrupt { .. })) && !report.files.is_empty());
    rig.host.wipe_disk();
    assert!(matches!(rig.inspect().failure, Some(StoreError::Io { action: "list", .. })));
}
