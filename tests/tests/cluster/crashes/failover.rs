//! Leaders that die, fall silent or come back.

use std::time::Duration;

use corelog_client::Record;
use corelog_node::NodeError;
use corelog_protocol::batch::ProducerStamp;
use corelog_protocol::messages::{AllocateProducer, Produce};
use corelog_protocol::{NodeId, Offset};
use corelog_tests::{Wire, batch};

use super::fixture::*;

/// Commits a batch at offset 2, and cuts the leader's power while the reply is held up.
fn lose_the_reply(cluster: &CrashCluster) -> Produce {
    cluster.fill(2);
    let id = cluster.ok(cluster.caller().call(AllocateProducer {})).id;
    let request = produce(cluster.group, batch(&["paid"], Some(ProducerStamp { id, epoch: 0, sequence: 0 })));
    let (leader, app) = (cluster.leader(), cluster.add_application());
    let (mut wire, _) = cluster.ok(Wire::connect(&app.io(), app.server(leader), None));
    cluster.sim().block(cluster.host(leader), app.host());
    let id = cluster.ok(wire.send(request.clone()));
    cluster.eventually(|| cluster.report(cluster.group).end == Offset(3));
    cluster.cut_power(leader);
    assert!(cluster.run_within(secs(2), wire.answer_to(id)).is_none());
    request
}

#[test]
fn a_retry_gets_the_first_offset_when_the_leader_died_between_commit_and_reply() {
    let cluster = CrashCluster::three_nodes(1);
    let request = lose_the_reply(&cluster);
    assert_eq!(cluster.ok(cluster.caller().ask(request)).offset, Offset(2));
    assert_eq!(cluster.values(TOPIC, 0), [value(0), value(1), "paid".into()]);
}

#[test]
fn a_retry_gets_the_first_offset_also_when_the_batch_has_been_purged() {
    let cluster = CrashCluster::three_nodes(2);
    let request = lose_the_reply(&cluster);
    cluster.ok(cluster.client().purge_topic(TOPIC));
    cluster.start_all();
    cluster.await_in_sync(3);
    cluster.nodes().for_each(|node| cluster.stop(node));
    assert!(cluster.nodes().all(|node| cluster.log(node).offsets.is_empty()));
    cluster.start_all();
    assert_eq!(cluster.ok(cluster.caller().ask(request)).offset, Offset(2));
    assert_eq!(cluster.report(cluster.group).end, Offset(3));
}

/// Lets every group fall asleep, does `fault` to the leader and its followers, and produces. Returns that leader.
#[track_caller]
fn assert_produces_within(limit: Duration, seed: u64, fault: impl Fn(&CrashCluster, [u32; 3])) -> (CrashCluster, u32) {
    let cluster = CrashCluster::three_nodes(seed);
    let (producer, roles) = (cluster.producer(TOPIC), cluster.roles());
    let send = |text: &'static str| async { producer.send(Record::new(text.to_owned())).await?.await };
    cluster.ok(send("before"));
    // The nodes pass on how far each has got, and save that, for two more seconds.
    cluster.run_for(secs(3));
    cluster.assert_idle_for(secs(1));
    fault(&cluster, roles);
    assert_eq!(cluster.run_within(limit, send("after")).expect("the failover is over").unwrap().offset, 1);
    (cluster, roles[0])
}

#[test]
fn an_idle_partition_fails_over_at_once_when_its_leader_is_killed() {
    assert_produces_within(millis(300), 3, |cluster, [leader, ..]| cluster.kill(leader));
}

#[test]
fn an_idle_partition_fails_over_when_its_leader_loses_power() {
    assert_produces_within(secs(2), 4, |cluster, [leader, ..]| cluster.cut_power(leader));
}

#[test]
fn an_idle_partition_fails_over_when_its_leader_freezes() {
    assert_produces_within(secs(2), 5, |cluster, [leader, ..]| cluster.host(leader).pause());
}

#[test]
fn an_idle_partition_fails_over_when_its_leader_is_not_heard() {
    assert_produces_within(secs(3), 6, |cluster, [leader, followers @ ..]| {
        followers.into_iter().for_each(|follower| cluster.sim().block(cluster.host(leader), cluster.host(follower)));
    });
}

#[test]
fn an_idle_partition_fails_over_when_its_leader_hears_nobody() {
    assert_produces_within(secs(3), 7, |cluster, [leader, followers @ ..]| {
        followers.into_iter().for_each(|follower| cluster.sim().block(cluster.host(follower), cluster.host(leader)));
    });
}

#[test]
fn an_idle_partition_takes_a_record_and_then_fails_over_when_the_disk_of_its_leader_hangs() {
    let (cluster, leader) =
        assert_produces_within(secs(4), 8, |cluster, [leader, ..]| cluster.host(leader).hang_disk(true));
    let tuning = &cluster.config(leader).tuning;
    cluster.run_for(tuning.disk_timeout + tuning.consensus.quorum_timeout + millis(500));
    assert_ne!(cluster.leader(), leader);
    assert_eq!(cluster.produce(TOPIC, 0, &["later"]), 2);
}

#[test]
fn trouble_with_one_follower_does_not_delay_an_idle_partition() {
    let faults: [fn(&CrashCluster, [u32; 3]); 4] = [
        |cluster, [leader, follower, _]| cluster.sim().block(cluster.host(leader), cluster.host(follower)),
        |cluster, [leader, follower, _]| cluster.sim().block(cluster.host(follower), cluster.host(leader)),
        |cluster, [_, follower, _]| cluster.host(follower).pause(),
        |cluster, [_, follower, _]| cluster.host(follower).hang_disk(true),
    ];
    for fault in faults {
        assert_produces_within(millis(50), 9, |cluster, roles| {
            fault(cluster, roles);
            cluster.run_for(secs(2));
        });
    }
}

#[test]
fn a_failed_write_stops_the_node_and_the_others_go_on() {
    let cluster = CrashCluster::three_nodes(10);
    cluster.fill(2);
    let leader = cluster.leader();
    cluster.host(leader).fail_writes(true);
    cluster.fill(2);
    let error = cluster.failure(leader);
    assert!(matches!(error, NodeError::Store(_)) && error.to_string().contains("check the disk"), "{error}");
    cluster.fill(1);
    cluster.assert_serves_from(0);
    cluster.host(leader).fail_writes(false);
    cluster.start_all();
    cluster.assert_whole_from(leader, 0);
}

#[test]
fn a_sole_node_does_not_acknowledge_a_write_that_failed() {
    let cluster = CrashCluster::one_node(11);
    cluster.fill(1);
    let mut wire = cluster.wire(1, 0);
    cluster.host(1).fail_writes(true);
    assert!(cluster.run(wire.try_call(produce(cluster.group, batch(&["doomed"], None)))).is_err());
    assert!(matches!(cluster.failure(1), NodeError::Store(_)));
}

#[test]
fn a_node_with_a_long_log_leads_nothing_while_it_recovers_and_unseats_nobody() {
    let cluster = CrashCluster::new(12, &[2, 1, 3], 9, |_| ());
    cluster.try_fill(40, 128 << 10).unwrap();
    let (node, groups) = (cluster.leader(), cluster.ok(cluster.caller().placements(TOPIC)));
    cluster.kill(node);
    cluster.run_for(secs(1));
    let terms = || Vec::from_iter(groups.iter().map(|placement| cluster.report(placement.group).term));
    let (before, elections, started) = (terms(), branch_count("elected"), cluster.now());

    cluster.sim().set_disk_latency(millis(60)..=millis(80));
    cluster.start(node);
    while !cluster.is_ready(node) {
        cluster.fill(1);
        assert_ne!(cluster.leader(), node);
    }
    assert!(cluster.now() - started > cluster.config(node).tuning.link_timeout, "the recovery is long");
    cluster.eventually(|| cluster.report(cluster.group).in_sync.contains(&NodeId(node)));
    cluster.run_for(secs(4));
    assert_eq!((terms(), branch_count("elected")), (before, elections));
}

#[test]
fn nodes_that_joined_later_find_each_other_after_a_power_cut() {
    let mut cluster = CrashCluster::three_nodes(12);
    let joined = [(); 2].map(|()| cluster.join_node(1, 1, None));
    cluster.run_for(secs(3));
    cluster.stop(3);
    cluster.ok(cluster.client().create_stream("missed"));
    [1, 2].into_iter().chain(joined).for_each(|node| cluster.cut_power(node));
    [3].into_iter().chain(joined).for_each(|node| cluster.start(node));
    cluster.ok(cluster.client().create_stream("later"));
}
