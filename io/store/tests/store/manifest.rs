//! Files that are cut, deleted or rolled back while the store is stopped.

use std::path::Path;
use std::time::Duration;

use corelog_store::{Config, Problem, StoreError, Structure};

use crate::rig::{A, Rig, entries, scrubbing, tiny};

const MANIFEST: &str = "/shard/manifest";

fn with_manifest(config: Config) -> Rig {
    let mut rig = Rig::with_logs(config);
    rig.store.keep_manifest();
    rig.settle();
    rig
}

/// Neither an opening nor an inspection takes the store for whole, and nothing changes.
#[track_caller]
fn assert_refused(rig: &mut Rig, file: impl AsRef<Path>, words: &str) {
    let before = rig.disk_image();
    for error in [rig.inspect().failure.expect("the inspection finds it"), rig.restart().unwrap_err()] {
        assert!(matches!(&error, StoreError::Corrupt { path, .. } if path == file.as_ref()), "{error}");
        assert!(
            error.to_string().contains(words) && error.to_string().contains("set the data directory aside"),
            "{error}"
        );
    }
    assert!(rig.disk_image() == before);
}

#[test]
fn no_loss_of_a_file_or_of_its_end_hides_an_entry() {
    for (last, checkpoint) in [(2, false), (2, true), (5, false), (9, true), (20, false), (20, true)] {
        let mut rig = with_manifest(tiny());
        rig.fill(1..last);
        if checkpoint {
            rig.checkpoint();
        }
        rig.fill([last]);
        rig.host.cut_power();
        let whole = rig.host.copy_files("/shard");
        for (path, size) in rig.file_sizes() {
            for len in [None, Some(0), Some(8192), Some(size / 2), Some(size - 4096)] {
                rig.host.cut_power();
                rig.host.roll_back(&whole);
                len.map_or_else(|| rig.host.delete_file(&path), |len| rig.host.cut_file(&path, len)).unwrap();
                let is_noticed = !rig.inspect().is_sound();
                match rig.restart() {
                    Ok(logs) => {
                        assert!(logs.iter().map(|log| log.last_index).eq([last; 2]), "{path:?} cut to {len:?}");
                        assert!(is_noticed || rig.read_all(A, 1) == Ok(entries(A, 1..=last)));
                    }
                    Err(error) => assert!(is_noticed && matches!(error, StoreError::Corrupt { .. }), "{error}"),
                }
            }
        }
    }
}

#[test]
fn a_log_file_that_was_cut_after_it_grew_is_refused() {
    let mut rig = with_manifest(Config::default());
    rig.fill(1..=60);
    rig.host.cut_power();
    let path = rig.files("log").remove(0);
    rig.host.cut_file(&path, 256 << 10).unwrap();
    assert_refused(&mut rig, path, "bytes to 262144");
}

#[test]
fn a_log_file_that_is_replaced_by_an_older_copy_of_the_same_length_is_refused() {
    let mut rig = with_manifest(Config::default());
    let copy = rig.host.copy_files(&rig.files("log")[0]);
    rig.fill(1..=3);
    rig.serve(Duration::from_secs(2));
    rig.host.cut_power();
    rig.host.roll_back(&copy);
    assert_refused(&mut rig, "/shard", "replaced by an older copy");
}

#[test]
fn a_deleted_checkpoint_is_refused() {
    let mut rig = with_manifest(Config::default());
    rig.checkpoint();
    rig.host.cut_power();
    let path = rig.files("checkpoint").remove(0);
    rig.host.delete_file(&path).unwrap();
    assert_refused(&mut rig, path, "it is missing");
}

#[test]
fn a_manifest_that_is_deleted_or_rolled_back_is_refused() {
    let mut rig = with_manifest(tiny());
    let copy = rig.host.copy_files(MANIFEST);
    rig.host.cut_power();
    rig.host.delete_file(MANIFEST).unwrap();
    assert_refused(&mut rig, MANIFEST, "it is missing");

    rig.host.roll_back(&copy);
    rig.restart().unwrap();
    let copy = rig.host.copy_files(MANIFEST);
    rig.fill(1..=20);
    rig.host.cut_power();
    rig.host.roll_back(&copy);
    assert_refused(&mut rig, MANIFEST, "older than the log files");
}

#[test]
fn a_running_store_mends_and_replaces_its_manifest() {
    let mut rig = with_manifest(scrubbing());
    rig.serve(Duration::from_secs(3));
    for position in [9, 4096 + 9] {
        rig.host.flip_bit(MANIFEST, position);
        rig.scrub();
    }
    rig.host.cut_power();
    assert!(rig.inspect().is_sound());
    rig.host.flip_bit(MANIFEST, 9);
    assert_eq!(rig.inspect().findings[0].problem, Problem::BadCopy(Structure::Manifest));
    rig.restart().unwrap();
    rig.host.delete_file(MANIFEST).unwrap();
    rig.serve(Duration::from_secs(3));
    rig.restart().unwrap();
}

#[test]
fn a_log_file_grows_without_a_descriptor_while_the_manifest_waits_for_one() {
    let mut rig = Rig::with_logs(Config::default());
    rig.host.exhaust_descriptors(true);
    rig.store.keep_manifest();
    rig.fill(1..=60);
    rig.host.exhaust_descriptors(false);
    rig.settle();
    rig.host.exhaust_descriptors(true);
    rig.fill(61..=200);
    rig.host.exhaust_descriptors(false);
    assert_eq!(rig.restart().unwrap()[0].last_index, 200);
}

#[test]
fn a_store_has_none_until_it_is_asked() {
    let mut rig = Rig::with_logs(tiny());
    rig.fill(1..=20);
    rig.checkpoint();
    rig.restart().unwrap();
    assert!(rig.host.file_size(MANIFEST).is_err());
    assert!(rig.files("log").iter().all(|path| rig.host.read_file_at(path, 38, 1).unwrap() == [0]));
}
