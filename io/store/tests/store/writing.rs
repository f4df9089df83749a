//! Group commit, marks, checkpoints and failed writes.

use std::time::Duration;

use bytes::Bytes;
use corelog_store::{Base, Config, Entry, Event, LogId, StoreError};

use crate::rig::{A, B, Rig, entries, entry, snapshot, tiny};

fn large(index: u64, len: usize) -> Entry {
    Entry { payload: vec![index as u8; len].into(), ..entry(A, index) }
}

#[test]
fn a_small_round_of_several_logs_is_one_write_of_two_sectors() {
    let mut rig = Rig::with_logs(Config::default());
    let before = rig.sim.stats();
    rig.store.set_state(A, Bytes::from_static(b"vote"));
    rig.fill([1]);
    let after = rig.sim.stats();
    assert_eq!((after.disk_writes - before.disk_writes, after.bytes_written - before.bytes_written), (1, 8192));
}

#[test]
fn an_idle_store_writes_one_mark_and_then_nothing() {
    let mut rig = Rig::with_logs(Config::default());
    assert!(!rig.store.is_idle());
    assert_eq!(rig.store.deadline(), Some(rig.sim.now() + rig.config.idle_mark_after));
    let before = rig.sim.stats().disk_writes;
    rig.settle();
    rig.wait(60_000);
    rig.settle();
    assert_eq!(rig.sim.stats().disk_writes, before + 1);
    assert_eq!((rig.store.deadline(), rig.store.backlog(), rig.store.writing_since()), (None, 0, None));
    assert!(rig.store.staged() <= rig.store.durable());
}

#[test]
fn an_empty_store_stays_small_over_many_restarts() {
    let mut rig = Rig::new(1, Config { reserve_bytes: 0, ..Config::default() });
    for _ in 0..5 {
        assert_eq!(rig.restart().unwrap(), []);
        rig.checkpoint();
    }
    assert!(rig.host.disk_usage() < 300 << 10);
}

#[test]
fn small_rounds_join_while_a_write_is_in_flight() {
    let mut rig = Rig::with_logs(Config::default());
    let before = rig.sim.stats().disk_writes;
    for index in 1..=20 {
        rig.store.append(A, entry(A, index));
        rig.flush();
    }
    rig.commit();
    assert_eq!(rig.sim.stats().disk_writes, before + 2);
}

#[test]
fn a_block_joins_those_in_flight_only_when_it_is_as_large_as_they_are() {
    let mut rig = Rig::with_logs(Config { large_block_bytes: 10_000, ..Config::default() });
    let before = rig.sim.stats().disk_writes;
    rig.host.hang_disk(true);
    let writes = [(1, 40_000), (2, 30_000), (3, 30_000)].map(|(index, len)| {
        rig.store.append(A, large(index, len));
        rig.flush();
        rig.wait(10);
        rig.sim.stats().disk_writes - before
    });
    assert_eq!(writes, [1, 1, 2]);
}

#[test]
fn zeros_go_ahead_of_small_blocks_only_and_never_land_on_one() {
    let written_for = |len: usize, prime_bytes| {
        let mut rig = Rig::with_logs(Config { prime_bytes, ..Config::default() });
        rig.sim.set_disk_latency(Duration::from_micros(1)..=Duration::from_millis(5));
        let all: Vec<_> = (1..=200).map(|index| large(index, len)).collect();
        for entry in &all {
            rig.store.append(A, entry.clone());
            rig.commit();
        }
        let written = rig.sim.stats().bytes_written;
        rig.restart().unwrap();
        assert!(rig.read_all(A, 1).unwrap() == all);
        written
    };
    assert!(written_for(100, 16 << 10) > written_for(100, 0) * 3 / 2);
    assert_eq!(written_for(40_000, 16 << 10), written_for(40_000, 0));
}

#[test]
fn large_blocks_fly_together_and_a_hung_disk_shows() {
    let mut rig = Rig::with_logs(Config { large_block_bytes: 1000, writes_in_flight: 3, ..Config::default() });
    let (before, durable, since) = (rig.sim.stats().disk_writes, rig.store.durable(), rig.sim.now());
    rig.host.hang_disk(true);
    for index in 1..=5 {
        rig.store.append(A, large(index, 16_000));
        rig.flush();
        rig.wait(10);
    }
    assert_eq!(rig.sim.stats().disk_writes, before + 3);
    assert_eq!((rig.store.durable(), rig.store.writing_since()), (durable, Some(since)));
    assert!(rig.store.backlog() > 80_000);
    rig.host.hang_disk(false);
    rig.commit();
    assert_eq!(rig.store.backlog(), 0);
}

/// Starts a write of entry 1 that takes a second, while later operations take a millisecond.
fn start_slow_write(rig: &mut Rig) {
    rig.sim.set_disk_latency(Duration::from_secs(1)..=Duration::from_secs(1));
    rig.store.append(A, entry(A, 1));
    rig.flush();
    rig.wait(1);
    rig.sim.set_disk_latency(Duration::from_millis(1)..=Duration::from_millis(1));
}

#[test]
fn a_block_is_not_durable_before_the_one_it_overtook() {
    let mut rig = Rig::with_logs(Config { large_block_bytes: 0, ..Config::default() });
    let durable = rig.store.durable();
    start_slow_write(&mut rig);
    rig.store.append(A, entry(A, 2));
    rig.flush();
    rig.wait(500);
    assert_eq!((rig.find(&entry(A, 2).payload).len(), rig.store.durable()), (1, durable));
    rig.wait(600);
    assert_eq!(rig.store.durable(), rig.store.staged());
}

#[test]
fn a_checkpoint_is_not_valid_before_the_blocks_it_describes_are_durable() {
    let mut rig = Rig::with_logs(Config::default());
    start_slow_write(&mut rig);
    rig.store.checkpoint();
    for _ in 0..50 {
        rig.wait(10);
        rig.flush();
    }
    assert_eq!((rig.files("tmp").len(), rig.files("checkpoint").len()), (1, 0));
    rig.settle();
    assert_eq!((rig.files("tmp").len(), rig.files("checkpoint").len()), (0, 1));
}

#[test]
fn a_failed_write_is_reported_and_never_retried() {
    let mut rig = Rig::with_logs(Config::default());
    let durable = rig.store.durable();
    rig.host.fail_writes(true);
    rig.store.append(A, entry(A, 1));
    let events = rig.run(|_, events| !events.is_empty());
    assert!(matches!(events[..], [Event::Failed(StoreError::Io { action: "write", .. })]));

    rig.host.fail_writes(false);
    let writes = rig.sim.stats().disk_writes;
    rig.store.append(A, large(2, 1 << 20));
    rig.flush();
    rig.wait(1000);
    assert_eq!((rig.sim.stats().disk_writes, rig.store.durable()), (writes, durable));
    assert!(!rig.store.is_idle());
}

#[test]
fn the_largest_payload_and_a_large_snapshot_fit_in_tiny_files() {
    let mut rig = Rig::with_logs(tiny());
    let snapshot = corelog_store::Snapshot { index: 9, data: vec![5; 3 << 20].into() };
    let entry = large(1, corelog_store::MAX_PAYLOAD);
    rig.store.append(A, entry.clone());
    rig.store.install(B, Base { index: 4, term: 2 }, snapshot.clone());
    rig.commit();
    for _ in ["from the log", "from a checkpoint"] {
        let logs = rig.restart().unwrap();
        assert!(logs[1].snapshot.as_ref() == Some(&snapshot) && logs[1].last_index == 4);
        assert!(rig.read_all(A, 1).unwrap() == std::slice::from_ref(&entry));
        rig.checkpoint();
    }
}

#[test]
fn a_checkpoint_falls_due_once_and_later_when_it_is_large() {
    let mut rig = Rig::with_logs(Config { checkpoint_bytes: 100_000, ..Config::default() });
    let mut index = 0;
    let mut announcements = |rig: &mut Rig, blocks| {
        let mut events = Vec::new();
        for _ in 0..blocks {
            index += 1;
            rig.store.append(A, large(index, 30_000));
            events.extend(rig.commit());
        }
        events.iter().filter(|event| matches!(event, Event::CheckpointDue)).count()
    };
    assert_eq!([announcements(&mut rig, 2), announcements(&mut rig, 10)], [0, 1]);
    rig.store.set_state(B, vec![0; 20_000].into());
    rig.checkpoint();
    assert_eq!([announcements(&mut rig, 25), announcements(&mut rig, 10)], [0, 1]);
}

#[test]
fn a_checkpoint_of_many_logs_is_exact_while_they_keep_changing() {
    let mut rig = Rig::new(3, Config::default());
    let ids: Vec<_> = (0..3000).map(|group| LogId { group, replica: 1 }).collect();
    ids.iter().for_each(|id| rig.store.set_state(*id, Bytes::new()));
    let mut last_indexes = vec![0; ids.len()];
    let mut random = fastrand::Rng::with_seed(3);
    rig.store.checkpoint();
    while rig.files("checkpoint").is_empty() {
        let log = random.usize(..ids.len());
        last_indexes[log] += 1;
        rig.store.append(ids[log], entry(ids[log], last_indexes[log]));
        rig.flush();
        rig.sim.step();
    }
    rig.commit();
    assert_eq!(rig.restart().unwrap().iter().map(|log| log.last_index).collect::<Vec<_>>(), last_indexes);
}

#[test]
fn a_checkpoint_barely_grows_with_the_data() {
    let mut rig = Rig::with_logs(tiny());
    rig.fill(1..=1000);
    rig.store.set_snapshot(A, snapshot(1000), Base { index: 400, term: 1 });
    rig.checkpoint();
    assert!(rig.files("log").len() > 100);
    let [checkpoint] = rig.files("checkpoint").try_into().unwrap();
    assert!(rig.host.file_size(checkpoint).unwrap() <= 8 * 4096);

    let reads = rig.sim.stats().disk_reads;
    let logs = rig.restart().unwrap();
    assert!(rig.sim.stats().disk_reads - reads < 20, "start-up opens no sealed file");
    assert_eq!((logs[0].base.index, &logs[0].terms[..]), (400, &[(401, 1)][..]));
    assert_eq!(rig.read_all(A, 401).unwrap(), entries(A, 401..=1000));
    assert_eq!(rig.read_all(B, 1).unwrap(), entries(B, 1..=1000));
}
