//! Deleted entries leave every file in time, and nothing else does.

use std::time::Duration;

use corelog_store::{Base, Config, LogId};

use super::{ERASE_WITHIN, kept, reclaiming, sized};
use crate::fixture::{A, B, TestHost, entries, entry, snapshot};

fn on_disk(test: &TestHost, log: LogId, indexes: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let image: Vec<u8> = test.disk_image().into_iter().flat_map(|(_, bytes)| bytes).collect();
    let text = String::from_utf8_lossy(&image);
    indexes.into_iter().filter(|index| text.contains(&format!("<entry {index} of {}>", log.group))).collect()
}

#[test]
fn what_is_deleted_in_a_mostly_live_file_is_zeroed_in_place() {
    for file_size in [64 << 10, 16 << 20] {
        let mut test = TestHost::mixed(Config { file_size, ..reclaiming() });
        test.store.remove(A);
        test.serve(Duration::from_secs(1));
        assert_eq!(on_disk(&test, A, 1..=40).len(), 40);
        test.serve(ERASE_WITHIN - Duration::from_secs(1));
        assert_eq!(on_disk(&test, A, 1..=40), []);
        let stats = test.store.stats();
        assert!(stats.rewritten_bytes < 64 << 10 && stats.erased_bytes <= 40 * 8192, "{stats:?}");
        test.restart().unwrap();
        assert_eq!(test.read_all(B, 1).unwrap(), (1..=40).map(|index| sized(B, index, 11_700)).collect::<Vec<_>>());
        assert_eq!(test.inspect().findings, []);
    }
}

#[test]
fn entries_that_share_an_extent_with_live_ones_are_erased() {
    let mut test = TestHost::with_logs(reclaiming());
    for index in 1..=60 {
        test.store.append(A, entry(A, index));
        if index % 10 == 0 {
            test.write(B, [sized(B, index / 10, 40_000)]);
        }
    }
    test.checkpoint();
    test.trim(A, 14);
    test.store.truncate(A, 47);
    test.serve(ERASE_WITHIN);
    assert_eq!(on_disk(&test, A, 1..=60), Vec::from_iter(15..=46));
    test.restart().unwrap();
    assert_eq!(test.read_all(A, 15).unwrap(), entries(A, 15..=46));
}

#[test]
fn spare_and_recycled_files_lose_their_old_contents() {
    for blocks in [0, 3, 5, 9] {
        let mut test = TestHost::mixed(reclaiming());
        test.trim(A, 40);
        test.trim(B, 40);
        test.serve(Duration::from_secs(1));
        test.fill(41..41 + blocks);
        assert!(!on_disk(&test, B, 1..=36).is_empty());
        test.serve(ERASE_WITHIN - Duration::from_secs(2));
        assert_eq!([A, B].map(|log| on_disk(&test, log, 1..=40)), [[], []]);
        assert_eq!(test.read_all(A, 41).unwrap(), entries(A, 41..41 + blocks));
    }
}

#[test]
fn a_crash_at_any_time_of_an_erasure_loses_nothing_and_the_erasure_goes_on() {
    for writes in 0.. {
        let mut test = TestHost::with_logs(Config { erase_within: Duration::from_millis(300), ..reclaiming() });
        test.mix(1..=8);
        test.trim(A, 5);
        test.checkpoint();
        let (goal, end) = (test.sim.stats().disk_writes + writes, test.sim.now() + Duration::from_millis(300));
        while test.sim.stats().disk_writes < goal && test.sim.now() < end {
            test.serve(Duration::from_micros(100));
        }
        let is_over = test.sim.now() >= end;
        test.restart().unwrap();
        test.serve(Duration::from_millis(300));
        assert_eq!((on_disk(&test, A, 1..=8), test.read_all(A, 6).unwrap()), (vec![6, 7, 8], kept(6..=8)));
        assert_eq!(test.read_all(B, 1).unwrap().len(), 8);
        if is_over {
            return assert!(writes > 10);
        }
    }
}

#[test]
fn a_moved_start_is_saved_by_itself_and_then_the_store_rests() {
    let mut test = TestHost::mixed(reclaiming());
    let checkpoints = test.store.stats().checkpoints;
    (1..=3).for_each(|index| test.trim(A, index));
    test.serve(Duration::from_secs(1));
    assert_eq!(test.store.stats().checkpoints, checkpoints + 1);
    test.serve(ERASE_WITHIN);
    let before = test.sim.stats();
    test.serve(1000 * ERASE_WITHIN);
    assert_eq!((test.sim.stats().disk_writes, test.sim.stats().polls), (before.disk_writes, before.polls));
    assert_eq!(test.restart().unwrap()[0].base.index, 3);
    let before = test.sim.stats();
    test.serve(10 * ERASE_WITHIN);
    assert_eq!(test.sim.stats().disk_writes, before.disk_writes);
}

#[test]
fn an_install_that_drops_no_entry_is_no_deletion() {
    let mut test = TestHost::with_logs(reclaiming());
    test.store.install(A, Base { index: 5, term: 1 }, snapshot(5));
    test.serve(ERASE_WITHIN);
    assert_eq!(test.store.stats().checkpoints, 0);
}

#[test]
fn an_erasure_that_runs_out_of_descriptors_is_tried_again() {
    for millis in (0..160).step_by(20) {
        // More files than are kept open, and no page in memory.
        let mut test = TestHost::with_logs(Config { index_cache_bytes: 0, ..reclaiming() });
        test.mix(1..=150);
        test.checkpoint();
        test.trim(A, 140);
        test.serve(ERASE_WITHIN / 3 + Duration::from_millis(millis));
        test.host.exhaust_descriptors(true);
        test.serve(Duration::from_secs(1));
        test.host.exhaust_descriptors(false);
        test.serve(ERASE_WITHIN / 2);
        let image = test.disk_image();
        let dots = image.iter().map(|(_, bytes)| bytes.chunks(512).filter(|chunk| **chunk == [b'.'; 512]).count());
        assert!(dots.sum::<usize>() * 512 <= 150 * 11_700 + 10 * 3900, "after {millis} ms");
    }
}

#[test]
fn a_truncation_is_durable_by_its_block_and_brings_no_checkpoint_forward() {
    let mut test = TestHost::with_logs(reclaiming());
    test.fill(1..=3);
    test.store.truncate(A, 3);
    test.serve(Duration::from_secs(1));
    assert_eq!(test.store.stats().checkpoints, 0);
}
