//! Reads write nothing, and a deposed leader gives no answer on which a client would act.

use std::fmt::Debug;

use corelog_client::ConsumerOptions;
use corelog_protocol::messages::{FetchOffsets, FindOffsets, OffsetSpec, PartitionCall, Trim};
use corelog_protocol::{ErrorCode, Offset, Term, Timestamp};
use corelog_tests::{Wire, fetch};

use super::fences::owner;
use super::fixture::*;

/// Freezes the leader while its successor takes `change`, and returns a connection to it, cut off as it now is.
fn depose(cluster: &ScenarioCluster, change: impl FnOnce()) -> Wire {
    let (leader, shard) = cluster.home(0);
    let wire = cluster.wire(leader, shard);
    cluster.run_for(millis(300));
    cluster.host(leader).pause();
    change();
    cluster.isolate(leader);
    cluster.host(leader).resume();
    wire
}

#[track_caller]
fn assert_told_to_retry(cluster: &ScenarioCluster, wire: &mut Wire, request: impl PartitionCall<Outcome: Debug>) {
    let answer = cluster.ask_on(wire, request);
    assert!(answer.as_ref().is_err_and(|error| error.code.is_retriable()), "{answer:?}");
}

#[test]
fn a_thousand_descriptions_of_a_group_write_nothing() {
    let cluster = ScenarioCluster::filled(1, 3, 2);
    let (_app, mut consumer) = cluster.consumer(ConsumerOptions::default());
    cluster.take(&mut consumer, 1);
    cluster.ok(consumer.close());
    let consumer_group = cluster.membership().summary.id;
    let (group, mut wire) = (cluster.placement(TOPIC, 0).group, cluster.wire_home(0));
    cluster.run_for(secs(5));

    let writes = cluster.sim().stats().disk_writes;
    for offset in 3..1003 {
        assert_eq!(cluster.group().partitions.iter().map(|partition| partition.lag).sum::<u64>(), 5);
        if offset % 10 == 0 {
            cluster.ask_on(&mut wire, FetchOffsets { consumer_group, partitions: one(group, ()) }).unwrap();
            cluster.ask_on(&mut wire, fetch(group, offset, 1)).unwrap_err();
        }
    }
    cluster.run_for(secs(1));
    assert_eq!(cluster.sim().stats().disk_writes, writes);
}

#[test]
fn the_first_fetch_beyond_the_end_is_told_so() {
    let cluster = ScenarioCluster::filled(2, 1, 9);
    let beyond = fetch(cluster.placement(TOPIC, 0).group, 11, 1);
    assert_refused(cluster.ask_on(&mut cluster.wire_home(0), beyond), ErrorCode::OffsetAhead, "from 0 to 9");
}

#[test]
fn a_deposed_leader_does_not_repeat_that_an_offset_is_beyond_the_end() {
    let cluster = ScenarioCluster::filled(3, 1, 9);
    let fetch = fetch(cluster.placement(TOPIC, 0).group, 11, 1);
    assert_refused(cluster.ask(fetch.clone()), ErrorCode::OffsetAhead, "beyond");
    let mut wire = depose(&cluster, || _ = cluster.produce(TOPIC, 0, &["j", "k", "l"]));
    assert_told_to_retry(&cluster, &mut wire, fetch);
}

#[test]
fn a_deposed_leader_gives_no_end_and_refuses_no_trim_for_lying_beyond_it() {
    let places = [
        OffsetSpec::End,
        OffsetSpec::Offset(Offset(11)),
        OffsetSpec::Time(Timestamp(i64::MAX)),
        OffsetSpec::AfterTerm(Term(1)),
        OffsetSpec::MaxTime,
    ];
    for place in places.map(Some).into_iter().chain([None]) {
        let cluster = ScenarioCluster::filled(4, 1, 9);
        let group = cluster.placement(TOPIC, 0).group;
        let mut wire = depose(&cluster, || _ = cluster.produce(TOPIC, 0, &["j", "k", "l"]));
        match place {
            Some(place) => assert_told_to_retry(&cluster, &mut wire, FindOffsets { partitions: one(group, place) }),
            None => assert_told_to_retry(&cluster, &mut wire, Trim { partitions: one(group, Offset(11)) }),
        }
    }
}

#[test]
fn a_deposed_leader_confirms_no_commit_or_claim_that_would_change_nothing_there() {
    for claims in [false, true] {
        let cluster = ScenarioCluster::filled(5, 1, 9);
        let (member, grant) = owner(&cluster, 1);
        let mut wire = depose(&cluster, || _ = member.commit(&grant, 3, 7).unwrap());
        if claims {
            assert_told_to_retry(&cluster, &mut wire, member.claim_request(&grant));
        } else {
            assert_told_to_retry(&cluster, &mut wire, member.commit_request(&grant, 2, 2));
        }
    }
}
