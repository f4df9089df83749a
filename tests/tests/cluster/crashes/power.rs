//! Power cuts at the worst moments. Where one node is used, no peer can make up for what it loses.

use std::time::Duration;

use corelog_client::{ReaderOptions, ResetPolicy};
use corelog_tests::batch;

use super::fixture::*;

fn await_write(cluster: &CrashCluster) {
    let writes = cluster.sim().stats().disk_writes;
    cluster.run_until(|| cluster.sim().stats().disk_writes > writes);
}

#[test]
fn every_acknowledged_record_keeps_its_offset_when_all_nodes_lose_power_under_load() {
    let cluster = CrashCluster::new(1, &[2, 1, 3], 3, |tuning| tuning.store.checkpoint_bytes = 256 << 10);
    let load = cluster.start_load();
    for _ in 0..5 {
        cluster.run_for(millis(400));
        await_write(&cluster);
        cluster.nodes().for_each(|node| cluster.cut_power(node));
        cluster.start_all();
    }
    let stats = cluster.sim().stats();
    assert!(stats.writes_torn + stats.writes_dropped > 0, "no write was in flight");
    cluster.assert_kept(load);
}

#[test]
fn a_node_starts_after_a_torn_write_and_has_all_that_it_acknowledged() {
    let cluster = CrashCluster::one_node(2);
    let load = cluster.start_load();
    let mut torn = 0;
    cluster.eventually(|| {
        // A small block is mostly padding, and seldom shows a tear.
        let mut wire = cluster.wire(1, 0);
        cluster.host(1).hang_disk(true);
        cluster.ok(wire.send(produce(cluster.group, batch(&[&"x".repeat(16 << 10)], None))));
        cluster.run_for(millis(5));
        cluster.cut_power(1);
        cluster.host(1).hang_disk(false);
        torn += cluster.inspect(1)[0].findings.iter().filter(|finding| !finding.problem.is_damage()).count();
        cluster.start_all();
        cluster.run_for(millis(200));
        torn >= 3 && branch_count("torn tail cut") > 0 && branch_count("doubtful tail cut") > 0
    });
    cluster.assert_kept(load);
}

#[test]
fn a_block_that_landed_without_the_one_before_never_returns_after_a_second_crash() {
    let cluster = CrashCluster::new(3, &[1], 2, |tuning| tuning.store.large_block_bytes = 1);
    let other = cluster.placement(TOPIC, 1).group;
    let (mut attempts, mut holes) = (0.., 0);
    while holes < 3 {
        let attempt = attempts.next().filter(|attempt| *attempt < 100).expect("some later block lands alone");
        let [earlier, later] = ["earlier", "later"].map(|word| format!("{word}-{attempt:03}"));
        cluster.fill(1);
        let mut wire = cluster.wire(1, 0);
        cluster.host(1).hang_disk(true);
        for text in [&earlier, &later] {
            cluster.ok(wire.send(produce(other, batch(&[text], None))));
            cluster.run_for(millis(5));
        }
        cluster.cut_power(1);
        cluster.host(1).hang_disk(false);
        let is_hole = cluster.holds(1, &later) && !cluster.holds(1, &earlier);
        cluster.start_all();
        if is_hole {
            holes += 1;
            // The first write after the start has taken the missing block's sequence.
            cluster.cut_power(1);
            cluster.start_all();
            // A write that an earlier attempt has torn has left a gap.
            let read = cluster.read(TOPIC, ReaderOptions::default().partitions([1]).reset(ResetPolicy::Earliest));
            assert!(read.iter().all(|message| message.value.as_deref() != Some(later.as_bytes())));
        }
    }
    cluster.assert_serves_from(0);
}

#[test]
fn a_crash_at_any_moment_of_recovery_loses_nothing() {
    let cluster = CrashCluster::one_node(4);
    cluster.fill(3);
    cluster.stop(1);
    cluster.start_all();
    cluster.fill(3);
    cluster.cut_power(1);
    let mut cut_while_recording_the_cut = false;
    for moment in 0..60 {
        cluster.start(1);
        cluster.run_for(Duration::from_micros(500) * moment);
        cut_while_recording_the_cut |= !cluster.files(1, ".log.tmp").is_empty();
        cluster.cut_power(1);
    }
    assert!(cut_while_recording_the_cut);
    cluster.start_all();
    cluster.fill(1);
    cluster.assert_serves_from(0);
}

/// Cuts the power ever later after a file with this ending has appeared.
fn crash_while_writing(seed: u64, draft: &str) {
    let cluster = CrashCluster::new(seed, &[1], 2, |tuning| {
        (tuning.store.file_size, tuning.store.checkpoint_bytes) = (256 << 10, 128 << 10);
    });
    let load = cluster.start_load();
    for moment in 0..10 {
        cluster.run_until(|| !cluster.files(1, draft).is_empty());
        cluster.run_for(Duration::from_micros(600) * moment);
        cluster.cut_power(1);
        assert!(cluster.is_sound(1));
        cluster.start_all();
    }
    cluster.assert_kept(load);
}

#[test]
fn a_crash_during_a_checkpoint_loses_nothing() {
    crash_while_writing(5, ".checkpoint.tmp");
}

#[test]
fn a_crash_during_a_seal_loses_nothing() {
    crash_while_writing(6, ".index.tmp");
}
