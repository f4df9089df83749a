//! Leaders that die, fall silent or come back.

use std::time::Duration;

use corelog_client::{ProducerOptions, Record};
use corelog_node::NodeError;
use corelog_protocol::batch::ProducerStamp;
use corelog_protocol::messages::{AllocateProducer, Produce};
use corelog_protocol::{NodeId, Offset};
use corelog_tests::{Wire, batch};

use super::rig::*;

/// Commits a batch at offset 2, and cuts the leader's power while the reply is held up.
fn lose_the_reply(rig: &Rig) -> Produce {
    rig.fill(2);
    let id = rig.ok(rig.caller().call(AllocateProducer {})).id;
    let request = produce(rig.group, batch(&["paid"], Some(ProducerStamp { id, epoch: 0, sequence: 0 })));
    let (leader, app) = (rig.leader(), rig.add_application());
    let (mut wire, _) = rig.ok(Wire::connect(&app.io(), app.server(leader), None));
    rig.sim().block(rig.host(leader), app.host());
    let id = rig.ok(wire.send(request.clone()));
    rig.eventually(|| rig.report(rig.group).end == Offset(3));
    rig.cut_power(leader);
    assert!(rig.run_within(secs(2), wire.answer_to(id)).is_none());
    request
}

#[test]
fn a_retry_gets_the_first_offset_when_the_leader_died_between_commit_and_reply() {
    let rig = Rig::three_nodes(1);
    let request = lose_the_reply(&rig);
    assert_eq!(rig.ok(rig.caller().ask(request)).offset, Offset(2));
    assert_eq!(rig.values(TOPIC, 0), [value(0), value(1), "paid".into()]);
}

#[test]
fn a_retry_gets_the_first_offset_also_when_the_batch_has_been_purged() {
    let rig = Rig::three_nodes(2);
    let request = lose_the_reply(&rig);
    rig.ok(rig.client().purge_topic(TOPIC));
    rig.start_all();
    rig.await_in_sync(3);
    rig.nodes().for_each(|node| rig.stop(node));
    assert!(rig.nodes().all(|node| rig.log(node).offsets.is_empty()));
    rig.start_all();
    assert_eq!(rig.ok(rig.caller().ask(request)).offset, Offset(2));
    assert_eq!(rig.report(rig.group).end, Offset(3));
}

/// Lets every group fall asleep, does `fault` to the leader and its followers, and produces. Returns that leader.
#[track_caller]
fn assert_produces_within(limit: Duration, seed: u64, fault: impl Fn(&Rig, [u32; 3])) -> (Rig, u32) {
    let rig = Rig::three_nodes(seed);
    let (producer, roles) = (rig.ok(rig.client().producer(TOPIC, ProducerOptions::default())), rig.roles());
    let send = |text: &'static str| async { producer.send(Record::new(text.to_owned())).await?.await };
    rig.ok(send("before"));
    // The nodes pass on how far each has got, and save that, for two more seconds.
    rig.run_for(secs(3));
    let writes = rig.sim().stats().disk_writes;
    rig.run_for(secs(1));
    assert_eq!(rig.sim().stats().disk_writes, writes, "the groups are idle");
    fault(&rig, roles);
    assert_eq!(rig.run_within(limit, send("after")).expect("the failover is over").unwrap().offset, 1);
    (rig, roles[0])
}

#[test]
fn an_idle_partition_fails_over_at_once_when_its_leader_is_killed() {
    assert_produces_within(millis(300), 3, |rig, [leader, ..]| rig.kill(leader));
}

#[test]
fn an_idle_partition_fails_over_when_its_leader_loses_power() {
    assert_produces_within(secs(2), 4, |rig, [leader, ..]| rig.cut_power(leader));
}

#[test]
fn an_idle_partition_fails_over_when_its_leader_freezes() {
    assert_produces_within(secs(2), 5, |rig, [leader, ..]| rig.host(leader).pause());
}

#[test]
fn an_idle_partition_fails_over_when_its_leader_is_not_heard() {
    assert_produces_within(secs(3), 6, |rig, [leader, followers @ ..]| {
        followers.into_iter().for_each(|follower| rig.sim().block(rig.host(leader), rig.host(follower)));
    });
}

#[test]
fn an_idle_partition_fails_over_when_its_leader_hears_nobody() {
    assert_produces_within(secs(3), 7, |rig, [leader, followers @ ..]| {
        followers.into_iter().for_each(|follower| rig.sim().block(rig.host(follower), rig.host(leader)));
    });
}

#[test]
fn an_idle_partition_takes_a_record_and_then_fails_over_when_the_disk_of_its_leader_hangs() {
    let (rig, leader) = assert_produces_within(secs(4), 8, |rig, [leader, ..]| rig.host(leader).hang_disk(true));
    let tuning = &rig.config(leader).tuning;
    rig.run_for(tuning.disk_timeout + tuning.consensus.quorum_timeout + millis(500));
    assert_ne!(rig.leader(), leader);
    assert_eq!(rig.produce(TOPIC, 0, &["later"]), 2);
}

#[test]
fn trouble_with_one_follower_does_not_delay_an_idle_partition() {
    let faults: [fn(&Rig, [u32; 3]); 4] = [
        |rig, [leader, follower, _]| rig.sim().block(rig.host(leader), rig.host(follower)),
        |rig, [leader, follower, _]| rig.sim().block(rig.host(follower), rig.host(leader)),
        |rig, [_, follower, _]| rig.host(follower).pause(),
        |rig, [_, follower, _]| rig.host(follower).hang_disk(true),
    ];
    for fault in faults {
        assert_produces_within(millis(50), 9, |rig, roles| {
            fault(rig, roles);
            rig.run_for(secs(2));
        });
    }
}

#[test]
fn a_failed_write_stops_the_node_and_the_others_go_on() {
    let rig = Rig::three_nodes(10);
    rig.fill(2);
    let leader = rig.leader();
    rig.host(leader).fail_writes(true);
    rig.fill(2);
    let error = rig.failure(leader);
    assert!(matches!(error, NodeError::Store(_)) && error.to_string().contains("check the disk"), "{error}");
    rig.fill(1);
    rig.assert_serves_from(0);
    rig.host(leader).fail_writes(false);
    rig.start_all();
    rig.assert_whole_from(leader, 0);
}

#[test]
fn a_sole_node_does_not_acknowledge_a_write_that_failed() {
    let rig = Rig::one_node(11);
    rig.fill(1);
    let mut wire = rig.wire(1, 0);
    rig.host(1).fail_writes(true);
    assert!(rig.run(wire.try_call(produce(rig.group, batch(&["doomed"], None)))).is_err());
    assert!(matches!(rig.failure(1), NodeError::Store(_)));
}

#[test]
fn a_node_with_a_long_log_leads_nothing_while_it_recovers_and_unseats_nobody() {
    let rig = Rig::new(12, &[2, 1, 3], 9, |_| ());
    rig.try_fill(40, 128 << 10).unwrap();
    let (node, groups) = (rig.leader(), rig.ok(rig.caller().placements(TOPIC)));
    rig.kill(node);
    rig.run_for(secs(1));
    let terms = || Vec::from_iter(groups.iter().map(|placement| rig.report(placement.group).term));
    let (before, elections, started) = (terms(), count("elected"), rig.sim().now());

    rig.sim().set_disk_latency(millis(60)..=millis(80));
    rig.start(node);
    while !rig.is_ready(node) {
        rig.fill(1);
        assert_ne!(rig.leader(), node);
    }
    assert!(rig.sim().now() - started > rig.config(node).tuning.link_timeout, "the recovery is long");
    rig.eventually(|| rig.report(rig.group).in_sync.contains(&NodeId(node)));
    rig.run_for(secs(4));
    assert_eq!((terms(), count("elected")), (before, elections));
}
