//! A node that has been slow gets its partitions back, and is given nothing new, only after a while.

use super::fixture::*;

const HOLD: std::time::Duration = std::time::Duration::from_secs(30);

#[test]
fn a_node_that_has_recovered_leads_again_after_half_a_minute() {
    let cluster = LoadedCluster::new(1, &[1, 1, 1]);
    let before = cluster.leaders();
    cluster.host(2).delay_disk(millis(100));
    cluster.run_for(SETTLING);
    assert!(!cluster.leaders().contains(&2));

    cluster.host(2).delay_disk(millis(0));
    cluster.assert_nothing_moves_for(HOLD);
    cluster.run_for(SETTLING);

    assert_eq!(cluster.leaders(), before);
}

#[test]
fn a_node_that_is_slow_now_and_then_hands_over_once() {
    let cluster = LoadedCluster::new(2, &[1, 1, 1]);
    cluster.host(2).throttle(Some(SHORT_STOPS));
    cluster.run_for(SETTLING);
    assert!(!cluster.leaders().contains(&2));

    for _ in 0..3 {
        cluster.host(2).throttle(None);
        cluster.assert_nothing_moves_for(secs(10));
        cluster.host(2).throttle(Some(SHORT_STOPS));
        cluster.assert_nothing_moves_for(secs(3));
    }
}

#[test]
fn a_new_metadata_leader_knows_who_is_slow() {
    let cluster = LoadedCluster::new(3, &[1, 1, 1, 1, 1]);
    let slow = cluster.metadata_follower();
    cluster.host(slow).delay_disk(millis(100));
    cluster.run_for(SETTLING);
    cluster.host(slow).delay_disk(millis(0));

    cluster.kill(cluster.metadata_leader());
    cluster.run_for(secs(10));

    assert!(!cluster.leaders().contains(&slow));
}

#[test]
fn a_slow_node_keeps_no_new_partition_and_is_sent_no_replica() {
    let mut world = World::running(4, &[1, 1, 1], tuning());
    let slow = world.add_node(1, 1);
    world.start_and_wait(slow);
    world.host(slow).throttle(Some(LONG_STOPS));
    world.run_for(SETTLING);

    world.create_replicated(TOPIC, 8, 3);
    world.create_replicated("single", 8, 1);
    world.run_for(secs(3));
    assert!((0..8).all(|partition| world.leader_of(TOPIC, partition) != slow));

    let client = world.client();
    let replicas = || world.ok(client.cluster_status()).nodes[slow as usize - 1].replicas;
    let before = replicas();
    world.ok(client.set_replicas("single", 2));
    world.run_for(secs(10));
    assert_eq!(replicas(), before);
}
