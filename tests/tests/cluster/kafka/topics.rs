//! Metadata: who leads, and which topics there are.

use corelog_tests::{millis, new_topic};

use super::client::Client;
use super::code::*;
use super::messages::*;
use super::{PORT, TOPIC, cluster};

#[test]
fn every_shard_names_the_live_leaders_and_brokers() {
    let world = cluster(21, &[2, 1, 3], |_| ());
    world.create_topic(TOPIC, 6);
    world.run_for(millis(500));
    let ask = |node| {
        let Metadata { brokers, mut topics } = Client::connect(&world, node).call(metadata(None, false)).metadata();
        (brokers, topics.remove(0).1.unwrap())
    };
    let leaders = || (0..6).map(|number| world.leader_of(TOPIC, number) as i32).collect::<Vec<_>>();
    let (brokers, before) = ask(1);
    assert_eq!(brokers, [1, 2, 3].map(|id| (id, format!("10.0.0.{id}"), PORT.into())));
    assert!(before.iter().map(|partition| partition.leader).eq(leaders()));
    assert!(before.iter().all(|it| it.error == 0 && it.replicas.len() == 3 && it.in_sync == [1, 2, 3]), "{before:?}");

    world.kill(2);
    world.run_for(millis(2000));
    for (brokers, after) in [1, 1, 3, 3, 3].map(ask) {
        assert!(brokers.iter().map(|(id, ..)| *id).eq([1, 3]));
        assert!(after.iter().map(|partition| partition.leader).eq(leaders()));
        for (before, after) in before.iter().zip(after) {
            assert_eq!((after.epoch > before.epoch, after.offline), (before.leader == 2, vec![2]));
        }
    }

    world.kill(3);
    world.run_for(millis(5000));
    assert!(ask(1).1.iter().all(|partition| (partition.error, partition.leader) == (LEADER_NOT_AVAILABLE, -1)));
}

#[test]
fn a_missing_topic_is_created_only_if_both_the_node_and_the_client_allow_it() {
    let world = cluster(22, &[1, 2, 1], |world| world.config_mut(2).kafka.as_mut().unwrap().create_topics = true);
    world.run_for(millis(200));
    let ask = |node, names: &[&str], create| {
        let topics = Client::connect(&world, node).call(metadata(Some(names), create)).metadata().topics;
        let errors = |partitions: Vec<Partition>| partitions.iter().map(|it| it.error).collect::<Vec<_>>();
        topics.into_iter().map(|(_, partitions)| partitions.map(errors)).collect::<Vec<_>>()
    };
    assert_eq!(ask(1, &[TOPIC], true), [Err(UNKNOWN_TOPIC_OR_PARTITION)]);
    assert_eq!(ask(2, &[TOPIC], false), [Err(UNKNOWN_TOPIC_OR_PARTITION)]);
    assert_eq!(ask(2, &[TOPIC, "shop/orders", TOPIC], true), [Ok(vec![0]), Err(INVALID_TOPIC)]);
    assert_eq!(ask(2, &[], true), []);
    assert_eq!(world.placement(TOPIC, 0).replicas.len(), 3);
}

#[test]
fn a_node_whose_view_lags_does_not_say_that_a_new_topic_is_unknown() {
    let world = cluster(29, &[1, 1, 1], |_| ());
    world.run_for(millis(500));
    let (leader, caller) = (world.metadata_leader(), world.caller());
    let laggard = if leader == 3 { 2 } else { 3 };
    let mut client = Client::connect(&world, laggard);
    world.sim().set_link_delay(world.host(leader), world.host(laggard), millis(200));
    world.ok(caller.call(new_topic(world.write_id(), TOPIC, 1)));
    assert_eq!(client.call(metadata(Some(&[TOPIC]), false)).metadata().topics[0].1.as_ref().err(), None);
}
