//! Power cuts at the worst moments. Where one node is used, no peer can make up for what it loses.

use std::time::Duration;

use corelog_tests::batch;

use super::load::Load;
use super::rig::*;

fn await_write(rig: &Rig) {
    let writes = rig.sim().stats().disk_writes;
    rig.run_until(|| rig.sim().stats().disk_writes > writes);
}

#[test]
fn every_acknowledged_record_keeps_its_offset_when_all_nodes_lose_power_under_load() {
    let rig = Rig::new(1, &[2, 1, 3], 3, |tuning| tuning.store.checkpoint_bytes = 256 << 10);
    let load = Load::start(&rig);
    for _ in 0..5 {
        rig.run_for(millis(400));
        await_write(&rig);
        rig.nodes().for_each(|node| rig.cut_power(node));
        rig.start_all();
    }
    let stats = rig.sim().stats();
    assert!(stats.writes_torn + stats.writes_dropped > 0, "no write was in flight");
    load.assert_kept(&rig);
}

#[test]
fn a_node_starts_after_a_torn_write_and_has_all_that_it_acknowledged() {
    let rig = Rig::one_node(2);
    let load = Load::start(&rig);
    let mut torn = 0;
    rig.eventually(|| {
        // A small block is mostly padding, and seldom shows a tear.
        let mut wire = rig.wire(1, 0);
        rig.host(1).hang_disk(true);
        rig.ok(wire.send(produce(rig.group, batch(&[&"x".repeat(16 << 10)], None))));
        rig.run_for(millis(5));
        rig.cut_power(1);
        rig.host(1).hang_disk(false);
        torn += rig.inspect(1)[0].findings.iter().filter(|finding| !finding.problem.is_damage()).count();
        rig.start_all();
        rig.run_for(millis(200));
        torn >= 3 && count("torn tail cut") > 0 && count("doubtful tail cut") > 0
    });
    load.assert_kept(&rig);
}

#[test]
fn a_block_that_landed_without_the_one_before_never_returns_after_a_second_crash() {
    let rig = Rig::new(3, &[1], 2, |tuning| tuning.store.large_block_bytes = 1);
    let other = rig.placement(TOPIC, 1).group;
    let (mut attempts, mut holes) = (0.., 0);
    while holes < 3 {
        let attempt = attempts.next().filter(|attempt| *attempt < 100).expect("some later block lands alone");
        let [earlier, later] = ["earlier", "later"].map(|word| format!("{word}-{attempt:03}"));
        rig.fill(1);
        let mut wire = rig.wire(1, 0);
        rig.host(1).hang_disk(true);
        for text in [&earlier, &later] {
            rig.ok(wire.send(produce(other, batch(&[text], None))));
            rig.run_for(millis(5));
        }
        rig.cut_power(1);
        rig.host(1).hang_disk(false);
        let is_hole = rig.holds(1, &later) && !rig.holds(1, &earlier);
        rig.start_all();
        if is_hole {
            holes += 1;
            // The first write after the start has taken the missing block's sequence.
            rig.cut_power(1);
            rig.start_all();
            assert!(!rig.values(TOPIC, 1).contains(&later));
        }
    }
    rig.assert_serves_from(0);
}

#[test]
fn a_crash_at_any_moment_of_recovery_loses_nothing() {
    let rig = Rig::one_node(4);
    rig.fill(3);
    rig.stop(1);
    rig.start_all();
    rig.fill(3);
    rig.cut_power(1);
    let mut cut_while_recording_the_cut = false;
    for moment in 0..60 {
        rig.start(1);
        rig.run_for(Duration::from_micros(500) * moment);
        cut_while_recording_the_cut |= !rig.files(1, ".log.tmp").is_empty();
        rig.cut_power(1);
    }
    assert!(cut_while_recording_the_cut);
    rig.start_all();
    rig.fill(1);
    rig.assert_serves_from(0);
}

/// Cuts the power ever later after a file with this ending has appeared.
fn crash_while_writing(seed: u64, draft: &str) {
    let rig = Rig::new(seed, &[1], 2, |tuning| {
        (tuning.store.file_size, tuning.store.checkpoint_bytes) = (256 << 10, 128 << 10);
    });
    let load = Load::start(&rig);
    for moment in 0..10 {
        rig.run_until(|| !rig.files(1, draft).is_empty());
        rig.run_for(Duration::from_micros(600) * moment);
        rig.cut_power(1);
        assert!(rig.is_sound(1));
        rig.start_all();
    }
    load.assert_kept(&rig);
}

#[test]
fn a_crash_during_a_checkpoint_loses_nothing() {
    crash_while_writing(5, ".checkpoint.tmp");
}

#[test]
fn a_crash_during_a_seal_loses_nothing() {
    crash_while_writing(6, ".index.tmp");
}
