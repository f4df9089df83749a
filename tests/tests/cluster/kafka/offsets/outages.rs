//! A partition without a leader holds nothing else back.

use corelog_tests::{millis, secs};
use kafka_protocol::messages::ApiVersionsRequest;

use super::super::groups::at;
use super::*;

#[test]
fn the_other_partitions_are_committed_and_read_at_once() {
    let world = cluster(1, &[1, 1, 1], |_| ());
    world.create_replicated(TOPIC, 3, 1);
    let (up, down) = (world.metadata_leader(), world.metadata_leader() % 3 + 1);
    let lost = (0..3).position(|number| world.leader_of(TOPIC, number) == down).unwrap();
    let mut member = at(&world, up);
    member.take(&[0, 1, 2]);
    let mut client = Committer { member: member.id.clone(), epoch: member.generation, ..Committer::at(&world, up) };
    world.cut_power(down);
    world.run_for(secs(2));

    let began = world.now();
    let mut expected = [None; 3];
    expected[lost] = Some(Kafka::CoordinatorLoadInProgress);
    assert_eq!(client.commit(TOPIC, &[(0, 0), (1, 0), (2, 0)]), expected);
    let found = client.fetch(Some(&[0, 1, 2]));
    let mut expected = [(0, 0); 3];
    expected[lost] = (Kafka::UnstableOffsetCommit.code(), -1);
    assert_eq!(
        Vec::from_iter(found.topics[0].partitions.iter().map(|it| (it.error_code, it.committed_offset))),
        expected
    );
    assert_eq!((found.error_code, member.heartbeat()), (0, Ok(())));
    assert!(world.now() - began < millis(100), "{:?}", world.now() - began);

    let name = ApiVersionsRequest::default().with_client_software_name(text("librdkafka"));
    client.call(name.with_client_software_version(text("2.16.0")), 3);
    expected[lost].0 = Kafka::StaleMemberEpoch.code();
    let found = client.fetch(Some(&[0, 1, 2])).topics.remove(0).partitions;
    assert_eq!(Vec::from_iter(found.iter().map(|it| (it.error_code, it.committed_offset))), expected);
}

#[test]
fn a_connection_waits_only_once_for_an_election_that_does_not_end() {
    let world = cluster(2, &[1, 1, 1], |_| ());
    world.create_replicated(TOPIC, 3, 2);
    let (up, down) = (world.metadata_leader(), world.metadata_leader() % 3 + 1);
    let mut client = Committer::at(&world, up);
    world.kill(down);
    world.run_for(secs(3));

    for limit in [secs(2), millis(100), millis(100)] {
        let began = world.now();
        let codes = client.commit(TOPIC, &[(0, 0), (1, 0), (2, 0)]);
        assert!(codes.contains(&Some(Kafka::CoordinatorLoadInProgress)), "{codes:?}");
        assert!(world.now() - began < limit, "{:?}", world.now() - began);
    }
}

#[test]
fn a_commit_rides_out_a_failover() {
    for fault in [World::kill, World::cut_power] {
        let world = filled(3, |_| ());
        let leader = world.leader_of(TOPIC, 0);
        let mut client = Committer::at(&world, leader % 3 + 1);
        assert_eq!(client.commit(TOPIC, &[(0, 1)]), [None]);
        fault(&world, leader);
        assert_eq!(client.commit(TOPIC, &[(0, 2)]), [None]);
        assert_eq!(client.offsets(), ["orders/0=2"]);
    }
}
