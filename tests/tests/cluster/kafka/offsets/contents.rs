//! A commit reads back as it was sent.

use corelog_client::{ConsumerOptions, Event, Position, TopicPartition};
use corelog_protocol::messages::Formats;
use corelog_tests::{millis, secs};
use kafka_protocol::messages::{OffsetCommitResponse, OffsetFetchResponse};
use kafka_protocol::protocol::Decodable;

use super::super::client::{Client, Request as RawRequest};
use super::*;

fn noted(partition: i32, next: i64, metadata: &str) -> OffsetCommitRequestPartition {
    offset(partition, next).with_committed_leader_epoch(1).with_committed_metadata(Some(text(metadata)))
}

/// The offset, the leader epoch and the metadata of partition 0.
fn first(client: &mut Committer) -> (i64, i32, String) {
    let stored = client.fetch(Some(&[0])).topics.remove(0).partitions.remove(0);
    assert_eq!(stored.error_code, 0);
    (stored.committed_offset, stored.committed_leader_epoch, stored.metadata.unwrap().to_string())
}

#[test]
fn metadata_and_the_leader_epoch_outlast_a_power_cut_and_go_with_the_next_commit() {
    let world = filled(1, |_| ());
    assert_eq!(Committer::at(&world, 1).commit_whole(TOPIC, vec![noted(0, 5, "cursor=7")]), [None]);
    // The start moves, so the replicas take a snapshot.
    world.ok(world.client().purge_topic(TOPIC));
    world.run_for(secs(1));
    world.nodes().for_each(|node| world.cut_power(node));
    world.start_all();
    world.run_for(secs(2));

    let mut client = Committer::at(&world, 2);
    assert_eq!(first(&mut client), (5, 1, "cursor=7".into()));
    assert_eq!(client.commit_whole(TOPIC, vec![noted(0, 5, "cursor=8")]), [None]);
    assert_eq!(first(&mut client), (5, 1, "cursor=8".into()));
    assert_eq!(client.commit(TOPIC, &[(0, 5)]), [None]);
    assert_eq!(first(&mut client), (5, -1, String::new()));
}

#[test]
fn metadata_may_have_4096_bytes_in_each_of_many_partitions() {
    let world = cluster(2, &[2], |_| ());
    world.create_topic(TOPIC, 600);
    let (mut client, full) = (Committer::at(&world, 1), "m".repeat(4096));
    assert_eq!(client.commit_whole(TOPIC, (0..600).map(|number| noted(number, 0, &full)).collect()), [None; 600]);
    let too_long = vec![noted(0, 1, &format!("{full}m")), noted(1, 1, &full)];
    assert_eq!(client.commit_whole(TOPIC, too_long), [Some(Kafka::OffsetMetadataTooLarge), None]);

    let stored = client.fetch(None).topics.remove(0).partitions;
    assert_eq!(stored.iter().filter(|it| it.metadata.as_deref() == Some(&full[..])).count(), 600);
    assert_eq!([stored[0].committed_offset, stored[1].committed_offset], [0, 1]);
}

#[test]
fn repeating_a_commit_with_metadata_and_reading_it_write_nothing() {
    let world = filled(3, |_| ());
    let mut client = Committer::at(&world, 1);
    client.commit_whole(TOPIC, vec![noted(0, 5, "same")]);
    world.run_for(secs(2));
    let writes = world.sim().stats().disk_writes;
    for _ in 0..50 {
        assert_eq!(client.commit_whole(TOPIC, vec![noted(0, 5, "same")]), [None]);
        assert_eq!(first(&mut client).2, "same");
    }
    assert_eq!(world.sim().stats().disk_writes, writes);
}

/// KafkaJS does this when its offset is out of range.
#[test]
fn a_negative_offset_reads_back_and_counts_as_none() {
    let world = filled(4, |_| ());
    let mut client = Committer::at(&world, 1);
    assert_eq!(client.commit(TOPIC, &[(0, 5), (1, 5)]), [None; 2]);
    assert_eq!(client.commit(TOPIC, &[(0, -1), (1, -2)]), [None; 2]);
    assert_eq!(client.offsets(), ["orders/0=-1", "orders/1=-2"]);
    let status = world.ok(world.client().describe_group(GROUP));
    assert_eq!(Vec::from_iter(status.partitions.iter().map(|it| (it.committed, it.lag))), [(None, 10); 2]);
}

#[test]
fn an_offset_beyond_the_end_is_stored_has_no_lag_and_resets_a_native_reader() {
    let world = filled(5, |_| ());
    let (mut client, native) = (Committer::at(&world, 1), world.client());
    assert_eq!(client.commit(TOPIC, &[(0, i64::MAX), (1, 10)]), [None; 2]);
    world.ok(native.delete_records(TOPIC, Some(0), Position::Offset(4)));
    assert_eq!(first(&mut client).0, i64::MAX);
    let shown = world.ok(native.describe_group(GROUP)).partitions.remove(0);
    assert_eq!((shown.committed, shown.lag), (Some(i64::MAX as u64), 0));

    let mut consumer = world.ok(native.consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
    let reset = Event::Reset { partition: TopicPartition::new(TOPIC, 0), from: i64::MAX as u64, to: 4 };
    while world.ok(consumer.next_event(1)) != reset {}
    assert_eq!(world.ok(consumer.recv()).unwrap().offset, 4);
    world.ok(consumer.close());
    assert_eq!(first(&mut client).0, 5);
}

/// The codec cannot write these requests.
#[test]
fn version_10_names_topics_by_id_and_metadata_need_not_be_utf_8() {
    let world = filled(6, |_| ());
    let (id, mut client) = (world.ok(world.caller().call(describe())).summary.id.0, Client::connect(&world, 1));
    let compact = |request: RawRequest, bytes: &[u8]| request.i8(bytes.len() as i8 + 1).raw(bytes);
    let commit = compact(RawRequest::new(8, 10).i8(0), GROUP.as_bytes()).i32(-1).raw(&[1, 0, 3]);
    let commit = [id, id + 1].iter().fold(commit, |request, id| {
        compact(request.raw(&id.to_be_bytes()).i8(2).i32(1).i64(7).i32(1), b"a\xff").raw(&[0, 0])
    });
    let response = OffsetCommitResponse::decode(&mut client.call(commit.i8(0)).skip(1).0, 10).unwrap();
    let codes = Vec::from_iter(response.topics.iter().map(|it| (it.topic_id.as_u128(), it.partitions[0].error_code)));
    assert_eq!(codes, [(id, 0), (id + 1, Kafka::UnknownTopicId.code())]);

    let mut fetch = |asked: Option<u128>| {
        let request = compact(RawRequest::new(9, 10).i8(0).i8(2), GROUP.as_bytes()).i8(0).i32(-1);
        let request = match asked {
            Some(id) => request.i8(2).raw(&id.to_be_bytes()).i8(2).i32(1).i8(0),
            None => request.i8(0),
        };
        let response = OffsetFetchResponse::decode(&mut client.call(request.raw(&[0, 1, 0])).skip(1).0, 10).unwrap();
        let (topic, found) = (&response.groups[0].topics[0], &response.groups[0].topics[0].partitions[0]);
        (topic.topic_id.as_u128(), found.error_code, found.committed_offset, found.metadata.clone().unwrap())
    };
    assert_eq!([fetch(Some(id)), fetch(None)], [(); 2].map(|()| (id, 0, 7, text("a\u{fffd}"))));
    assert_eq!(fetch(Some(id + 1)), (id + 1, Kafka::UnknownTopicId.code(), -1, text("")));
}

fn describe() -> corelog_protocol::messages::DescribeTopic {
    corelog_protocol::messages::DescribeTopic { name: corelog_tests::name(TOPIC), known: Default::default() }
}

#[test]
fn until_the_upgrade_is_finished_a_commit_keeps_its_offset_alone() {
    let old = Formats { oldest: 1, newest: 1 };
    let mut world = filled(7, |world| world.config_mut(3).tuning.formats = old);
    let mut client = Committer::at(&world, 1);
    assert_eq!(
        client.commit_whole(TOPIC, vec![noted(0, 5, "lost"), offset(1, -1)]),
        [None, Some(Kafka::OffsetOutOfRange)]
    );
    assert_eq!(first(&mut client), (5, -1, String::new()));
    drop(client);

    world.config_mut(3).tuning.formats = Formats::CURRENT;
    world.restart(3);
    world.run_for(millis(2000));
    let mut client = Committer::at(&world, 1);
    assert_eq!(client.commit_whole(TOPIC, vec![noted(0, 6, "kept")]), [None]);
    assert_eq!(first(&mut client), (6, 1, "kept".into()));
}
