//! Producers get their rate and their latency back.

use super::fixture::*;

#[test]
fn a_throttled_node_hands_its_partitions_over() {
    for (seed, throttle) in [(1, LONG_STOPS), (2, SHORT_STOPS), (11, Throttle { run: millis(50), ..SHORT_STOPS })] {
        let cluster = LoadedCluster::new(seed, &[2, 1, 3]);
        let slow = cluster.metadata_follower();

        cluster.assert_unnoticed(|| cluster.host(slow).throttle(Some(throttle)));

        assert!(!cluster.leaders().contains(&slow));
    }
}

#[test]
fn a_throttled_metadata_leader_hands_the_metadata_over_too() {
    for (seed, throttle) in [(3, LONG_STOPS), (4, SHORT_STOPS)] {
        let cluster = LoadedCluster::new(seed, &[2, 1, 3]);
        let slow = cluster.metadata_leader();

        cluster.assert_unnoticed(|| cluster.host(slow).throttle(Some(throttle)));

        assert_ne!(cluster.metadata_leader(), slow);
        cluster.assert_nothing_moves_for(secs(5));
    }
}

#[test]
fn a_handover_does_not_wait_until_the_slow_node_has_read_its_links() {
    let world = World::running(12, &[1, 1, 1], Tuning { memory: 128 << 20, ..tuning() });
    // Simulated work takes no time, so the sockets have to limit what it reads in one turn.
    world.sim().set_socket_buffer(16 << 10);
    let cluster = LoadedCluster::on(world, 24 << 10);
    let slow = cluster.metadata_follower();

    cluster.assert_unnoticed(|| cluster.host(slow).throttle(Some(Throttle { run: millis(5), period: millis(500) })));

    assert_eq!(branch_count("a slow node's backlog is dropped"), 2);
}

#[test]
fn a_node_whose_disk_cannot_take_the_load_hands_over() {
    // Its backlog soon fills the budget for produces.
    let cluster = LoadedCluster::on(World::running(5, &[1, 1, 1], Tuning { memory: 4 << 20, ..tuning() }), 8 << 10);
    let slow = cluster.metadata_leader();

    cluster.assert_unnoticed(|| cluster.host(slow).delay_disk(millis(400)));

    assert!(!cluster.leaders().contains(&slow));
    assert_ne!(cluster.metadata_leader(), slow);
}

#[test]
fn a_handover_does_not_wait_for_the_slow_disk() {
    // Its backlog fills the budget for produces for good, and its clients must still hear of the new leaders.
    let tuning = Tuning { disk_timeout: secs(60), memory: 4 << 20, ..tuning() };
    let cluster = LoadedCluster::on(World::running(6, &[1, 1, 1], tuning), 8 << 10);
    let slow = cluster.metadata_leader();

    cluster.assert_unnoticed(|| cluster.host(slow).hang_disk(true));

    assert!(!cluster.leaders().contains(&slow));
    assert_ne!(cluster.metadata_leader(), slow);
}

#[test]
fn a_slow_follower_holds_no_leader_back() {
    // With so little memory, its links' windows fill and it falls behind the leaders' caches.
    let tuning = Tuning { memory: 4 << 20, ..World::tuning() };
    let cluster = LoadedCluster::on(World::running(7, &[1, 1, 1], tuning), 8 << 10);
    cluster.stop(3);
    cluster.start_and_wait(3);
    cluster.run_for(secs(1));
    assert!(!cluster.leaders().contains(&3));

    cluster.assert_unnoticed(|| cluster.host(3).delay_disk(millis(400)));
    cluster.assert_unnoticed(|| cluster.host(3).throttle(Some(LONG_STOPS)));
}

#[test]
fn one_throttled_shard_makes_its_whole_node_hand_over() {
    let cluster = LoadedCluster::new(8, &[2, 2, 2]);

    cluster.assert_unnoticed(|| cluster.throttle_shard(2, 1, SHORT_STOPS));

    assert!(!cluster.leaders().contains(&2));
}

#[test]
fn two_slow_nodes_of_five_both_hand_over() {
    let cluster = LoadedCluster::new(9, &[1, 2, 1, 1, 1]);
    let slow = [cluster.metadata_leader(), cluster.metadata_follower()];

    cluster.host(slow[0]).throttle(Some(SHORT_STOPS));
    cluster.host(slow[1]).delay_disk(millis(100));
    cluster.run_for(SETTLING);

    assert!(cluster.leaders().iter().chain([&cluster.metadata_leader()]).all(|leader| !slow.contains(leader)));
    cluster.assert_nothing_moves_for(secs(5));
}

#[test]
fn an_idle_node_with_long_stops_hands_over_and_then_nothing_is_written() {
    let world = World::running(10, &[2, 1, 1], tuning());
    world.create_topic(TOPIC, 6);
    world.run_for(secs(3));

    world.host(2).throttle(Some(LONG_STOPS));
    world.run_for(SETTLING);

    assert!((0..6).all(|partition| world.leader_of(TOPIC, partition) != 2));
    world.run_for(secs(5));
    world.assert_idle_for(secs(60));
}
