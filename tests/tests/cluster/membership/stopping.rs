//! A node that is asked to stop hands over first.

use std::time::Duration;

use corelog_client::TopicOptions;
use corelog_protocol::messages::DescribeCluster;
use corelog_tests::{World, branch_count, millis, secs};

use super::fixture::*;
use super::load::Load;

#[test]
fn others_lead_by_the_time_that_a_node_has_stopped() {
    let mut tuning = World::tuning();
    // With elections this slow, only a handover keeps the records flowing.
    tuning.consensus.election_delay = secs(5);
    let world = World::running(1, &[2, 1, 3], tuning);
    world.create_topic(TOPIC, 6);
    let (load, node) = (Load::start(&world), world.metadata_leader());
    world.run_for(secs(1));

    world.stop(node);

    let status = world.run_within(secs(1), world.client().cluster_status()).unwrap().unwrap();
    assert_eq!(status.leaderless, 0);
    world.run_for(secs(1));
    assert!(load.lanes.longest_wait.get() < millis(500), "{:?}", load.lanes.longest_wait);
    load.check(&world);
}

#[test]
fn nodes_that_stop_together_do_not_wait_for_each_other() {
    let world = World::three_nodes(2);
    world.create_topic(TOPIC, 6);
    world.nodes().for_each(|node| world.ask_to_stop(node));
    world.run_for(millis(900));
    assert!(world.nodes().all(|node| !world.is_running(node) && world.take_errors(node).is_empty()));
}

#[test]
fn a_node_that_is_stopping_wins_no_election() {
    let mut tuning = World::tuning();
    (tuning.consensus.election_delay, tuning.consensus.rank_stagger) = (Duration::ZERO, Duration::from_micros(500));
    for seed in 0..5 {
        let world = World::running(seed, &[1; 5], tuning.clone());
        world.create_topic(TOPIC, 10);
        world.run_for(secs(1));
        let (before, leader) = (branch_count("elected"), world.metadata_leader());

        world.kill(leader);
        world.nodes().filter(|node| *node != leader).for_each(|node| world.ask_to_stop(node));
        world.run_for(secs(6));

        assert_eq!(branch_count("elected"), before, "seed {seed}");
    }
}

#[test]
fn a_node_that_is_stopping_holds_up_no_election() {
    let mut tuning = World::tuning();
    (tuning.consensus.election_delay, tuning.consensus.rank_stagger) = (Duration::ZERO, Duration::from_micros(500));
    tuning.consensus.election_retry = secs(2);
    for seed in 0..5 {
        let world = World::running(seed, &[1; 5], tuning.clone());
        world.create_topic(TOPIC, 60);
        world.run_for(secs(1));
        let leader = world.metadata_leader();
        let others: Vec<_> = world.nodes().filter(|node| *node != leader).collect();
        let mut wire = world.wire(others[2], 0);

        // The frozen node takes nothing over, which keeps the stopping one there.
        world.host(others[1]).pause();
        world.ask_to_stop(others[0]);
        world.run_for(millis(20));
        world.kill(leader);
        world.run_for(millis(100));

        assert!(world.is_running(others[0]), "seed {seed}");
        let answer = world.run_within(millis(100), wire.call(DescribeCluster {}));
        assert!(matches!(answer, Some(Ok(_))), "seed {seed}: {answer:?}");
    }
}

#[test]
fn a_node_that_is_stopping_starts_the_new_partitions_that_it_is_to_lead() {
    let world = World::running(1, &[1; 5], World::tuning());
    world.create_topic(TOPIC, 60);
    world.run_for(secs(1));
    let leader = world.metadata_leader();
    let others: Vec<_> = world.nodes().filter(|node| *node != leader).collect();
    let (stopping, frozen) = (others[0], others[1]);
    world.host(frozen).pause();
    world.ask_to_stop(stopping);
    world.run_for(millis(100));
    let (before, client) = (branch_count("elected"), world.client());

    let _creating = world.spawn(async move { client.create_topic("new", TopicOptions::default().partitions(5)).await });
    world.run_for(millis(200));

    // Each node is the first leader of one, and the frozen one does not start its own.
    assert!(world.is_running(stopping));
    let elected = branch_count("elected") - before;
    assert!(elected >= 4, "{elected} partitions have had a leader");
}

#[test]
fn a_node_stops_although_nobody_answers_its_offer() {
    let world = World::three_nodes(3);
    world.create_topic(TOPIC, 6);
    [2, 3].into_iter().for_each(|node| world.host(node).pause());
    world.ask_to_stop(1);
    world.run_for(secs(6));
    assert!(!world.is_running(1) && world.take_errors(1).is_empty());
}
