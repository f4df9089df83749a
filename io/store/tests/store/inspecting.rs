//! Inspecting a stopped store.

use corelog_store::{Base, Problem, StoreError, Structure};

use crate::fixture::{A, B, TestHost, snapshot, tiny};
use crate::repair::rotten;

#[test]
fn a_sound_store_is_listed() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=9);
    test.store.set_snapshot(A, snapshot(4), Base { index: 4, term: 1 });
    test.checkpoint();
    test.host.kill();
    let report = test.inspect();
    assert!(report.is_sound() && report.findings.is_empty());
    let logs: Vec<_> =
        report.logs.into_iter().map(|log| (log.id, log.base.index, log.last_index, log.offsets, log.bytes)).collect();
    assert_eq!(logs, [(A, 4, 9, 50..100, 5 * 47), (B, 0, 9, 10..100, 9 * 47)]);
    assert_eq!(report.files.len(), test.host.files().len());
    assert_eq!(report.files.iter().map(|file| file.bytes).sum::<u64>(), test.host.disk_usage());
}

#[test]
fn damage_and_a_doubtful_tail_are_placed_and_nothing_changes() {
    let mut test = rotten(1);
    test.fill([10]);
    test.rot(B, 10);
    test.host.flip_bit(&test.files("log")[0], 9);
    test.host.cut_power();
    let before = test.disk_image();
    // Even a sync would fail.
    test.host.fail_writes(true);
    let report = test.inspect();
    let problems: Vec<_> = report.findings.iter().map(|finding| finding.problem.clone()).collect();
    let entries = Problem::Entries { log: A, first_index: 3, last_index: 7 };
    let doubt = Problem::DoubtfulTail { log: B, first_index: 10, last_index: 10 };
    assert_eq!(problems, [Problem::BadCopy(Structure::Header), entries, doubt]);
    assert_eq!(
        report.findings[0].to_string(),
        "0000000001.log at byte 0: a copy of a file header is damaged; a running node mends it"
    );
    assert_eq!((report.logs[0].last_index, report.logs[0].damage[0].offsets.clone()), (10, 30..80));
    assert!(!report.is_sound() && test.disk_image() == before);
}

#[test]
fn a_torn_tail_is_no_damage() {
    let mut test = TestHost::with_logs(tiny());
    test.vote(A, "<vote>");
    test.flip_all(b"<vote>");
    let report = test.inspect();
    assert!(report.is_sound() && report.findings[0].problem == Problem::TornTail);
}

#[test]
fn a_store_that_would_not_open_says_why() {
    let test = rotten(1);
    test.erase_block_of(A, 2);
    let report = test.inspect();
    assert!(matches!(report.failure, Some(StoreError::Corrupt { .. })) && !report.files.is_empty());
    test.host.wipe_disk();
    assert!(matches!(test.inspect().failure, Some(StoreError::Io { action: "list", .. })));
}
