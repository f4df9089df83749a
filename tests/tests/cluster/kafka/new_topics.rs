//! Creating topics and partitions: on given nodes, with a node's defaults, or only to see whether it would work.

use corelog_node::TopicDefaults;
use corelog_protocol::messages::Retention;
use corelog_tests::{World, millis, secs};
use kafka_protocol::ResponseError::{self as Kafka, *};
use kafka_protocol::messages::create_partitions_request::{CreatePartitionsAssignment, CreatePartitionsTopic};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::{BrokerId, CreatePartitionsRequest, CreateTopicsRequest, TopicName};

use super::admin::*;
use super::client::Client;
use super::messages::metadata;
use super::{TOPIC, cluster};

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn assigned(partitions: &[(i32, &[i32])]) -> CreatableTopic {
    let assignment = |&(number, ids): &(i32, &[i32])| {
        CreatableReplicaAssignment::default().with_partition_index(number).with_broker_ids(brokers(ids))
    };
    topic(TOPIC, &[]).with_assignments(partitions.iter().map(assignment).collect())
}

fn grow(admin: &mut Admin, count: i32, nodes: &[&[i32]]) -> Result<(), Kafka> {
    let nodes = nodes.iter().map(|ids| CreatePartitionsAssignment::default().with_broker_ids(brokers(ids))).collect();
    let topic = CreatePartitionsTopic::default().with_name(TopicName(TOPIC.into())).with_count(count);
    let request = CreatePartitionsRequest::default().with_topics(vec![topic.with_assignments(Some(nodes))]);
    outcome(admin.call(request.with_validate_only(admin.validate_only), 3).results[0].error_code)
}

fn nodes_of(world: &World) -> Vec<Vec<u32>> {
    world.ok(world.client().describe_topic(TOPIC)).partitions.into_iter().map(|it| it.replicas).collect()
}

#[test]
fn partitions_are_created_on_the_nodes_that_an_assignment_names() {
    let world = cluster(70, &[1, 2, 1], |_| ());
    let mut admin = Admin::connect(&world, 2);
    let wrong: [&[(i32, &[i32])]; 6] =
        [&[(1, &[1])], &[(0, &[1]), (0, &[2])], &[(0, &[])], &[(0, &[1, 1])], &[(0, &[4])], &[(0, &[1]), (1, &[1, 2])]];
    for validate_only in [true, false] {
        admin.validate_only = validate_only;
        wrong.iter().for_each(|it| assert_eq!(admin.create(assigned(it)), Err(InvalidReplicaAssignment), "{it:?}"));
        assert_eq!(admin.create(assigned(&[(0, &[1])]).with_num_partitions(1)), Err(InvalidRequest));
        assert_eq!(admin.create(assigned(&[(1, &[3, 1]), (0, &[3, 2])])), Ok(()));
    }
    for validate_only in [true, false] {
        admin.validate_only = validate_only;
        assert_eq!(grow(&mut admin, 4, &[&[1, 2]]), Err(InvalidReplicaAssignment));
        assert_eq!(grow(&mut admin, 3, &[&[1]]), Err(InvalidReplicaAssignment));
        assert_eq!(grow(&mut admin, 3, &[&[2, 3]]), Ok(()));
    }
    assert_eq!(nodes_of(&world), [[3, 2], [3, 1], [2, 3]]);
    assert_eq!([0, 1, 2].map(|partition| world.leader_of(TOPIC, partition)), [3, 3, 2]);
}

#[test]
fn validating_finds_that_the_shards_have_no_room() {
    let world = cluster(71, &[1], |_| ());
    let mut admin = Admin::connect(&world, 1);
    admin.validate_only = true;
    assert_eq!(admin.create(topic(TOPIC, &[]).with_num_partitions(50_001)), Err(PolicyViolation));
    assert_eq!(admin.create(topic(TOPIC, &[]).with_num_partitions(50_000)), Ok(()));
}

#[test]
fn a_topic_gets_the_nodes_defaults_where_its_client_says_nothing_and_internal_names_are_not_created() {
    let world = cluster(72, &[1], |world| {
        let retention = Retention { age: Some(60_000), bytes: None };
        world.config_mut(1).tuning.topic_defaults = TopicDefaults { partitions: 3, retention };
        world.config_mut(1).kafka.as_mut().unwrap().create_topics = true;
    });
    let mut admin = Admin::connect(&world, 1);
    admin.create(topic("plain", &[])).unwrap();
    admin.create(topic(TOPIC, &[("retention.ms", "-1")]).with_num_partitions(2)).unwrap();
    let names = ["named", "__consumer_offsets", "__transaction_state"];
    let named = Client::connect(&world, 1).call(metadata(Some(&names), true)).metadata().topics;
    assert!(named.iter().map(|(_, it)| it.as_ref().err().copied()).eq([None, Some(3), Some(3)]));

    let shapes = world.ok(world.client().list_topics()).into_iter().map(|it| (it.name, it.partitions, it.retention));
    let expected = [("named", 3, Some(secs(60))), (TOPIC, 2, None), ("plain", 3, Some(secs(60)))];
    assert_eq!(Vec::from_iter(shapes), expected.map(|(name, count, age)| (name.to_owned(), count, age)));
    admin.alter(ORDERS, &[("retention.ms", DELETE, "")]).unwrap();
    assert_eq!(admin.declared(TOPIC), ["retention.ms=60000"]);
    let configured = admin.with_source((4, "1"), 4);
    assert!(["num.partitions=3", "log.retention.ms=60000"].iter().all(|it| configured.contains(&it.to_string())));
}

#[test]
fn without_a_metadata_leader_a_request_fails_when_its_own_time_is_up() {
    let world = cluster(73, &[1, 1, 1], |_| ());
    let mut admin = Admin::connect(&world, 1);
    [2, 3].into_iter().for_each(|node| world.kill(node));
    world.run_for(secs(3));
    let (began, topics) = (world.now(), ["a", "b", "c"].map(|name| topic(name, &[])).into());
    let reply = admin.call(CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(8000), 7);
    assert!(reply.topics.iter().all(|it| outcome(it.error_code) == Err(RequestTimedOut)));
    assert!((secs(8)..millis(9500)).contains(&(world.now() - began)), "{:?}", world.now() - began);
}
