//! Cost follows what happens, not how much exists.

use std::collections::BTreeMap;

use corelog_protocol::messages::*;
use corelog_protocol::{Reply, Revision};
use corelog_tests::Wire;

use super::fixture::*;
use super::member::{Member, release_request};
use super::worker::{Worker, assert_each_once};

#[test]
fn idle_groups_write_nothing() {
    let cluster = ScenarioCluster::tuned(1, 60, |tuning| tuning.sweep_period = secs(5));
    let worker = Worker::start(&cluster);
    cluster.fill(TOPIC, 1);
    assert_each_once(&cluster, TOPIC, 0, [&worker]);
    cluster.run_for(secs(4));
    cluster.assert_idle_for(secs(15));
}

/// From a join until the newcomer has claimed its partitions. Bytes are of all hosts, less those of an idle cluster.
#[derive(Debug)]
struct Cost {
    moved: usize,
    /// The members whose long poll was answered.
    told: usize,
    metadata_entries: u64,
    disk_bytes: u64,
    network_bytes: u64,
}

/// Makes a group in which each member owns ten partitions and waits for news. Returns them by the id of that request.
fn waiting_group(cluster: &ScenarioCluster, wire: &mut Wire, members: u32) -> BTreeMap<u64, Joined> {
    cluster.create_topic(TOPIC, 1);
    let sessions = cluster.pipeline(wire, (0..members).map(|token| join_request(GROUP, TOPIC, token.into())));
    cluster.ok(cluster.admin.add_partitions(TOPIC, 10 * members));
    let sync = |session, known| SyncConsumerGroup { session, known, max_wait_ms: 30_000 };
    let grants = cluster.pipeline(wire, sessions.iter().map(|session| sync(*session, Revision(0))));
    assert!(grants.iter().all(|synced| synced.topics.as_ref().unwrap()[0].grants.len() == 10));
    let wait = |(session, synced): (Joined, Synced)| (cluster.ok(wire.send(sync(session, synced.version))), session);
    sessions.into_iter().zip(grants).map(wait).collect()
}

fn cost_of_a_join(members: u32) -> Cost {
    let cluster = ScenarioCluster::empty(2, |tuning| {
        // Checkpoints and the sweep go by all that a node holds, and would fall into the measurement by chance.
        (tuning.store.file_size, tuning.store.checkpoint_bytes) = (64 << 20, 256 << 20);
        (tuning.sweep_period, tuning.store.prime_bytes) = (secs(1_000_000), 0);
    });
    let mut wire = cluster.wire(cluster.metadata_leader(), 0);
    let waiting = waiting_group(&cluster, &mut wire, members);
    cluster.run_for(secs(3));
    let quiet = cluster.sim().stats();
    cluster.run_for(secs(2));
    let (before, began, revision) = (cluster.sim().stats(), cluster.now(), wire.seen);

    let newcomer = Member::join(&cluster, u128::MAX);
    cluster.run_for(millis(100));
    let mut told = 0;
    while let Some(answer) = cluster.run_within(millis(50), wire.receive()).map(Result::unwrap) {
        let Ok(Reply::SyncConsumerGroup(synced)) = answer.result else { panic!("{answer:?}") };
        cluster.call(release_request(waiting[&answer.header.request], &synced.topics.unwrap()[0])).unwrap();
        told += 1;
    }
    let grants = newcomer.grants();
    grants.iter().for_each(|grant| assert_eq!(newcomer.claim(grant).unwrap().committed, None));
    cluster.run_for(began + secs(2) - cluster.now());
    let after = cluster.sim().stats();
    assert!(cluster.revoking().is_empty());
    Cost {
        moved: grants.len(),
        told,
        metadata_entries: cluster.raw.seen().0 - revision.0,
        disk_bytes: after.bytes_written - before.bytes_written,
        network_bytes: after.bytes_sent - before.bytes_sent - (before.bytes_sent - quiet.bytes_sent),
    }
}

#[test]
fn a_join_costs_what_moves_and_no_more_in_a_group_ten_times_the_size() {
    let [small, large] = [100, 1000].map(cost_of_a_join);
    println!("1,000 partitions and 100 members: {small:?}\n10,000 partitions and 1,000 members: {large:?}");
    for cost in [&small, &large] {
        assert_eq!((cost.moved, cost.told, cost.metadata_entries), (9, 9, 10));
    }
    assert!(large.disk_bytes <= small.disk_bytes * 5 / 4);
    assert!(large.network_bytes <= small.network_bytes * 5 / 4);
}
