//! Clusters that have grown, and whose founders all come back with empty disks.

use super::site::*;

/// So many founders, and two nodes that have joined them.
fn grown(seed: u64, founders: usize) -> Site {
    let mut site = Site::running(seed, &vec![1; founders]);
    (0..2).for_each(|_| _ = site.add_node(2, 1));
    site.start_all();
    site.await_in_sync(3);
    site.fill(2);
    site.run_for(secs(1));
    site
}

#[test]
fn the_only_founder_is_refilled_by_the_nodes_that_joined_it() {
    let site = grown(1, 1);
    site.wipe(1);
    site.start_all();
    let application = site.add_application();
    let client = site.ok(application.connect_through(application.server(1), Default::default()));
    site.ok(client.describe_topic(TOPIC));
    site.await_in_sync(3);
    site.assert_whole();
}

#[test]
fn founders_do_not_begin_again_while_the_rest_wait_for_a_majority() {
    let site = grown(2, 3);
    (1..=3).for_each(|node| site.wipe(node));
    (1..=3).for_each(|node| site.start(node));
    site.run_for(secs(3));
    assert!((1..=3).all(|node| site.is_running(node) && !site.is_ready(node)));

    // They also wait while the survivors are stopped for the rebuild, and then join them.
    [4, 5].into_iter().for_each(|node| site.stop(node));
    [4, 5].into_iter().for_each(|node| _ = site.prepare(node, &[4, 5]));
    site.run_for(secs(3));
    assert!((1..=3).all(|node| !site.is_ready(node)));
    site.start_all();
    assert_eq!(site.ok(site.client().cluster_status()).nodes.len(), 5);
}

#[test]
fn a_second_cluster_that_was_founded_out_of_reach_stops_when_the_first_finds_it() {
    let site = grown(3, 1);
    site.wipe(1);
    site.isolate(1);
    site.start(1);
    site.eventually(|| site.is_ready(1));
    site.sim().heal();
    let error = site.failure(1);
    assert!(error.contains("second cluster") && error.contains("empty"), "{error}");
    site.wipe(1);
    site.start_all();
    site.await_in_sync(3);
    site.assert_whole();
}

#[test]
fn a_forgotten_node_of_a_former_cluster_does_not_stop_the_new_one() {
    let site = grown(4, 1);
    [2, 3].into_iter().for_each(|node| site.stop(node));
    site.wipe(1);
    site.start(1);
    site.wait_until_ready();
    site.start(2);
    site.run_for(secs(5));
    assert!(site.is_ready(1));
}
