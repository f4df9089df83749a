//! Group commit, marks, checkpoints and failed writes.

use std::time::Duration;

use bytes::Bytes;
use corelog_store::{Base, Config, Entry, Event, LogId, StoreError};

use crate::fixture::{A, B, TestHost, entries, entry, snapshot, tiny};

fn large(index: u64, len: usize) -> Entry {
    Entry { payload: vec![index as u8; len].into(), ..entry(A, index) }
}

#[test]
fn a_small_round_of_several_logs_is_one_write_of_two_sectors() {
    let mut test = TestHost::with_logs(Config::default());
    let before = test.sim.stats();
    test.store.set_state(A, Bytes::from_static(b"vote"));
    test.fill([1]);
    let after = test.sim.stats();
    assert_eq!((after.disk_writes - before.disk_writes, after.bytes_written - before.bytes_written), (1, 8192));
}

#[test]
fn an_idle_store_writes_one_mark_and_then_nothing() {
    let mut test = TestHost::with_logs(Config::default());
    assert!(!test.store.is_idle());
    assert_eq!(test.store.deadline(), Some(test.sim.now() + test.config.idle_mark_after));
    let before = test.sim.stats().disk_writes;
    test.settle();
    test.wait(60_000);
    test.settle();
    assert_eq!(test.sim.stats().disk_writes, before + 1);
    assert_eq!((test.store.deadline(), test.store.backlog(), test.store.writing_since()), (None, 0, None));
    assert!(test.store.staged() <= test.store.durable());
}

#[test]
fn an_empty_store_stays_small_over_many_restarts() {
    let mut test = TestHost::new(1, Config { reserve_bytes: 0, ..Config::default() });
    for _ in 0..5 {
        assert_eq!(test.restart().unwrap(), []);
        test.checkpoint();
    }
    assert!(test.host.disk_usage() < 300 << 10);
}

#[test]
fn small_rounds_join_while_a_write_is_in_flight() {
    let mut test = TestHost::with_logs(Config::default());
    let before = test.sim.stats().disk_writes;
    for index in 1..=20 {
        test.store.append(A, entry(A, index));
        test.flush();
    }
    test.commit();
    assert_eq!(test.sim.stats().disk_writes, before + 2);
}

#[test]
fn a_block_joins_those_in_flight_only_when_it_is_as_large_as_they_are() {
    let mut test = TestHost::with_logs(Config { large_block_bytes: 10_000, ..Config::default() });
    let before = test.sim.stats().disk_writes;
    test.host.hang_disk(true);
    let writes = [(1, 40_000), (2, 30_000), (3, 30_000)].map(|(index, len)| {
        test.store.append(A, large(index, len));
        test.flush();
        test.wait(10);
        test.sim.stats().disk_writes - before
    });
    assert_eq!(writes, [1, 1, 2]);
}

#[test]
fn zeros_go_ahead_of_small_blocks_only_and_never_land_on_one() {
    let written_for = |len: usize, prime_bytes| {
        let mut test = TestHost::with_logs(Config { prime_bytes, ..Config::default() });
        test.sim.set_disk_latency(Duration::from_micros(1)..=Duration::from_millis(5));
        let all: Vec<_> = (1..=200).map(|index| large(index, len)).collect();
        test.write(A, all.clone());
        let written = test.sim.stats().bytes_written;
        test.restart().unwrap();
        assert!(test.read_all(A, 1).unwrap() == all);
        written
    };
    assert!(written_for(100, 16 << 10) > written_for(100, 0) * 3 / 2);
    assert_eq!(written_for(40_000, 16 << 10), written_for(40_000, 0));
}

#[test]
fn large_blocks_fly_together_and_a_hung_disk_shows() {
    let mut test = TestHost::with_logs(Config { large_block_bytes: 1000, writes_in_flight: 3, ..Config::default() });
    let (before, durable, since) = (test.sim.stats().disk_writes, test.store.durable(), test.sim.now());
    test.host.hang_disk(true);
    for index in 1..=5 {
        test.store.append(A, large(index, 16_000));
        test.flush();
        test.wait(10);
    }
    assert_eq!(test.sim.stats().disk_writes, before + 3);
    assert_eq!((test.store.durable(), test.store.writing_since()), (durable, Some(since)));
    assert!(test.store.backlog() > 80_000);
    test.host.hang_disk(false);
    test.commit();
    assert_eq!(test.store.backlog(), 0);
}

/// Starts a write of entry 1 that takes a second, while later operations take a millisecond.
fn start_slow_write(test: &mut TestHost) {
    test.sim.set_disk_latency(Duration::from_secs(1)..=Duration::from_secs(1));
    test.store.append(A, entry(A, 1));
    test.flush();
    test.wait(1);
    test.sim.set_disk_latency(Duration::from_millis(1)..=Duration::from_millis(1));
}

#[test]
fn a_block_is_not_durable_before_the_one_it_overtook() {
    let mut test = TestHost::with_logs(Config { large_block_bytes: 0, ..Config::default() });
    let durable = test.store.durable();
    start_slow_write(&mut test);
    test.store.append(A, entry(A, 2));
    test.flush();
    test.wait(500);
    assert_eq!((test.find(&entry(A, 2).payload).len(), test.store.durable()), (1, durable));
    test.wait(600);
    assert_eq!(test.store.durable(), test.store.staged());
}

#[test]
fn a_checkpoint_is_not_valid_before_the_blocks_it_describes_are_durable() {
    let mut test = TestHost::with_logs(Config::default());
    start_slow_write(&mut test);
    test.store.checkpoint();
    for _ in 0..50 {
        test.wait(10);
        test.flush();
    }
    assert_eq!((test.files("tmp").len(), test.files("checkpoint").len()), (1, 0));
    test.settle();
    assert_eq!((test.files("tmp").len(), test.files("checkpoint").len()), (0, 1));
}

#[test]
fn a_failed_write_is_reported_and_never_retried() {
    let mut test = TestHost::with_logs(Config::default());
    let durable = test.store.durable();
    test.host.fail_writes(true);
    test.store.append(A, entry(A, 1));
    let events = test.run(|_, events| !events.is_empty());
    assert!(matches!(events[..], [Event::Failed(StoreError::Io { action: "write", .. })]));

    test.host.fail_writes(false);
    let writes = test.sim.stats().disk_writes;
    test.store.append(A, large(2, 1 << 20));
    test.flush();
    test.wait(1000);
    assert_eq!((test.sim.stats().disk_writes, test.store.durable()), (writes, durable));
    assert!(!test.store.is_idle());
}

#[test]
fn the_largest_payload_and_a_large_snapshot_fit_in_tiny_files() {
    let mut test = TestHost::with_logs(tiny());
    let snapshot = corelog_store::Snapshot { index: 9, data: vec![5; 3 << 20].into() };
    let entry = large(1, corelog_store::MAX_PAYLOAD);
    test.store.append(A, entry.clone());
    test.store.install(B, Base { index: 4, term: 2 }, snapshot.clone());
    test.commit();
    for _ in ["from the log", "from a checkpoint"] {
        let logs = test.restart().unwrap();
        assert!(logs[1].snapshot.as_ref() == Some(&snapshot) && logs[1].last_index == 4);
        assert!(test.read_all(A, 1).unwrap() == std::slice::from_ref(&entry));
        test.checkpoint();
    }
}

#[test]
fn a_checkpoint_falls_due_once_and_later_when_it_is_large() {
    let mut test = TestHost::with_logs(Config { checkpoint_bytes: 100_000, ..Config::default() });
    let mut index = 0;
    let mut announcements = |test: &mut TestHost, blocks| {
        let mut events = Vec::new();
        for _ in 0..blocks {
            index += 1;
            test.store.append(A, large(index, 30_000));
            events.extend(test.commit());
        }
        events.iter().filter(|event| matches!(event, Event::CheckpointDue)).count()
    };
    assert_eq!([announcements(&mut test, 2), announcements(&mut test, 10)], [0, 1]);
    test.store.set_state(B, vec![0; 20_000].into());
    test.checkpoint();
    assert_eq!([announcements(&mut test, 25), announcements(&mut test, 10)], [0, 1]);
}

#[test]
fn a_checkpoint_of_many_logs_is_exact_while_they_keep_changing() {
    let mut test = TestHost::new(3, Config::default());
    let ids: Vec<_> = (0..3000).map(|group| LogId { group, replica: 1 }).collect();
    ids.iter().for_each(|id| test.store.set_state(*id, Bytes::new()));
    let mut last_indexes = vec![0; ids.len()];
    let mut random = fastrand::Rng::with_seed(3);
    test.store.checkpoint();
    while test.files("checkpoint").is_empty() {
        let log = random.usize(..ids.len());
        last_indexes[log] += 1;
        test.store.append(ids[log], entry(ids[log], last_indexes[log]));
        test.flush();
        test.sim.step();
    }
    test.commit();
    assert_eq!(test.restart().unwrap().iter().map(|log| log.last_index).collect::<Vec<_>>(), last_indexes);
}

#[test]
fn a_checkpoint_barely_grows_with_the_data() {
    let mut test = TestHost::with_logs(tiny());
    test.fill(1..=1000);
    test.store.set_snapshot(A, snapshot(1000), Base { index: 400, term: 1 });
    test.checkpoint();
    assert!(test.files("log").len() > 100);
    let [checkpoint] = test.files("checkpoint").try_into().unwrap();
    assert!(test.host.file_size(checkpoint).unwrap() <= 8 * 4096);

    let reads = test.sim.stats().disk_reads;
    let logs = test.restart().unwrap();
    assert!(test.sim.stats().disk_reads - reads < 20, "start-up opens no sealed file");
    assert_eq!((logs[0].base.index, &logs[0].terms[..]), (400, &[(401, 1)][..]));
    assert_eq!(test.read_all(A, 401).unwrap(), entries(A, 401..=1000));
    assert_eq!(test.read_all(B, 1).unwrap(), entries(B, 1..=1000));
}
