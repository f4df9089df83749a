//! Requests find their plane, their leader and their shard.

use std::collections::BTreeMap;

use corelog_client::{ClientOptions, ProducerOptions, Record, TopicOptions};
use corelog_protocol::frame::{Header, Kind};
use corelog_protocol::messages::*;
use corelog_protocol::*;
use corelog_tests::{Wire, batch, frames, new_topic};

use super::fixture::*;
use super::traffic::Traffic;
use super::worker::{Worker, assert_each_once, settle};

/// In postcard a byte of 1 is the number 1, `true`, `Some`, or a length of 1, so some run of them fits any request.
/// One of the partition plane names consensus group 1.
fn sample(operation: Operation) -> Request {
    let request = (0..200).find_map(|ones| Request::decode_control(operation, &vec![1; ones]).ok());
    request.unwrap_or_else(|| panic!("no sample of {operation:?}"))
}

fn offered(plane: Plane) -> impl Iterator<Item = Operation> {
    Operation::ALL.iter().copied().filter(move |it| it.plane() == plane && it.permission() != Permission::Internal)
}

fn exchange(cluster: &ScenarioCluster, wire: &mut Wire, operation: Operation) -> Result<Reply, ServerError> {
    let id = cluster.ok(wire.send(sample(operation)));
    let answer = cluster.ok(wire.answer_to(id));
    assert_eq!(answer.header.operation, operation as u16);
    answer.result
}

#[test]
fn every_operation_reaches_its_plane_from_every_shard_of_every_node() {
    let cluster = ScenarioCluster::new(1, 1);
    assert_eq!(cluster.placement(TOPIC, 0).group, ConsensusGroupId(1));
    cluster.fill(TOPIC, 2);
    for &operation in Operation::ALL {
        let (request, mut encoded) = (sample(operation), Vec::new());
        request.encode_control(&mut encoded);
        assert_eq!(Request::decode_control(operation, &encoded), Ok(request));
        if operation == Operation::ElectPreferred {
            // Otherwise the first answer would be that of a handover.
            cluster.ok(cluster.admin.elect_preferred_leaders(TOPIC));
            cluster.run_for(secs(1));
        }
        for shard in cluster.shards() {
            let answer = || exchange(&cluster, &mut cluster.wire(shard.0, shard.1), operation);
            match (operation.permission(), operation.plane()) {
                (Permission::Internal, _) => assert_refused(answer(), ErrorCode::InternalOperation, "may not be sent"),
                (_, Plane::Local) => match answer() {
                    Ok(Reply::Hello(welcome)) => assert_eq!((welcome.node.0, welcome.shard.0), shard),
                    Ok(Reply::DescribeShard(report)) => assert_eq!(report, cluster.report(shard)),
                    Err(error) if operation.permission() == Permission::Anyone => {
                        assert!(error.message.contains("handshake"))
                    }
                    other => assert_eq!(other.unwrap().operation(), operation),
                },
                (_, Plane::Metadata) => {
                    let direct = exchange(&cluster, &mut cluster.wire(cluster.metadata_leader(), 0), operation);
                    assert!(direct.as_ref().err().is_none_or(|error| !error.code.is_retriable()), "{direct:?}");
                    // Draining the leader's node makes it hand over.
                    if operation == Operation::SetNodeState {
                        cluster.run_for(secs(1));
                    }
                    assert_eq!(answer().map(|reply| reply.operation()), direct.map(|reply| reply.operation()));
                }
                // Every replica answers for itself.
                _ if operation == Operation::DescribeReplicas => {
                    answer().unwrap().for_each_refusal(|_, error| panic!("{error} at {shard:?}"))
                }
                (_, Plane::Partition) => assert_reaches_the_partition(&cluster, operation, shard),
            }
        }
    }
}

fn assert_reaches_the_partition(cluster: &ScenarioCluster, operation: Operation, shard: (u32, u16)) {
    let (home, mut wire) = (cluster.home(0), cluster.wire(shard.0, shard.1));
    let refusal = |error| Reply::gather(operation, &[ShardId(0)], BTreeMap::from([(ShardId(0), Err(error))])).unwrap();
    let answer = exchange(cluster, &mut wire, operation).unwrap();
    let describe = DescribePartitions { partitions: one(ConsensusGroupId(1), ()) };
    match cluster.ask_on(&mut wire, describe) {
        Ok(_) => {
            assert_eq!(shard.0, home.0);
            assert_eq!(answer, exchange(cluster, &mut cluster.wire(home.0, home.1), operation).unwrap());
        }
        Err(error) => {
            assert_eq!(error.leader.as_ref().map(|leader| (leader.node.0, leader.shard.0)), Some(home));
            assert_eq!(answer, refusal(error), "{operation:?} at {shard:?}");
        }
    }
}

#[test]
fn no_shard_answers_for_a_metadata_leader_that_is_gone() {
    let cluster = ScenarioCluster::new(2, 1);
    let leader = cluster.metadata_leader();
    let [survivor, other] = cluster.others(leader);
    [leader, other].into_iter().for_each(|node| cluster.kill(node));
    cluster.run_for(secs(2));
    for (node, shard) in cluster.shards().into_iter().filter(|shard| shard.0 == survivor) {
        let mut wire = cluster.wire(node, shard);
        for operation in offered(Plane::Metadata) {
            assert_refused(exchange(&cluster, &mut wire, operation), ErrorCode::Unavailable, "no leader");
        }
    }
}

#[test]
fn a_member_is_served_through_any_shard_of_any_node() {
    let cluster = ScenarioCluster::new(3, 2);
    let mut wires: Vec<_> = cluster.shards().into_iter().map(|(node, shard)| cluster.wire(node, shard)).collect();
    let count = wires.len();
    for turn in 0..count {
        let session = cluster.ok(wires[turn].call(join_request(GROUP, TOPIC, turn as u128)));
        let sync = SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 };
        assert_eq!(cluster.ok(wires[(turn + 3) % count].call(sync)).topics.unwrap()[0].grants.len(), 2);
        cluster.ok(wires[(turn + 6) % count].call(LeaveConsumerGroup { write: write(turn as u128), session }));
    }
}

#[test]
fn a_connection_outlives_an_internal_and_an_unknown_operation() {
    let cluster = ScenarioCluster::new(4, 1);
    let (mut wire, session) = (cluster.wire(2, 1), cluster.call(join_request(GROUP, TOPIC, 1)).unwrap());
    assert_refused(cluster.run(wire.call(ExpireMember { session })), ErrorCode::InternalOperation, "ExpireMember");

    let unknown = frames(|out| out.body(Header::new(Kind::Request, 9999, 77, Revision(0)), Done {}));
    cluster.ok(wire.send_bytes(unknown));
    assert_refused(cluster.ok(wire.answer_to(77)).result, ErrorCode::UnknownOperation, "9999");
    assert_eq!(cluster.ok(wire.call(DescribeConsumerGroup { name: name(GROUP) })).members.len(), 1);
}

#[test]
fn a_produce_right_after_its_create_waits_for_a_node_that_is_behind() {
    let cluster = ScenarioCluster::empty(5, |_| ());
    let leader = cluster.metadata_leader();
    let [behind, _] = cluster.others(leader);
    let (mut first, mut second) = (cluster.wire(leader, 1), cluster.wire(behind, 1));
    cluster.sim().set_link_delay(cluster.host(leader), cluster.host(behind), millis(200));
    cluster.ok(first.call(CreateTopic { replicas: Some(1), ..new_topic(write(1), TOPIC, 3) }));
    let topic = cluster.ok(first.call(DescribeTopic { name: name(TOPIC), known: Revision(0) }));
    let placement = topic.partitions.unwrap().into_iter().find(|it| it.replicas[0].0 == behind).unwrap();
    let request = produce(placement.group, batch(&["paid"], None));
    assert_refused(cluster.ask_on(&mut second, request.clone()), ErrorCode::PartitionNotFound, "");

    second.seen = first.seen;
    let outcome = cluster.ask_on(&mut second, request.clone());
    // The node knows the partition now, though its replica may have yet to take office.
    let stored = outcome.or_else(|error| if error.code.is_retriable() { cluster.ask(request) } else { Err(error) });
    assert_eq!(stored.unwrap().offset, Offset(0));
}

#[test]
fn a_client_produces_through_another_node_the_moment_its_create_returns() {
    let (cluster, options) = (ScenarioCluster::empty(6, |_| ()), ClientOptions::default);
    let (app, leader) = (cluster.add_application(), cluster.metadata_leader());
    let [behind, _] = cluster.others(leader);
    let [creator, other] =
        [leader, behind].map(|node| cluster.ok(app.connect_through(&cluster.address(node), options())));
    cluster.sim().set_link_delay(cluster.host(leader), cluster.host(behind), millis(100));
    for (topic, client) in [("own", &creator), ("other", &other)] {
        cluster.ok(creator.create_topic(topic, TopicOptions::default().partitions(3)));
        let producer = cluster.ok(client.producer(topic, ProducerOptions::default()));
        for partition in 0..3 {
            assert_eq!(cluster.ok(cluster.ok(producer.send(Record::new("paid").partition(partition)))).offset, 0);
        }
    }
}

#[test]
fn a_running_producer_and_consumer_both_start_to_use_added_partitions() {
    let cluster = ScenarioCluster::new(7, 2);
    let (traffic, worker) = (Traffic::start(&cluster), Worker::start(&cluster));
    cluster.run_until(|| worker.notes.borrow().records.len() > 4);
    cluster.ok(cluster.admin.add_partitions(TOPIC, 5));
    cluster.eventually(|| (0..5).all(|partition| !worker.offsets(partition).is_empty()));
    traffic.stop(&cluster);
    assert_each_once(&cluster, TOPIC, 0, [&worker]);
}

#[test]
fn requests_at_the_wrong_shard_are_forwarded_in_order() {
    let cluster = ScenarioCluster::new(8, 1);
    let ((node, owner), group) = (cluster.home(0), cluster.placement(TOPIC, 0).group);
    let wrong = (node, u16::from(owner == 0));
    let (before, mut wire) = (cluster.report(wrong).forwarded, cluster.wire(wrong.0, wrong.1));
    let values: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    let ids: Vec<_> = values.iter().map(|value| cluster.ok(wire.send(produce(group, batch(&[value], None))))).collect();
    for (id, offset) in ids.into_iter().zip(0..) {
        let stored = Outcomes { partitions: vec![Ok(Produced::at(Offset(offset)))] };
        assert_eq!(cluster.ok(wire.answer_to(id)).result, Ok(Reply::Produce(stored)));
    }
    assert_eq!(cluster.report(wrong).forwarded, before + 100);
    assert_eq!(cluster.values(TOPIC, 0), values);
}

#[test]
fn a_follower_names_the_leader_and_stores_nothing() {
    let cluster = ScenarioCluster::new(9, 1);
    let ((leader, shard), group) = (cluster.home(0), cluster.placement(TOPIC, 0).group);
    let hint = LeaderHint { node: NodeId(leader), shard: ShardId(shard), address: cluster.address(leader) };
    for follower in cluster.others(leader) {
        let error = cluster.ask_on(&mut cluster.wire(follower, 1), produce(group, batch(&["paid"], None))).unwrap_err();
        assert_eq!((error.code, error.leader.as_deref()), (ErrorCode::NotLeader, Some(&hint)));
    }
    assert!(cluster.values(TOPIC, 0).is_empty());
}

#[test]
fn the_clients_produces_fetches_and_commits_cross_no_shard() {
    let cluster = ScenarioCluster::new(10, 36);
    let workers = [Worker::start(&cluster), Worker::start(&cluster)];
    settle(&cluster, &workers);
    cluster.fill(TOPIC, 3);
    assert_each_once(&cluster, TOPIC, 0, &workers);
    workers.iter().for_each(|worker| worker.close(&cluster));
    assert_eq!(cluster.committed(), [Some(3); 36]);
    for report in cluster.shards().into_iter().map(|shard| cluster.report(shard)) {
        assert!(report.leaders > 0 && report.forwarded == 0, "{report:?}");
    }
}

#[test]
fn the_leaders_of_a_new_topic_are_even_over_nodes_and_shards() {
    let cluster = ScenarioCluster::new(11, 72);
    let mut leaders = BTreeMap::<_, Vec<_>>::new();
    for shard in cluster.shards() {
        leaders.entry(shard.0).or_default().push(cluster.report(shard).leaders);
    }
    for shards in leaders.values() {
        assert_eq!(shards.iter().sum::<u32>(), 24, "{leaders:?}");
        assert!(shards.iter().max().unwrap() - shards.iter().min().unwrap() <= 1, "{leaders:?}");
    }
}
