//! Replicas that hold different entries under one index and term, which no working cluster brings about.

use corelog_node::NodeError;
use corelog_tests::DATA_DIR;

use super::fixture::*;

/// A stopped cluster with the one record "this". Node 1 has its directory from a twin, in which the record is "that".
fn with_a_stranger(seed: u64) -> CrashCluster {
    let [twin, cluster] = ["that", "this"].map(|value| {
        let cluster = CrashCluster::new(seed, &[1, 1, 1], 1, |_| ());
        cluster.produce(TOPIC, 0, &[value]);
        cluster.run_for(secs(3));
        cluster.nodes().for_each(|node| cluster.kill(node));
        cluster
    });
    cluster.host(1).roll_back(&twin.host(1).copy_files(DATA_DIR));
    cluster
}

#[test]
fn a_replica_that_differs_from_the_majority_stops_its_node() {
    let cluster = with_a_stranger(1);
    cluster.nodes().for_each(|node| cluster.start(node));
    assert!(matches!(cluster.failure(1), NodeError::Diverged { group, .. } if group == cluster.group));
    assert_eq!(cluster.values(TOPIC, 0), ["this"]);
    assert!(cluster.is_running(2) && cluster.is_running(3));
}

#[test]
fn two_replicas_that_differ_serve_nothing_until_the_third_decides() {
    let cluster = with_a_stranger(2);
    [1, 2].into_iter().for_each(|node| cluster.start(node));
    cluster.run_for(secs(2));
    cluster.assert_read_waits(0);

    cluster.start(3);
    assert!(matches!(cluster.failure(1), NodeError::Diverged { .. }));
    assert_eq!(cluster.values(TOPIC, 0), ["this"]);
}

#[test]
fn the_sweep_compares_the_checksums_of_idle_replicas() {
    let cluster = CrashCluster::new(3, &[1, 1, 1], 1, |tuning| tuning.sweep_period = secs(2));
    cluster.fill(1);
    cluster.run_for(secs(1));
    let before = branch_count("checksums compared");
    cluster.run_for(secs(4));
    // Two followers of two groups, twice.
    assert_eq!(branch_count("checksums compared") - before, 8);
}
