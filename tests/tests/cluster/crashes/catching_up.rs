//! Replicas that are far behind.

use std::time::Duration;

use corelog_protocol::NodeId;

use super::fixture::*;

const BACKLOG: u64 = 32;

/// Brings a follower back under load, behind the log's start if `purged`, and may kill the leader halfway.
fn catch_up(seed: u64, purged: bool, source_dies: bool) {
    let cluster = CrashCluster::three_nodes(seed);
    let [leader, laggard, _] = cluster.roles();
    cluster.fill(1);
    cluster.kill(laggard);
    cluster.fill(3);
    if purged {
        cluster.ok(cluster.client().purge_topic(TOPIC));
    }
    cluster.try_fill(BACKLOG, 128 << 10).unwrap();
    let load = cluster.start_load();
    cluster.sim().set_link_delay(cluster.host(leader), cluster.host(laggard), millis(60));
    cluster.start(laggard);
    cluster.eventually(|| cluster.holds(laggard, &value(4)));
    assert!(!cluster.holds(laggard, &value(cluster.written() - 1)), "it is halfway");
    assert_eq!(branch_count("snapshot installed") > 0, purged);
    if source_dies {
        cluster.kill(leader);
    }
    cluster.sim().set_link_delay(cluster.host(leader), cluster.host(laggard), Duration::ZERO);
    cluster.eventually(|| cluster.report(cluster.group).in_sync.contains(&NodeId(laggard)));
    cluster.assert_kept(load);

    let report = cluster.report(cluster.group);
    cluster.run_for(secs(1));
    cluster.stop(laggard);
    assert_eq!(cluster.log(laggard).offsets, if purged { 4 } else { 0 }..report.end.0);
}

#[test]
fn a_replica_far_behind_catches_up_under_load() {
    catch_up(1, false, false);
}

#[test]
fn a_replica_far_behind_catches_up_when_its_source_dies_midway() {
    catch_up(2, false, true);
}

#[test]
fn a_replica_behind_the_start_of_the_log_catches_up_under_load() {
    catch_up(3, true, false);
}

#[test]
fn a_replica_behind_the_start_of_the_log_catches_up_when_its_source_dies_midway() {
    catch_up(4, true, true);
}
