//! What must not move any leadership.

use corelog_protocol::messages::Formats;

use super::fixture::*;

#[test]
fn nothing_moves_when_all_nodes_are_slow() {
    let cluster = LoadedCluster::new(1, &[2, 1, 3]);
    cluster.sim().set_disk_latency(millis(40)..=millis(120));
    cluster.assert_nothing_moves_for(secs(10));
    cluster.sim().set_disk_latency(millis(0)..=millis(1));
    cluster.assert_nothing_moves_for(secs(5));

    for (node, period) in cluster.nodes().zip([100, 110, 130]) {
        cluster.host(node).throttle(Some(Throttle { period: millis(period), ..SHORT_STOPS }));
    }
    cluster.assert_nothing_moves_for(secs(10));
}

#[test]
fn nothing_moves_when_most_nodes_are_slow_in_different_ways() {
    let cluster = LoadedCluster::new(2, &[1, 1, 1]);
    cluster.host(1).delay_disk(millis(100));
    cluster.host(2).throttle(Some(SHORT_STOPS));
    cluster.assert_nothing_moves_for(secs(10));
}

#[test]
fn a_disk_that_is_slower_than_the_others_but_fast_enough_moves_nothing() {
    let cluster = LoadedCluster::new(3, &[1, 1, 1]);
    cluster.host(2).delay_disk(millis(10));
    cluster.assert_nothing_moves_for(secs(10));
}

#[test]
fn a_single_pause_moves_nothing() {
    let cluster = LoadedCluster::new(4, &[1, 1, 1]);
    for node in cluster.nodes() {
        cluster.host(node).pause();
        cluster.assert_nothing_moves_for(millis(800));
        cluster.host(node).resume();
        cluster.assert_nothing_moves_for(secs(3));
    }
}

#[test]
fn neither_end_of_a_cut_or_late_link_is_slow() {
    let cluster = LoadedCluster::new(5, &[1, 1, 1]);
    let judge = cluster.metadata_leader();
    let [a, b] = [judge % 3 + 1, (judge + 1) % 3 + 1].map(|node| cluster.host(node));

    for _ in 0..8 {
        cluster.sim().block(a, b);
        cluster.run_for(millis(700));
        cluster.sim().heal();
        cluster.run_for(millis(50));
    }
    cluster.separate(a, b);
    cluster.run_for(secs(10));

    assert_eq!(branch_count("a node is found slow"), 0);
}

#[test]
fn a_cluster_in_format_1_judges_nobody() {
    let formats = Formats { oldest: 1, newest: 1 };
    let cluster = LoadedCluster::on(World::running(6, &[1, 1, 1], Tuning { formats, ..tuning() }), 10);
    cluster.host(2).throttle(Some(SHORT_STOPS));
    cluster.assert_nothing_moves_for(secs(10));
    assert_eq!(branch_count("a node is found slow"), 0);
}
