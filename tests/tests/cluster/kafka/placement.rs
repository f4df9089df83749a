//! What Kafka's tools learn of partitions, disks and the quorum, and how they move replicas and leaders.

use corelog_tests::{World, millis, password_of, secs};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::*;

use super::leaders::{balanced, call, connect, partitions};
use super::{TOPIC, cluster};

fn named(topic: &'static str) -> TopicName {
    TopicName(topic.into())
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

fn reassignment(wishes: &[(i32, Option<&[i32]>)]) -> AlterPartitionReassignmentsRequest {
    let partitions = wishes.iter().map(|(number, nodes)| {
        let nodes = nodes.map(|nodes| nodes.iter().copied().map(BrokerId).collect());
        ReassignablePartition::default().with_partition_index(*number).with_replicas(nodes)
    });
    let topic = ReassignableTopic::default().with_name(named(TOPIC)).with_partitions(partitions.collect());
    AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])
}

fn alter(world: &World, request: &AlterPartitionReassignmentsRequest) -> Vec<i16> {
    call(world, 1, request, 1).responses[0].partitions.iter().map(|it| it.error_code).collect()
}

/// The replicas of each partition that is being reassigned, those that it gains, and those that it loses.
fn ongoing(world: &World) -> Vec<[Vec<i32>; 3]> {
    let topics = call(world, 1, &ListPartitionReassignmentsRequest::default().with_topics(None), 0).topics;
    let partitions = topics.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|it| [ids(&it.replicas), ids(&it.adding_replicas), ids(&it.removing_replicas)]).collect()
}

fn election(kind: i8, numbers: Option<Vec<i32>>) -> ElectLeadersRequest {
    let topics = numbers.map(|it| vec![TopicPartitions::default().with_topic(named(TOPIC)).with_partitions(it)]);
    ElectLeadersRequest::default().with_election_type(kind).with_topic_partitions(topics)
}

fn quorum_of(topic: &'static str) -> DescribeQuorumRequest {
    let topic = TopicData::default().with_topic_name(named(topic)).with_partitions(vec![PartitionData::default()]);
    DescribeQuorumRequest::default().with_topics(vec![topic])
}

#[test]
fn partitions_that_are_created_on_given_nodes_stay_there() {
    let world = cluster(58, &[1, 1, 1], balanced);
    let options = corelog_client::TopicOptions::default().assignment(&vec![vec![1]; 4]);
    world.ok(world.client().create_topic(TOPIC, options));
    world.ok(world.client().add_partitions_on(TOPIC, 6, &vec![vec![1]; 2]));
    world.run_for(secs(10));
    assert_eq!(Vec::from_iter(partitions(&world, 2).iter().map(|it| it.leader)), [1; 6]);
}

#[test]
fn a_reassignment_moves_the_records_and_the_balancer_leaves_it_alone() {
    let world = cluster(50, &[2, 1, 1, 2], balanced);
    world.create_replicated(TOPIC, 4, 2);
    (0..4).for_each(|number| _ = world.produce(TOPIC, number, &["paid"]));
    let wishes: Vec<_> = (0..4).map(|number| (number, Some(&[4, 2, 3][..]))).collect();
    assert_eq!(alter(&world, &reassignment(&wishes)), [0; 4]);
    world.eventually(|| ongoing(&world).is_empty());
    world.restart(world.metadata_leader());
    world.run_for(secs(15));

    for partition in partitions(&world, 1) {
        assert_eq!((partition.leader, partition.replicas, partition.in_sync), (4, vec![4, 2, 3], vec![2, 3, 4]));
    }
    assert_eq!((world.read_all(TOPIC).len(), world.ok(world.client().topic(TOPIC)).replicas), (4, 3));
}

#[test]
fn a_reassignment_to_a_node_that_is_down_is_listed_until_it_is_cancelled() {
    let world = cluster(51, &[1, 1, 1, 1], |_| ());
    world.create_topic(TOPIC, 1);
    assert_eq!(partitions(&world, 1)[0].replicas, [1, 2, 3]);
    world.kill(4);
    world.run_for(secs(1));
    assert_eq!(alter(&world, &reassignment(&[(0, Some(&[4, 2, 3]))])), [0]);
    world.run_for(secs(2));
    assert_eq!(ongoing(&world), [[vec![4, 2, 3, 1], vec![4], vec![1]]]);
    assert_eq!(partitions(&world, 2)[0].replicas, [4, 2, 3, 1]);

    assert_eq!(alter(&world, &reassignment(&[(0, None)])), [0]);
    assert_eq!((ongoing(&world).len(), &partitions(&world, 1)[0].replicas[..]), (0, &[1, 2, 3][..]));
    assert_eq!(alter(&world, &reassignment(&[(0, None)])), [Kafka::NoReassignmentInProgress.code()]);
}

#[test]
fn each_partition_of_a_reassignment_has_its_own_outcome() {
    let world = cluster(52, &[1, 1, 1], |_| ());
    world.create_topic(TOPIC, 6);
    let nodes: [&[i32]; 7] = [&[], &[1, 1, 2], &[1, 2, 9], &[-1], &[1, 2], &[3, 2, 1], &[1, 2, 3]];
    let wishes: Vec<_> = (0..).zip(nodes.map(Some)).collect();
    let (invalid, resized) = (Kafka::InvalidReplicaAssignment.code(), Kafka::InvalidReplicationFactor.code());
    assert_eq!(
        alter(&world, &reassignment(&wishes).with_allow_replication_factor_change(false)),
        [invalid, invalid, invalid, invalid, resized, 0, Kafka::UnknownTopicOrPartition.code()]
    );
    assert_eq!((&partitions(&world, 1)[5].replicas[..], ongoing(&world).len()), (&[3, 2, 1][..], 0));
}

#[test]
fn the_preferred_leader_is_elected_once_it_is_back_and_no_unclean_one_ever() {
    let world = cluster(53, &[2, 1, 1], |_| ());
    world.create_topic(TOPIC, 3);
    let elect = |kind, numbers| -> Vec<_> {
        let mut topics = call(&world, 1, &election(kind, numbers), 2).replica_election_results;
        topics.remove(0).partition_result.iter().map(|it| (it.partition_id, it.error_code)).collect()
    };
    let number = partitions(&world, 1).iter().position(|it| it.replicas[0] == 2).unwrap() as i32;
    assert_eq!(elect(0, Some(vec![number])), [(number, Kafka::ElectionNotNeeded.code())]);
    world.kill(2);
    world.run_for(secs(1));
    assert_eq!(elect(0, None), [(number, Kafka::PreferredLeaderNotAvailable.code())]);
    world.start_and_wait(2);
    world.run_for(secs(1));
    assert_eq!(elect(0, None), [(number, 0)]);
    assert_eq!(world.leader_of(TOPIC, number as u32), 2);

    let unknown = Kafka::UnknownTopicOrPartition.code();
    assert_eq!(elect(1, Some(vec![0, 3])), [(0, Kafka::ElectionNotNeeded.code()), (3, unknown)]);
    [2, 3].into_iter().for_each(|node| world.kill(node));
    world.run_for(secs(3));
    assert_eq!(elect(1, Some(vec![0])), [(0, Kafka::EligibleLeadersNotAvailable.code())]);
}

#[test]
fn a_cursor_leads_through_every_partition_once() {
    let world = cluster(54, &[2], |_| ());
    [("c", 1), ("a", 3), ("b", 4)].into_iter().for_each(|(topic, partitions)| world.create_topic(topic, partitions));
    for limit in [0, 2, 3, 100] {
        let (mut request, mut seen) = (DescribeTopicPartitionsRequest::default(), String::new());
        request.response_partition_limit = limit;
        loop {
            let page = call(&world, 1, &request, 0);
            assert!(page.topics.iter().map(|it| it.partitions.len()).sum::<usize>() <= limit.max(1) as usize);
            for topic in &page.topics {
                assert!(topic.partitions.iter().all(|it| it.leader_id == 1 && it.isr_nodes == [1]));
                let name = topic.name.as_ref().unwrap().as_str();
                seen.extend(topic.partitions.iter().map(|it| format!("{name}{}", it.partition_index)));
            }
            let Some(next) = page.next_cursor else { break };
            let cursor = Cursor::default().with_topic_name(next.topic_name);
            request.cursor = Some(cursor.with_partition_index(next.partition_index));
        }
        assert_eq!(seen, "a0a1a2b0b1b2b3c0");
    }
    let topics = ["x", "c", "!"].map(|name| TopicRequest::default().with_name(named(name)));
    let request = DescribeTopicPartitionsRequest::default().with_topics(topics.into());
    let codes = |request: DescribeTopicPartitionsRequest| {
        call(&world, 1, &request, 0).topics.iter().map(|it| it.error_code).collect::<Vec<_>>()
    };
    assert_eq!(codes(request.clone()), [Kafka::InvalidTopicException.code(), 0, Kafka::UnknownTopicOrPartition.code()]);
    let astray = Cursor::default().with_topic_name(named("a"));
    assert_eq!(codes(request.with_cursor(Some(astray))), [Kafka::InvalidRequest.code(); 3]);
}

#[test]
fn every_replica_tells_its_size_and_every_node_its_disk() {
    let world = cluster(55, &[2, 1, 3], |world| world.host(2).set_disk_capacity(4 << 30));
    world.create_topic(TOPIC, 3);
    world.produce(TOPIC, 1, &[&"x".repeat(5000)]);
    world.run_for(millis(500));
    let bytes = world.ok(world.client().partition_sizes(TOPIC))[1] as i64;
    assert!((5000..5200).contains(&bytes));
    for (node, version) in [(1, 1), (2, 4), (3, 3)] {
        let found = call(&world, node, &DescribeLogDirsRequest::default().with_topics(None), version).results.remove(0);
        let sizes = found.topics[0].partitions.iter().map(|it| (it.partition_index, it.partition_size));
        assert!(found.log_dir.as_str() == "/data" && sizes.eq([(0, 0), (1, bytes), (2, 0)]), "{found:?}");
    }
    let asked = DescribableLogDirTopic::default().with_topic(named(TOPIC)).with_partitions(vec![2, 2, 9]);
    let found = call(&world, 2, &DescribeLogDirsRequest::default().with_topics(Some(vec![asked])), 4).results.remove(0);
    assert_eq!((found.topics[0].partitions.len(), found.total_bytes), (1, 4 << 30));
    assert_eq!(found.usable_bytes, (4 << 30) - world.host(2).disk_usage() as i64);
}

#[test]
fn the_quorum_shows_a_voter_that_is_behind() {
    let world = cluster(56, &[1, 1, 1], |_| ());
    world.kill(3);
    world.create_replicated(TOPIC, 1, 2);
    for version in 0..=2 {
        let mut response = call(&world, 2, &quorum_of("__cluster_metadata"), version);
        let log = response.topics.remove(0).partitions.remove(0);
        assert_eq!(
            (log.leader_id.0 as u32, response.nodes.len()),
            (world.metadata_leader(), 3 * (version as usize / 2))
        );
        let has_all = log.current_voters.iter().map(|it| (it.replica_id.0, it.log_end_offset == log.high_watermark));
        assert!(has_all.eq([(1, true), (2, true), (3, false)]), "{log:?}");
    }
    let refused = call(&world, 1, &quorum_of(TOPIC), 2).topics[0].partitions[0].error_code;
    assert_eq!(refused, Kafka::UnknownTopicOrPartition.code());
}

#[test]
fn managing_a_topic_does_not_show_or_change_the_cluster() {
    let world = cluster(57, &[1], World::secure);
    world.create_topic(TOPIC, 1);
    world.add_user("ada", &["manage topic:orders"]);
    let mut wire = connect(&world, 1);
    assert_eq!(world.ok(wire.log_in("ada", &password_of("ada"))), 0);
    let codes = [
        world.ok(wire.call(&reassignment(&[(0, Some(&[1]))]), 0)).error_code,
        world.ok(wire.call(&ListPartitionReassignmentsRequest::default(), 0)).error_code,
        world.ok(wire.call(&election(0, None), 2)).error_code,
        world.ok(wire.call(&election(0, Some(vec![0])), 0)).replica_election_results[0].partition_result[0].error_code,
        world.ok(wire.call(&DescribeLogDirsRequest::default(), 4)).error_code,
        world.ok(wire.call(&quorum_of("__cluster_metadata"), 2)).error_code,
    ];
    assert_eq!(codes, [Kafka::ClusterAuthorizationFailed.code(); 6]);
}
