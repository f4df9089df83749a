//! Clusters that have grown, and whose founders all come back with empty disks.

use super::fixture::*;

/// So many founders, and two nodes that have joined them.
fn grown(seed: u64, founders: usize) -> OfflineCluster {
    let mut cluster = OfflineCluster::running(seed, &vec![1; founders]);
    (0..2).for_each(|_| _ = cluster.add_node(2, 1));
    cluster.start_all();
    cluster.await_in_sync(3);
    cluster.fill(2);
    cluster.run_for(secs(1));
    cluster
}

#[test]
fn the_only_founder_is_refilled_by_the_nodes_that_joined_it() {
    let cluster = grown(1, 1);
    cluster.wipe(1);
    cluster.start_all();
    let application = cluster.add_application();
    let client = cluster.ok(application.connect_through(application.server(1), Default::default()));
    cluster.ok(client.describe_topic(TOPIC));
    cluster.await_in_sync(3);
    cluster.assert_whole();
}

#[test]
fn founders_do_not_begin_again_while_the_rest_wait_for_a_majority() {
    let cluster = grown(2, 3);
    (1..=3).for_each(|node| cluster.wipe(node));
    (1..=3).for_each(|node| cluster.start(node));
    cluster.run_for(secs(3));
    assert!((1..=3).all(|node| cluster.is_running(node) && !cluster.is_ready(node)));

    // They also wait while the survivors are stopped for the rebuild, and then join them.
    [4, 5].into_iter().for_each(|node| cluster.stop(node));
    [4, 5].into_iter().for_each(|node| _ = cluster.prepare(node, &[4, 5]));
    cluster.run_for(secs(3));
    assert!((1..=3).all(|node| !cluster.is_ready(node)));
    cluster.start_all();
    assert_eq!(cluster.ok(cluster.client().cluster_status()).nodes.len(), 5);
}

#[test]
fn a_second_cluster_that_was_founded_out_of_reach_stops_when_the_first_finds_it() {
    let cluster = grown(3, 1);
    cluster.wipe(1);
    cluster.isolate(1);
    cluster.start(1);
    cluster.eventually(|| cluster.is_ready(1));
    cluster.sim().heal();
    let error = cluster.failure(1).to_string();
    assert!(error.contains("second cluster") && error.contains("empty"), "{error}");
    cluster.wipe(1);
    cluster.start_all();
    cluster.await_in_sync(3);
    cluster.assert_whole();
}

#[test]
fn a_forgotten_node_of_a_former_cluster_does_not_stop_the_new_one() {
    let cluster = grown(4, 1);
    [2, 3].into_iter().for_each(|node| cluster.stop(node));
    cluster.wipe(1);
    cluster.start_and_wait(1);
    cluster.start(2);
    cluster.run_for(secs(5));
    assert!(cluster.is_ready(1));
}
