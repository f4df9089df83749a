//! Files that are cut, deleted or rolled back while the store is stopped.

use std::path::Path;
use std::time::Duration;

use corelog_store::{Config, Problem, StoreError, Structure};

use crate::fixture::{A, TestHost, entries, scrubbing, tiny};

const MANIFEST: &str = "/shard/manifest";

fn with_manifest(config: Config) -> TestHost {
    let mut test = TestHost::with_logs(config);
    test.store.keep_manifest();
    test.settle();
    test
}

/// Both an opening and an inspection must detect the loss, and change nothing.
#[track_caller]
fn assert_refused(test: &mut TestHost, file: impl AsRef<Path>, words: &str) {
    let before = test.disk_image();
    for error in [test.inspect().failure.expect("the inspection finds it"), test.restart().unwrap_err()] {
        assert!(matches!(&error, StoreError::Corrupt { path, .. } if path == file.as_ref()), "{error}");
        assert!(
            error.to_string().contains(words) && error.to_string().contains("set the data directory aside"),
            "{error}"
        );
    }
    assert!(test.disk_image() == before);
}

#[test]
fn no_loss_of_a_file_or_of_its_end_hides_an_entry() {
    for (last, checkpoint) in [(2, false), (2, true), (5, false), (9, true), (20, false), (20, true)] {
        let mut test = with_manifest(tiny());
        test.fill(1..last);
        if checkpoint {
            test.checkpoint();
        }
        test.fill([last]);
        test.host.cut_power();
        let whole = test.host.copy_files("/shard");
        for (path, size) in test.file_sizes() {
            for len in [None, Some(0), Some(8192), Some(size / 2), Some(size - 4096)] {
                test.host.cut_power();
                test.host.roll_back(&whole);
                len.map_or_else(|| test.host.delete_file(&path), |len| test.host.cut_file(&path, len)).unwrap();
                let is_noticed = !test.inspect().is_sound();
                match test.restart() {
                    Ok(logs) => {
                        assert!(logs.iter().map(|log| log.last_index).eq([last; 2]), "{path:?} cut to {len:?}");
                        assert!(is_noticed || test.read_all(A, 1) == Ok(entries(A, 1..=last)));
                    }
                    Err(error) => assert!(is_noticed && matches!(error, StoreError::Corrupt { .. }), "{error}"),
                }
            }
        }
    }
}

#[test]
fn a_log_file_that_was_cut_after_it_grew_is_refused() {
    let mut test = with_manifest(Config::default());
    test.fill(1..=60);
    test.host.cut_power();
    let path = test.files("log").remove(0);
    test.host.cut_file(&path, 256 << 10).unwrap();
    assert_refused(&mut test, path, "bytes to 262144");
}

#[test]
fn a_log_file_that_is_replaced_by_an_older_copy_of_the_same_length_is_refused() {
    let mut test = with_manifest(Config::default());
    let copy = test.host.copy_files(&test.files("log")[0]);
    test.fill(1..=3);
    test.serve(Duration::from_secs(2));
    test.host.cut_power();
    test.host.roll_back(&copy);
    assert_refused(&mut test, "/shard", "replaced by an older copy");
}

#[test]
fn a_deleted_checkpoint_is_refused() {
    let mut test = with_manifest(Config::default());
    test.checkpoint();
    test.host.cut_power();
    let path = test.files("checkpoint").remove(0);
    test.host.delete_file(&path).unwrap();
    assert_refused(&mut test, path, "it is missing");
}

#[test]
fn a_manifest_that_is_deleted_or_rolled_back_is_refused() {
    let mut test = with_manifest(tiny());
    let copy = test.host.copy_files(MANIFEST);
    test.host.cut_power();
    test.host.delete_file(MANIFEST).unwrap();
    assert_refused(&mut test, MANIFEST, "it is missing");

    test.host.roll_back(&copy);
    test.restart().unwrap();
    let copy = test.host.copy_files(MANIFEST);
    test.fill(1..=20);
    test.host.cut_power();
    test.host.roll_back(&copy);
    assert_refused(&mut test, MANIFEST, "older than the log files");
}

#[test]
fn a_running_store_mends_and_replaces_its_manifest() {
    let mut test = with_manifest(scrubbing());
    test.serve(Duration::from_secs(3));
    for position in [9, 4096 + 9] {
        test.host.flip_bit(MANIFEST, position);
        test.scrub();
    }
    test.host.cut_power();
    assert!(test.inspect().is_sound());
    test.host.flip_bit(MANIFEST, 9);
    assert_eq!(test.inspect().findings[0].problem, Problem::BadCopy(Structure::Manifest));
    test.restart().unwrap();
    test.host.delete_file(MANIFEST).unwrap();
    test.serve(Duration::from_secs(3));
    test.restart().unwrap();
}

#[test]
fn a_log_file_grows_without_a_descriptor_while_the_manifest_waits_for_one() {
    let mut test = TestHost::with_logs(Config::default());
    test.host.exhaust_descriptors(true);
    test.store.keep_manifest();
    test.fill(1..=60);
    test.host.exhaust_descriptors(false);
    test.settle();
    test.host.exhaust_descriptors(true);
    test.fill(61..=200);
    test.host.exhaust_descriptors(false);
    assert_eq!(test.restart().unwrap()[0].last_index, 200);
}

#[test]
fn a_store_has_none_until_it_is_asked() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=20);
    test.checkpoint();
    test.restart().unwrap();
    assert!(test.host.file_size(MANIFEST).is_err());
    assert!(test.files("log").iter().all(|path| test.host.read_file_at(path, 38, 1).unwrap() == [0]));
}
