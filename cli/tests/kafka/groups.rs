//! Consumer groups in both of Kafka's protocols.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{Message, Offset};
use serde_json::json;

use crate::clients::{KafkaFixture, TIMEOUT, at, block_on, refusal, take};
use crate::cluster::{column, numbered, sum};
use crate::member::Member;
use crate::process::wait_until;

type Settings = &'static [(&'static str, &'static str)];

const QUICK: (&str, &str) = ("heartbeat.interval.ms", "200");
const EAGER: Settings = &[("partition.assignment.strategy", "range"), QUICK];
const COOPERATIVE: Settings = &[("partition.assignment.strategy", "cooperative-sticky"), QUICK];
const CONSUMER: Settings = &[("group.protocol", "consumer")];

/// Produces 0, 1, 2 and so on until it is stopped. Returns how many, once all are acknowledged.
fn produce_until(producer: &FutureProducer, stopped: &AtomicBool) -> u64 {
    let mut deliveries = Vec::new();
    while !stopped.load(Ordering::Relaxed) {
        for _ in 0..5 {
            let number = deliveries.len().to_string();
            deliveries.push(producer.send_result(FutureRecord::to("orders").key(&number).payload(&number)).unwrap());
        }
        thread::sleep(Duration::from_millis(10));
    }
    block_on(futures_util::future::join_all(deliveries))
        .into_iter()
        .map(|sent| sent.unwrap().unwrap())
        .fold(0, |n, _| n + 1)
}

/// Stops the producer also when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn read_by(members: &[Member]) -> Vec<u64> {
    let mut numbers: Vec<_> = members.iter().flat_map(Member::numbers).collect();
    numbers.sort_unstable();
    numbers
}

#[track_caller]
fn wait_for_shares<'a>(members: impl IntoIterator<Item = &'a Member> + Copy, counts: &[usize]) {
    wait_until("the members have their shares", || {
        let shares: Vec<_> = members.into_iter().map(Member::held).collect();
        let all: BTreeSet<_> = shares.iter().flatten().collect();
        shares.iter().map(BTreeSet::len).eq(counts.iter().copied()) && all.len() == counts.iter().sum::<usize>()
    });
}

#[test]
fn every_record_is_stored_once_and_read_through_a_rebalance_and_a_killed_leader() {
    let mut fixture = KafkaFixture::with_topic(3, "orders", 6);
    let protocols = [("eager", EAGER), ("cooperative", COOPERATIVE), ("consumer", CONSUMER)];
    let configs = protocols.map(|(group, settings)| fixture.consumer_config(group, settings));
    let (producer, stopped) = (fixture.producer(&[("enable.idempotence", "true")]), AtomicBool::new(false));
    let mut groups = configs.each_ref().map(|config| vec![Member::join(config, &["orders"])]);

    let sent = thread::scope(|scope| {
        let (sending, stop) = (scope.spawn(|| produce_until(&producer, &stopped)), Stop(&stopped));
        let all_read_on = |groups: &[Vec<Member>]| {
            let before: Vec<_> = groups.iter().flatten().map(|member| (member, member.numbers().len())).collect();
            wait_until("all read on", || before.iter().all(|(member, count)| member.numbers().len() > count + 100));
        };
        all_read_on(&groups);

        for (members, config) in groups.iter_mut().zip(&configs) {
            members.push(Member::join(config, &["orders"]));
        }
        groups.iter().for_each(|members| wait_for_shares(members, &[3, 3]));
        all_read_on(&groups);
        assert_eq!(groups.each_ref().map(|members| members[0].revoked()), [6, 3, 3]);
        // Not in the cooperative protocol, where librdkafka's last commit can meet the next generation.
        for members in [&groups[0], &groups[2]] {
            assert!(read_by(members).is_sorted_by(|a, b| a < b), "a graceful handoff has repeated a record");
        }

        let leader = fixture.cluster.json("cluster status")["metadata_leader"].clone();
        wait_until("it leads partitions too", || {
            column(&fixture.cluster.partitions("orders"), "leader").as_array().unwrap().contains(&leader)
        });
        fixture.cluster.kill(leader.as_u64().unwrap() as u16);
        all_read_on(&groups);
        drop(stop);
        sending.join().unwrap()
    });

    let log = fixture.cluster.run("consume orders --until-end").ok();
    let mut stored: Vec<u64> = log.lines().map(|line| line.parse().unwrap()).collect();
    stored.sort_unstable();
    assert!(stored.into_iter().eq(0..sent), "the log does not hold each of {sent} records once");
    for members in &groups {
        wait_until("the group has read it all", || BTreeSet::from_iter(read_by(members)).into_iter().eq(0..sent));
    }
    assert_eq!(groups.each_ref().map(|members| members[0].revoked()), [6, 3, 3], "the failover moved partitions");
    for members in &mut groups {
        members.pop();
    }
    groups.iter().for_each(|members| wait_for_shares(members, &[6]));
    drop(groups);
    for (group, _) in protocols {
        assert_eq!(sum(&fixture.cluster.json(&format!("group describe {group}"))["partitions"], "committed"), sent);
    }
}

#[test]
fn a_group_moves_between_the_protocols_and_the_native_client_and_keeps_its_place() {
    let fixture = KafkaFixture::start(3);
    fixture.cluster.fill("orders", 1, numbered(0..50));

    for (first, settings) in [(0, EAGER), (20, CONSUMER)] {
        let consumer = fixture.consumer("billing", &[settings, &[("enable.auto.commit", "false")]].concat());
        consumer.subscribe(&["orders"]).unwrap();
        assert!(take(&consumer, 10).iter().map(Message::offset).eq(first..first + 10));
        consumer.commit(&at("orders", Offset::Offset(first + 10)), CommitMode::Sync).unwrap();

        let group = fixture.cluster.json("group describe billing");
        assert_eq!(column(&group["partitions"], "committed"), json!([first + 10]));
        assert_eq!(column(&group["partitions"], "owner"), column(&group["members"], "id"));
        assert_eq!(column(&fixture.cluster.json("group list"), "members"), json!([1]));
        drop(consumer);

        let first = first as u64;
        assert_eq!(
            fixture.cluster.run("consume orders --group billing --count 10").ok(),
            numbered(first + 10..first + 20)
        );
    }

    // A consumer that assigns itself partitions commits for a group without members.
    for (settings, from, to) in [(EAGER, 40, 42), (CONSUMER, 42, 45)] {
        let simple = fixture.consumer("billing", settings);
        let committed = simple.committed_offsets(at("orders", Offset::Invalid), TIMEOUT).unwrap();
        assert_eq!(committed.elements()[0].offset(), Offset::Offset(from));
        simple.commit(&at("orders", Offset::Offset(to)), CommitMode::Sync).unwrap();
    }
    assert_eq!(fixture.cluster.run("consume orders --group billing --until-end").ok(), numbered(45..50));
}

#[test]
fn a_static_member_restarts_without_a_rebalance() {
    let fixture = KafkaFixture::with_topic(1, "orders", 4);
    thread::scope(|scope| {
        for (group, settings) in [("classic", EAGER), ("consumer", CONSUMER)] {
            let config = fixture.consumer_config(group, settings);
            scope.spawn(move || {
                let join = |name| Member::join(config.clone().set("group.instance.id", name), &["orders"]);
                let (east, west) = (join("east"), join("west"));
                wait_for_shares([&east, &west], &[2, 2]);
                let (held, revoked) = (west.held(), east.revoked());

                drop(west);
                let west = join("west");

                wait_for_shares([&east, &west], &[2, 2]);
                assert_eq!((west.held(), east.revoked()), (held, revoked), "in group {group}");
            });
        }
    });
}

#[test]
fn members_of_the_consumer_protocol_wait_for_a_topic_and_change_their_topics_one_by_one() {
    let fixture = KafkaFixture::start(1);
    fixture.cluster.fill("orders", 2, numbered(0..10));
    let config = fixture.consumer_config("billing", CONSUMER);
    let members = [Member::join(&config, &["orders", "refunds"]), Member::join(&config, &["orders"])];
    wait_for_shares(&members, &[1, 1]);

    fixture.cluster.fill("refunds", 2, numbered(10..20));
    wait_for_shares(&members, &[2, 2]);
    assert!(members[1].held().iter().all(|(topic, _)| topic == "orders"));
    wait_until("all is read", || read_by(&members).len() >= 20);

    members.iter().for_each(|member| member.subscribe(&["refunds"]));
    wait_for_shares(&members, &[1, 1]);
    assert_eq!(read_by(&members), Vec::from_iter(0..20));
    let committed = fixture.consumer("billing", &[]).committed_offsets(at("orders", Offset::Invalid), TIMEOUT).unwrap();
    let end = fixture.cluster.partitions("orders")[0]["end_offset"].as_i64().unwrap();
    assert_eq!(committed.elements()[0].offset(), if end > 0 { Offset::Offset(end) } else { Offset::Invalid });
}

#[test]
fn a_pattern_of_the_consumer_protocol_takes_on_new_topics() {
    let fixture = KafkaFixture::with_topic(1, "orders", 2);
    let config = fixture.consumer_config("Order Service", &[CONSUMER, &[("group.remote.assignor", "range")]].concat());
    let member = Member::join(&config, &["^ord.*", "no such!"]);
    wait_for_shares([&member], &[2]);
    fixture.cluster.fill("orders-eu", 1, numbered(0..5));
    wait_until("the new topic is read", || member.numbers().len() == 5);
}

#[test]
fn what_the_consumer_protocol_does_not_offer_is_shown_at_once() {
    let fixture = KafkaFixture::with_topic(1, "orders", 1);
    let refused = |group, settings: Settings, topic| {
        let consumer = fixture.consumer(group, &[CONSUMER, settings].concat());
        consumer.subscribe(&[topic]).unwrap();
        refusal(&consumer)
    };

    // The client checks a pattern itself, in a syntax that has back references.
    assert_eq!(refused("a", &[], r"^(ord)\1"), RDKafkaErrorCode::InvalidRegularExpression);
    assert_eq!(refused("a", &[("group.remote.assignor", "sticky")], "orders"), RDKafkaErrorCode::UnsupportedAssignor);

    let classic = Member::join(&fixture.consumer_config("taken", EAGER), &["orders"]);
    wait_for_shares([&classic], &[1]);
    assert_eq!(refused("taken", &[], "orders"), RDKafkaErrorCode::InconsistentGroupProtocol);
}
