//! What nodes know of each other's leaders: through restarts, cut links and an upgrade, and at what cost.

use corelog_protocol::messages::Formats;
use corelog_tests::{KafkaWire, World, millis, secs};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeClusterRequest, FetchRequest, MetadataRequest, ProduceRequest, TopicName,
};
use kafka_protocol::protocol;

use super::client::Client;
use super::code::*;
use super::messages::*;
use super::{TOPIC, cluster};

pub fn balanced(world: &mut World) {
    world.nodes().for_each(|node| world.config_mut(node).tuning.balance = true);
}

pub fn connect(world: &World, node: u32) -> KafkaWire {
    world.ok(KafkaWire::open(&world.io(), &world.config(node).kafka_address().unwrap()))
}

pub fn call<R: protocol::Request>(world: &World, node: u32, request: &R, version: i16) -> R::Response {
    world.ok(connect(world, node).call(request, version))
}

pub fn partitions(world: &World, node: u32) -> Vec<Partition> {
    Client::connect(world, node).call(metadata(Some(&[TOPIC]), false)).metadata().topics.remove(0).1.unwrap()
}

fn brokers(world: &World, node: u32) -> Vec<i32> {
    let brokers = Client::connect(world, node).call(metadata(Some(&[]), false)).metadata().brokers;
    brokers.into_iter().map(|(id, ..)| id).collect()
}

#[track_caller]
fn assert_all_know_the_leaders(world: &World) {
    for node in world.nodes().filter(|node| world.is_running(*node)) {
        for (number, partition) in (0..).zip(partitions(world, node)) {
            assert_eq!(partition.leader, world.leader_of(TOPIC, number) as i32, "{number} at node {node}");
        }
    }
}

#[test]
fn metadata_is_answered_without_asking_any_node() {
    let world = cluster(40, &[2, 1, 3], |_| ());
    world.create_topic(TOPIC, 2500);
    world.run_for(secs(2));
    // A node that starts is told of more partitions than one message holds.
    world.restart(1);
    world.wait_until_ready();
    world.run_for(secs(3));
    let mut client = Client::connect(&world, 1);
    [2, 3].into_iter().for_each(|other| world.separate(world.host(1), world.host(other)));
    let began = world.now();
    let found = client.call(metadata(None, false)).metadata().topics.remove(0).1.unwrap();
    assert!(world.now() - began < millis(50), "{:?}", world.now() - began);
    assert!(found.len() == 2500 && found.iter().all(|it| it.error == 0 && it.in_sync == [1, 2, 3]));
}

#[test]
fn a_new_topic_has_its_leaders_at_every_node_at_once() {
    let world = cluster(41, &[2, 1, 3], |_| ());
    world.run_for(millis(500));
    world.ok(world.caller().call(corelog_tests::new_topic(world.write_id(), TOPIC, 12)));
    let began = world.now();
    assert!(world.nodes().flat_map(|node| partitions(&world, node)).all(|it| it.error == 0 && it.epoch >= 0));
    assert!(world.now() - began < millis(200), "{:?}", world.now() - began);
}

#[test]
fn epochs_only_rise_through_restarts_and_a_partition_without_a_leader_keeps_its_own() {
    let world = cluster(42, &[2, 1, 3], |_| ());
    world.create_topic(TOPIC, 6);
    let mut epochs = [0; 6];
    for victim in [1, 2, 3, 2, 1] {
        if victim == 2 {
            world.stop(victim)
        } else {
            world.kill(victim)
        }
        world.start_and_wait(victim);
        world.run_for(millis(500));
        assert_all_know_the_leaders(&world);
        for (epoch, partition) in world.nodes().flat_map(|node| (0..).zip(partitions(&world, node))) {
            assert!(std::mem::replace(&mut epochs[epoch], partition.epoch) <= partition.epoch);
            assert_eq!(partition.in_sync, [1, 2, 3]);
        }
    }
    [2, 3].into_iter().for_each(|node| world.kill(node));
    world.run_for(secs(3));
    let began = world.now();
    let left = partitions(&world, 1).into_iter().map(|it| (it.error, it.epoch));
    assert!(left.eq(epochs.map(|epoch| (LEADER_NOT_AVAILABLE, epoch))));
    assert!(world.now() - began < millis(50), "no leader is waited for where none can be elected");
    assert_eq!(brokers(&world, 1), [1, 2, 3], "its clients must be able to go elsewhere");
}

#[test]
fn with_one_link_cut_both_its_ends_still_name_every_broker_and_leader() {
    let world = cluster(43, &[2, 1, 3], |_| ());
    world.create_topic(TOPIC, 6);
    let hub = world.metadata_leader();
    let (left, right) = (hub % 3 + 1, (hub + 1) % 3 + 1);
    world.separate(world.host(left), world.host(right));
    world.run_for(secs(3));
    assert_all_know_the_leaders(&world);
    assert_eq!([brokers(&world, left), brokers(&world, right)], [[1, 2, 3]; 2]);

    // Any node deletes records, so this request has to cross the cut.
    let beyond = partitions(&world, left).iter().position(|it| it.leader == right as i32).unwrap() as i32;
    let deletion = super::client::Request::new(21, 0).i32(1).text(TOPIC).i32(1).i32(beyond).i64(0).i32(5000);
    let mut reply = Client::connect(&world, left).call(deletion);
    assert_eq!(reply.skip(4).partitions(|it| it.skip(12).i16()), [0]);

    world.kill(right);
    world.run_for(secs(1));
    assert!(!brokers(&world, left).contains(&(right as i32)));
    world.sim().heal();
    world.start_and_wait(right);
    world.run_for(secs(1));
    assert_all_know_the_leaders(&world);
}

#[test]
fn a_metadata_leader_that_lacks_a_link_makes_way_for_a_node_that_has_all() {
    let world = cluster(44, &[1, 2, 1], balanced);
    world.run_for(secs(1));
    let leader = world.metadata_leader();
    let (cut_off, hub) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    world.separate(world.host(leader), world.host(cut_off));
    world.run_for(secs(4));
    assert_eq!(world.metadata_leader(), hub);
    world.create_topic(TOPIC, 6);
    world.run_for(secs(5));
    assert_all_know_the_leaders(&world);
    assert_eq!(world.metadata_leader(), hub);
}

#[test]
fn producers_and_consumers_at_the_former_leader_are_told_the_new_one() {
    let world = cluster(47, &[2, 1, 3], |_| ());
    world.create_topic(TOPIC, 1);
    let former = world.leader_of(TOPIC, 0);
    world.stop(former);
    world.start_and_wait(former);
    world.run_for(millis(200));
    let data =
        PartitionProduceData::default().with_records(Some(corelog_tests::batch(&["paid"], None).to_vec().into()));
    let topic = TopicProduceData::default().with_name(TopicName(TOPIC.into())).with_partition_data(vec![data; 2]);
    let request = ProduceRequest::default().with_acks(ALL_ACKS).with_topic_data(vec![topic]);
    let (response, now) = (call(&world, former, &request, 10), partitions(&world, former).remove(0));
    let refusal = &response.responses[0].partition_responses[0];
    let hint = (refusal.error_code, refusal.current_leader.leader_id.0, refusal.current_leader.leader_epoch);
    assert_eq!(hint, (NOT_LEADER_OR_FOLLOWER, now.leader, now.epoch));
    assert!(response.node_endpoints.iter().map(|it| it.host.to_string()).eq([format!("10.0.0.{}", now.leader)]));
    assert_eq!(call(&world, former, &request, 9).node_endpoints, []);

    let id = call(&world, former, &MetadataRequest::default().with_topics(None), 12).topics[0].topic_id;
    let from = FetchPartition::default().with_current_leader_epoch(now.epoch - 1);
    let request =
        FetchRequest::default().with_topics(vec![FetchTopic::default().with_topic_id(id).with_partitions(vec![from])]);
    for node in [former, now.leader as u32] {
        let response = call(&world, node, &request, 16);
        let hint = &response.responses[0].partitions[0].current_leader;
        assert_eq!((hint.leader_id.0, hint.leader_epoch), (now.leader, now.epoch));
        assert!(response.node_endpoints.iter().map(|it| it.node_id.0).eq([now.leader]));
    }
}

#[test]
fn leaders_are_known_at_every_step_of_an_upgrade() {
    let old = Formats { oldest: 1, newest: 1 };
    let mut world = cluster(45, &[2, 1, 3], |it| it.nodes().for_each(|node| it.config_mut(node).tuning.formats = old));
    world.create_topic(TOPIC, 6);
    for node in world.nodes() {
        assert_all_know_the_leaders(&world);
        world.stop(node);
        world.config_mut(node).tuning.formats = Formats::CURRENT;
        world.start_and_wait(node);
    }
    assert_all_know_the_leaders(&world);
}

#[test]
fn the_cluster_has_an_id_in_kafkas_form_its_features_and_fenced_brokers() {
    let world = cluster(46, &[1, 1, 1], |_| ());
    world.kill(3);
    world.run_for(secs(1));
    let described = call(&world, 1, &DescribeClusterRequest::default().with_include_fenced_brokers(true), 2);
    assert_eq!(described.cluster_id.len(), 22);
    assert!(described.brokers.iter().map(|it| (it.broker_id.0, it.is_fenced)).eq([(1, false), (2, false), (3, true)]));
    assert_eq!(call(&world, 1, &DescribeClusterRequest::default(), 2).brokers.len(), 2);

    let versions = call(&world, 1, &ApiVersionsRequest::default(), 4);
    let features = versions.finalized_features.iter().map(|it| (it.name.as_str(), it.max_version_level));
    assert!(features.eq([("group.version", 1)]) && versions.finalized_features_epoch >= 0);
}
