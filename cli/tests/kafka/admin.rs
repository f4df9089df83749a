//! The calls of Kafka's admin clients.

use bytes::Buf;
use rdkafka::Offset;
use rdkafka::admin::{
    AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication, TopicResult,
};
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;
use serde_json::json;

use crate::clients::{KafkaFixture, TIMEOUT, at, block_on};
use crate::cluster::{column, numbered};
use crate::member::Member;
use crate::process::wait_until;
use crate::wire::{END, ask, length, text};

fn options(validate_only: bool) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).validate_only(validate_only)
}

fn codes(results: Vec<TopicResult>) -> Vec<Code> {
    results.into_iter().map(|result| result.map_or_else(|(_, code)| code, |_| Code::NoError)).collect()
}

fn topic(name: &str, partitions: i32, replicas: i32) -> NewTopic<'_> {
    NewTopic::new(name, partitions, TopicReplication::Fixed(replicas))
}

fn shape(fixture: &KafkaFixture, topic: &str) -> (usize, usize) {
    let partitions = fixture.cluster.partitions(topic);
    (partitions.as_array().unwrap().len(), partitions[0]["replicas"].as_array().unwrap().len())
}

fn settings<const N: usize>(fixture: &KafkaFixture, of: ResourceSpecifier<'_>, names: [&str; N]) -> [String; N] {
    let described = block_on(fixture.admin().describe_configs([&of], &options(false))).unwrap().remove(0).unwrap();
    names.map(|name| described.get(name).unwrap().value.clone().unwrap())
}

#[test]
fn topics_are_validated_created_grown_and_deleted() {
    let fixture = KafkaFixture::start(3);
    let admin = fixture.admin();
    let cases = [
        (topic("orders", 4, 2), Code::NoError),
        (topic("plain", -1, -1).set("cleanup.policy", "compact,delete"), Code::NoError),
        (topic("table", 1, 1).set("cleanup.policy", "shred"), Code::InvalidConfig),
        (topic("tuned", 1, 1).set("segment.ms", "0"), Code::InvalidConfig),
        (topic("wide", 1, 4), Code::InvalidReplicationFactor),
        (topic("none", 0, 1), Code::InvalidPartitions),
        (topic("a/b", 1, 1), Code::InvalidTopic),
        (NewTopic::new("placed", 1, TopicReplication::Variable(&[&[1, 4]])), Code::InvalidReplicaAssignment),
    ];
    let (topics, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    for validate_only in [true, false] {
        assert_eq!(fixture.cluster.json("topic list"), json!([]));
        assert_eq!(codes(block_on(admin.create_topics(&topics, &options(validate_only))).unwrap()), expected);
    }
    assert_eq!(column(&fixture.cluster.json("topic list"), "name"), json!(["orders", "plain"]));
    assert_eq!([shape(&fixture, "orders"), shape(&fixture, "plain")], [(4, 2), (1, 3)]);

    let growth = [NewPartitions::new("orders", 6), NewPartitions::new("plain", 1), NewPartitions::new("lost", 2)];
    for validate_only in [true, false] {
        let again = block_on(admin.create_topics(&topics[..1], &options(validate_only))).unwrap();
        assert_eq!((codes(again), shape(&fixture, "orders")), (vec![Code::TopicAlreadyExists], (4, 2)));
        let grown = block_on(admin.create_partitions(&growth, &options(validate_only))).unwrap();
        assert_eq!(codes(grown), [Code::NoError, Code::InvalidPartitions, Code::UnknownTopicOrPartition]);
    }
    assert_eq!(shape(&fixture, "orders"), (6, 2));

    let deleted = block_on(admin.delete_topics(&["orders", "lost"], &options(false))).unwrap();
    assert_eq!(codes(deleted), [Code::NoError, Code::UnknownTopicOrPartition]);
    assert_eq!(column(&fixture.cluster.json("topic list"), "name"), json!(["plain"]));
}

#[test]
fn retention_and_compaction_are_altered() {
    let fixture = KafkaFixture::start(1);
    let (admin, orders) = (fixture.admin(), ResourceSpecifier::Topic("orders"));
    let retention = || settings(&fixture, orders, ["retention.ms", "retention.bytes"]);
    block_on(admin.create_topics([&topic("orders", 1, 1).set("retention.ms", "3600000")], &options(false))).unwrap();
    assert_eq!(retention(), ["3600000", "-1"]);
    assert_eq!(settings(&fixture, ResourceSpecifier::Broker(1), ["auto.create.topics.enable"]), ["false"]);

    let replace = [AlterConfig::new(orders).set("retention.bytes", "1048576")];
    for validate_only in [true, false] {
        assert_eq!(retention(), ["3600000", "-1"]);
        block_on(admin.alter_configs(&replace, &options(validate_only))).unwrap();
    }
    assert_eq!(retention(), ["-1", "1048576"]);

    let (set, delete, append, invalid_config) = (0, 1, 2, 40);
    let alter = |changes: &[(&str, u8, &str)]| {
        let change = |(name, how, value): &(&str, u8, &str)| [&text(name)[..], &[*how], &text(value), END].concat();
        let changes = [length(changes.len()), changes.iter().flat_map(change).collect()].concat();
        let mut reply =
            ask(&fixture, 44, 1, &[&length(1), &[2], &text("orders"), &changes, END, &[0], END]).unthrottled();
        reply.structures(|reply| (reply.0.get_i16(), reply.text(), reply.0.get_i8(), reply.text())).remove(0)
    };
    assert_eq!(alter(&[("retention.ms", set, "60000")]).0, 0);
    assert_eq!(retention(), ["60000", "1048576"]);
    assert_eq!(alter(&[("retention.bytes", delete, "")]).0, 0);
    for (how, policy) in [(append, "delete,compact"), (set, "compact")] {
        let (code, message, ..) = alter(&[("retention.ms", set, "5"), ("cleanup.policy", how, "shred")]);
        assert!(code == invalid_config && message.contains("cleanup.policy"), "{code}: {message}");
        assert_eq!(alter(&[("cleanup.policy", how, "compact")]).0, 0);
        assert_eq!(settings(&fixture, orders, ["cleanup.policy"]), [policy]);
    }
    assert_eq!(retention(), ["60000", "-1"]);
}

#[test]
fn records_are_deleted_up_to_an_offset_or_the_end() {
    let fixture = KafkaFixture::start(3);
    fixture.cluster.fill("orders", 1, numbered(0..20));
    let admin = fixture.admin();
    let delete = |before| {
        let result = block_on(admin.delete_records(&at("orders", before), &options(false))).unwrap();
        let partition = result.elements().remove(0);
        partition.error().map(|()| partition.offset()).map_err(|error| error.rdkafka_error_code().unwrap())
    };

    assert_eq!(delete(Offset::Offset(7)), Ok(Offset::Offset(7)));
    assert_eq!(delete(Offset::Offset(3)), Ok(Offset::Offset(7)));
    assert_eq!(delete(Offset::Offset(21)), Err(Code::OffsetOutOfRange));
    assert_eq!(fixture.cluster.run("consume orders --until-end").ok(), numbered(7..20));
    assert_eq!(delete(Offset::End), Ok(Offset::Offset(20)));
}

#[test]
fn groups_of_every_kind_are_listed_once_described_and_deleted_when_empty() {
    let fixture = KafkaFixture::with_topic(3, "orders", 2);
    fixture.cluster.run("group create idle --topic orders").ok();
    let _native = fixture.cluster.spawn("consume orders --group native");
    let members = ["classic", "consumer"].map(|protocol| {
        let settings = [("group.protocol", protocol), ("client.id", "till")];
        Member::join(&fixture.consumer_config(protocol, &settings), &["orders"])
    });
    wait_until("all have joined", || {
        members.iter().all(|member| member.held().len() == 2)
            && column(&fixture.cluster.json("group list"), "members") == json!([1, 1, 0, 1])
    });

    let list = fixture.consumer("unused", &[]).fetch_group_list(None, TIMEOUT).unwrap();
    let mut groups: Vec<_> = list.groups().iter().collect();
    groups.sort_by_key(|group| group.name());
    let facts = groups.iter().map(|group| [group.name(), group.state(), group.protocol_type(), group.protocol()]);
    let expected = [
        ["classic", "Stable", "consumer", "range"],
        ["consumer", "Stable", "consumer", "uniform"],
        ["idle", "Empty", "consumer", ""],
        ["native", "Stable", "consumer", "uniform"],
    ];
    assert_eq!(facts.collect::<Vec<_>>(), expected);
    for (group, client) in [(groups[0], "till"), (groups[1], "till"), (groups[3], "corelog")] {
        let [member] = group.members() else { panic!("{} has other than one member", group.name()) };
        let both_partitions = b"\0\0\0\x01\0\x06orders\0\0\0\x02\0\0\0\0\0\0\0\x01";
        assert!(member.client_id() == client && member.assignment().unwrap()[2..].starts_with(both_partitions));
    }

    let group_id_not_found = 69;
    assert_eq!(describe_consumer_group(&fixture, "consumer"), (0, "Stable till orders [0, 1] [0, 1]".to_owned()));
    assert_eq!(describe_consumer_group(&fixture, "classic").0, group_id_not_found);

    let delete = |group| codes(block_on(fixture.admin().delete_groups(&[group], &options(false))).unwrap())[0];
    let outcomes = ["classic", "consumer", "native", "idle", "idle"].map(delete);
    assert_eq!(outcomes[..3], [Code::NonEmptyGroup; 3]);
    assert_eq!(outcomes[3..], [Code::NoError, Code::GroupIdNotFound]);
    drop(members);
    assert_eq!(["classic", "consumer"].map(delete), [Code::NoError; 2]);
    assert_eq!(column(&fixture.cluster.json("group list"), "name"), json!(["native"]));
}

/// The error code. And the state, then each member's client, topics, partitions and target.
fn describe_consumer_group(fixture: &KafkaFixture, group: &str) -> (i16, String) {
    let mut reply = ask(fixture, 69, 0, &[&length(1), &text(group), &[0], END]).unthrottled();
    let mut groups = reply.structures(|reply| {
        let (code, _message, _id, state) = (reply.0.get_i16(), reply.text(), reply.text(), reply.text());
        let (_epochs, _assignor) = (reply.0.get_i64(), reply.text());
        let members = reply.structures(|reply| {
            let (_id, _instance, _rack, _epoch) = (reply.text(), reply.text(), reply.text(), reply.0.get_i32());
            let (client, _host, topics, _pattern) =
                (reply.text(), reply.text(), reply.list(|r| r.text()), reply.text());
            let [owned, target] = [(); 2].map(|()| {
                let topics = reply.structures(|r| (r.0.get_u128(), r.text(), r.list(|r| r.0.get_i32())).2);
                reply.end();
                topics.concat()
            });
            format!("{client} {} {owned:?} {target:?}", topics.concat())
        });
        let _operations = reply.0.get_i32();
        (code, format!("{state} {}", members.concat()))
    });
    groups.remove(0)
}
