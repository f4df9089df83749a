//! Bytes written, space used and requests made, as the simulated disk counts them.

use std::time::Duration;

use bytes::Bytes;
use corelog_store::{Config, Entry, Event, LogId, Read, ReadFrom};

use super::reclaiming;
use crate::fixture::{TestHost, entry};

const FILE: u64 = 4 << 20;

fn logs(count: u64) -> Vec<LogId> {
    (0..count).map(|group| LogId { group, replica: 1 }).collect()
}

fn host_with(logs: &[LogId], config: Config) -> TestHost {
    let mut test = TestHost::new(1, Config { file_size: FILE, checkpoint_bytes: FILE, ..config });
    logs.iter().for_each(|log| test.store.set_state(*log, Bytes::new()));
    test
}

fn append_to_all(test: &mut TestHost, logs: &[LogId], index: u64, payload: &Bytes) {
    logs.iter().for_each(|log| test.store.append(*log, Entry { payload: payload.clone(), ..entry(*log, index) }));
}

/// Writes 32 files, and keeps four of them but for the first `lasting` of 8 logs. Returns the bytes written for each
/// byte of payload, and the most space used for each byte that is live, beside the spare bytes.
fn steady_state(lasting: usize) -> (f64, f64) {
    const BATCH: u64 = 64 << 10;
    const WINDOW: u64 = 4 * FILE / (8 * BATCH);
    let (logs, payload) = (logs(8), Bytes::from(vec![7; BATCH as usize]));
    let mut test = host_with(&logs, Config { reclaim_after: Duration::from_secs(1), ..reclaiming() });
    let mut space = 0.0;
    for index in 1..=8 * WINDOW {
        append_to_all(&mut test, &logs, index, &payload);
        logs[lasting..].iter().filter(|_| index > WINDOW).for_each(|log| test.trim(*log, index - WINDOW));
        test.serve(Duration::from_millis(20));
        let live = (lasting as u64 * index + (8 - lasting as u64) * index.min(WINDOW)) * BATCH;
        let stats = test.store.stats();
        assert!(stats.spare_bytes <= 4 * FILE && stats.live_bytes.abs_diff(live) < FILE / 2, "{stats:?}");
        if index > 2 * WINDOW {
            space = f64::max(space, stats.disk_bytes.saturating_sub(stats.spare_bytes) as f64 / live as f64);
        }
    }
    test.serve(Duration::from_secs(5));
    let stats = test.store.stats();
    assert!(stats.written_bytes == test.sim.stats().bytes_written && stats.recycled_files > 16, "{stats:?}");
    assert!(test.host.disk_usage() < stats.disk_bytes + stats.disk_bytes / 10, "{stats:?}");
    (stats.written_bytes as f64 / (64 * WINDOW * BATCH) as f64, space)
}

#[test]
fn with_one_retention_for_all_data_is_written_once() {
    let (written, space) = steady_state(0);
    assert!(written <= 1.1 && space <= 1.5, "{written}, {space}");
}

#[test]
fn a_quarter_that_is_kept_is_copied_once() {
    let (written, space) = steady_state(2);
    assert!(written <= 1.5 && space <= 1.5, "{written}, {space}");
}

#[test]
fn logs_that_come_and_go_leave_nothing_behind() {
    let mut test = host_with(&[], reclaiming());
    for replica in 0..4 {
        let logs: Vec<_> = (0..3000).map(|group| LogId { group, replica }).collect();
        logs.iter().for_each(|log| test.store.set_state(*log, Bytes::from_static(b"state")));
        append_to_all(&mut test, &logs, 1, &Bytes::from_static(b"record"));
        test.checkpoint();
        logs.iter().for_each(|log| test.store.remove(*log));
        test.serve(super::ERASE_WITHIN);
        assert!(test.host.disk_usage() < 1 << 20 && test.host.files().len() <= 3, "{:?}", test.file_sizes());
        assert_eq!(test.store.stats().live_bytes, 0);
    }
}

#[test]
fn a_slow_log_with_a_moving_start_does_not_pile_up_small_files() {
    let logs = logs(2);
    let mut test = host_with(&logs, Config { erase_within: Duration::MAX, ..reclaiming() });
    for index in 1..=600 {
        append_to_all(&mut test, &logs, index, &Bytes::from(vec![1; 3900]));
        test.commit();
        if index % 4 == 0 {
            test.trim(logs[0], index / 4);
            test.serve(Duration::from_secs(1));
        }
    }
    assert!(test.store.stats().checkpoints >= 150 && test.host.files().len() < 80);
    assert_eq!(test.read_all(logs[1], 1).unwrap().len(), 600);
}

fn interleaved(logs: &[LogId], batches: u64) -> TestHost {
    let mut test = host_with(logs, Config { cache_bytes: 1 << 20, reads_in_flight: 32, ..reclaiming() });
    for index in 1..=batches {
        append_to_all(&mut test, logs, index, &Bytes::from(vec![1; 10_000]));
        test.commit();
    }
    test.checkpoint();
    test
}

#[test]
fn cold_reads_of_neighbours_share_requests_and_leave_the_cache_alone() {
    let logs = logs(96);
    let mut test = interleaved(&logs, 10);
    let before = test.store.stats();
    logs.iter()
        .for_each(|log| assert!(matches!(test.store.read(*log, ReadFrom::Index(1), 8, usize::MAX), Read::Pending(_))));
    let events = test.run(|_, events| events.iter().filter(|event| matches!(event, Event::Read { .. })).count() == 96);
    assert!(
        events.iter().all(|event| !matches!(event, Event::Read { result, .. } if result.as_ref().unwrap().len() != 8))
    );
    let (requests, bytes) =
        (test.store.stats().disk_reads - before.disk_reads, test.store.stats().read_bytes - before.read_bytes);
    assert!(requests < 96 * 8 / 2 && bytes < 96 * 8 * 12_500, "{requests}, {bytes}");
    assert!(
        logs.iter().all(|log| matches!(test.store.read(*log, ReadFrom::Index(10), 10, usize::MAX), Read::Ready(_)))
    );
}

#[test]
fn a_reader_that_goes_on_in_order_is_read_ahead_for() {
    let logs = logs(4);
    let mut test = interleaved(&logs, 80);
    for first in (1..40).step_by(4) {
        let requests = test.store.stats().disk_reads;
        let read = test.store.read(logs[1], ReadFrom::Offset(10 * first), 80, 4 * 10_033);
        let Read::Pending(id) = read else { panic!("it was cached") };
        let start = test.sim.now();
        let indexes: Vec<_> = test.finish_read(id).unwrap().iter().map(|entry| entry.index).collect();
        assert_eq!(indexes, Vec::from_iter(first..first + 4));
        assert_eq!(test.sim.now() == start, first > 5, "only the first two wait for the disk");
        test.wait(50);
        assert!(first <= 5 || test.store.stats().disk_reads - requests <= 6);
    }
}
