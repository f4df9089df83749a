//! Which node coordinates a group while one link is cut.

use std::collections::BTreeSet;

use corelog_tests::{World, millis, secs};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{OffsetFetchRequest, TopicName, offset_fetch_request};

use super::fixture::*;

/// The coordinators that the nodes name for twenty groups.
fn coordinators(world: &World) -> BTreeSet<u32> {
    let pairs = world.nodes().flat_map(|node| (0..20).map(move |group| (node, group)));
    pairs.map(|(node, group)| Connection::open(world, node, &format!("g{group}")).coordinator()).collect()
}

#[test]
fn every_group_reads_while_the_link_between_the_metadata_leader_and_one_node_is_cut() {
    let world = cluster(1, &[1, 2, 2], |_| ());
    world.create_topic(TOPIC, 3);
    let leader = world.metadata_leader();
    let [cut, third] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    let mut member = Classic::new(Connection::open(&world, cut, GROUP));
    member.take(&[TOPIC]).unwrap();
    assert_eq!(coordinators(&world).len(), 3);

    world.separate(world.host(leader), world.host(cut));
    world.run_for(secs(4));
    let began = world.now();
    assert!(member.heartbeat() == NotCoordinator.code() && world.now() - began < millis(100));
    assert_eq!(coordinators(&world), [third].into());
    member.connection = Connection::open(&world, third, GROUP);
    assert_eq!((member.heartbeat(), member.commit(TOPIC)), (0, 0));

    let mut newcomer = Consumer::new(Connection::open(&world, third, "other"), "a", &[TOPIC]);
    assert_eq!(settle([&mut newcomer]), [3]);
    let topic = offset_fetch_request::OffsetFetchRequestTopic::default().with_name(TopicName(text(TOPIC)));
    let fetch = OffsetFetchRequest::default().with_group_id(newcomer.connection.group.clone());
    let found = newcomer.connection.call(fetch.with_topics(Some(vec![topic.with_partition_indexes(vec![0, 1, 2])])), 7);
    assert!(found.error_code == 0 && found.topics[0].partitions.iter().all(|it| it.error_code == 0), "{found:?}");
    let listed = world.nodes().flat_map(|node| Connection::open(&world, node, GROUP).list(&[], &[]));
    assert_eq!(listed.count(), 2);

    world.sim().heal();
    world.run_for(secs(3));
    assert_eq!(coordinators(&world).len(), 3);
}

#[test]
fn the_loss_of_the_metadata_leader_sends_no_member_away() {
    let world = cluster(2, &[1, 1, 1], |_| ());
    let leader = world.metadata_leader();
    let mut members = [leader % 3 + 1, (leader + 1) % 3 + 1].map(|node| {
        let mut member = Classic::new(Connection::open(&world, node, &format!("g{node}")));
        member.take(&[]).unwrap();
        member
    });
    world.cut_power(leader);
    for _ in 0..50 {
        assert_eq!(members.each_mut().map(Classic::heartbeat), [0, 0]);
        world.run_for(millis(100));
    }
}
