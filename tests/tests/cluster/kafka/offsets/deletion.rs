//! OffsetDelete.

use corelog_tests::{millis, password_of};
use kafka_protocol::messages::OffsetDeleteRequest;
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};

use super::super::groups::at;
use super::*;

fn delete(client: &mut Committer, topic: &str, partitions: &[i32]) -> Result<Vec<Option<Kafka>>, Kafka> {
    let partitions = partitions.iter().map(|it| OffsetDeleteRequestPartition::default().with_partition_index(*it));
    let topic =
        OffsetDeleteRequestTopic::default().with_name(TopicName(text(topic))).with_partitions(partitions.collect());
    let request = OffsetDeleteRequest::default().with_group_id(GroupId(text(GROUP))).with_topics(vec![topic]);
    let response = client.call(request, 0);
    let codes = response.topics.iter().flat_map(|it| &it.partitions).map(|it| Kafka::try_from_code(it.error_code));
    Kafka::try_from_code(response.error_code).map_or(Ok(codes.collect()), Err)
}

#[test]
fn an_empty_group_loses_the_named_offsets_and_can_commit_them_again() {
    let world = filled(1, |_| ());
    let mut client = Committer::at(&world, 1);
    assert_eq!(delete(&mut client, "missing", &[0]), Err(Kafka::GroupIdNotFound));
    client.commit(TOPIC, &[(0, 4), (1, 5)]);
    let unknown = Some(Kafka::UnknownTopicOrPartition);
    assert_eq!(delete(&mut client, "missing", &[0]), Ok(vec![unknown]));
    assert_eq!(delete(&mut client, TOPIC, &[0, 9]), Ok(vec![None, unknown]));
    assert_eq!(client.offsets(), ["orders/1=5"]);

    assert_eq!(delete(&mut client, TOPIC, &[0, 1]), Ok(vec![None; 2]));
    assert_eq!((client.offsets().len(), world.ok(world.client().describe_group(GROUP)).partitions.len()), (0, 0));
    assert_eq!(client.commit(TOPIC, &[(1, 2)]), [None]);
    assert_eq!(client.offsets(), ["orders/1=2"]);
}

#[test]
fn a_running_group_loses_only_the_offsets_of_topics_that_no_member_reads() {
    let world = filled(2, |_| ());
    let (mut member, mut admin) = (with_a_stopped_reader(&world), Committer::at(&world, 2));
    assert_eq!(delete(&mut admin, TOPIC, &[0]), Ok(vec![Some(Kafka::GroupSubscribedToTopic)]));
    assert_eq!(delete(&mut admin, "refunds", &[0, 1]), Ok(vec![None; 2]));
    assert_eq!(member.commit(TOPIC, &[(0, 9)]), [None]);
    assert_eq!(admin.offsets(), ["orders/0=9", "orders/1=10"]);

    let mut returned = Committer::joining(&world, "returned", &["refunds"]);
    assert_eq!(returned.offsets().len(), 2);
    assert_eq!(returned.commit("refunds", &[(0, 2)]), [None]);
}

#[test]
fn a_classic_group_goes_on_committing_after_a_deletion() {
    let world = filled(3, |_| ());
    world.create_topic("refunds", 2);
    let (mut member, mut admin) = (at(&world, 1), Committer::at(&world, 2));
    admin.commit("refunds", &[(0, 0), (1, 0)]);
    member.take(&[0]);
    assert_eq!(delete(&mut admin, TOPIC, &[1]), Ok(vec![Some(Kafka::GroupSubscribedToTopic)]));
    for (partitions, left) in [(&[0][..], 2), (&[0, 1], 1)] {
        assert_eq!(delete(&mut admin, "refunds", partitions), Ok(vec![None; partitions.len()]));
        assert_eq!((member.commit(0, 3), member.heartbeat(), admin.offsets().len()), (Ok(()), Ok(()), left));
    }
    assert_eq!(Committer::of_classic(&world, &member).commit("refunds", &[(1, 0)]), [None]);
    assert_eq!(admin.offsets(), ["orders/0=3", "refunds/1=0"]);
}

#[test]
fn it_takes_the_right_to_delete_the_group_and_consuming_the_topic() {
    let world = filled(4, World::secure);
    let user = |user: &str, grants: &[&str]| {
        world.add_user(user, grants);
        world.run_for(millis(100));
        let mut client = Committer::at(&world, 1);
        assert_eq!(world.ok(client.wire.log_in(user, &password_of(user))), 0);
        client
    };
    assert_eq!(user("di", &[]).commit(TOPIC, &[(0, 1)]), [Some(Kafka::GroupAuthorizationFailed)]);
    let mut member = user("ada", &["consume group:billing", "consume topic:orders"]);
    assert_eq!(member.commit(TOPIC, &[(0, 1)]), [None]);
    assert_eq!(delete(&mut member, TOPIC, &[0]), Err(Kafka::GroupAuthorizationFailed));
    let mut watcher = user("bob", &["manage group:billing", "describe topic:orders"]);
    assert_eq!(watcher.commit(TOPIC, &[(0, 2)]), [Some(Kafka::TopicAuthorizationFailed)]);
    assert_eq!(delete(&mut watcher, TOPIC, &[0]), Ok(vec![Some(Kafka::TopicAuthorizationFailed)]));
    assert_eq!(member.offsets(), ["orders/0=1"]);
    assert_eq!(delete(&mut user("cy", &["delete group:billing", "consume topic:orders"]), TOPIC, &[0]), Ok(vec![None]));
    assert_eq!(member.offsets().len(), 0);
}
