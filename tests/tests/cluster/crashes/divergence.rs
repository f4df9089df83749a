//! Replicas that hold different entries under one index and term, which no working cluster brings about.

use corelog_node::NodeError;
use corelog_tests::DATA_DIR;

use super::rig::*;

/// A stopped cluster with the one record "this". Node 1 has its directory from a twin, in which the record is "that".
fn with_a_stranger(seed: u64) -> Rig {
    let [twin, rig] = ["that", "this"].map(|value| {
        let rig = Rig::new(seed, &[1, 1, 1], 1, |_| ());
        rig.produce(TOPIC, 0, &[value]);
        rig.run_for(secs(3));
        rig.nodes().for_each(|node| rig.kill(node));
        rig
    });
    rig.host(1).roll_back(&twin.host(1).copy_files(DATA_DIR));
    rig
}

#[test]
fn a_replica_that_differs_from_the_majority_stops_its_node() {
    let rig = with_a_stranger(1);
    rig.nodes().for_each(|node| rig.start(node));
    assert!(matches!(rig.failure(1), NodeError::Diverged { group, .. } if group == rig.group));
    assert_eq!(rig.values(TOPIC, 0), ["this"]);
    assert!(rig.is_running(2) && rig.is_running(3));
}

#[test]
fn two_replicas_that_differ_serve_nothing_until_the_third_decides() {
    let rig = with_a_stranger(2);
    [1, 2].into_iter().for_each(|node| rig.start(node));
    rig.run_for(secs(2));
    rig.assert_read_waits(0);

    rig.start(3);
    assert!(matches!(rig.failure(1), NodeError::Diverged { .. }));
    assert_eq!(rig.values(TOPIC, 0), ["this"]);
}

#[test]
fn the_sweep_compares_the_checksums_of_idle_replicas() {
    let rig = Rig::new(3, &[1, 1, 1], 1, |tuning| tuning.sweep_period = secs(2));
    rig.fill(1);
    rig.run_for(secs(1));
    let before = count("checksums compared");
    rig.run_for(secs(4));
    // Two followers of two groups, twice.
    assert_eq!(count("checksums compared") - before, 8);
}
