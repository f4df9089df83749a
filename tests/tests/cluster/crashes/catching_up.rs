//! Replicas that are far behind.

use std::time::Duration;

use corelog_protocol::NodeId;

use super::load::Load;
use super::rig::*;

const BACKLOG: u64 = 32;

/// Brings a follower back under load, behind the log's start if `purged`, and may kill the leader halfway.
fn catch_up(seed: u64, purged: bool, source_dies: bool) {
    let rig = Rig::three_nodes(seed);
    let [leader, laggard, _] = rig.roles();
    rig.fill(1);
    rig.kill(laggard);
    rig.fill(3);
    if purged {
        rig.ok(rig.client().purge_topic(TOPIC));
    }
    rig.try_fill(BACKLOG, 128 << 10).unwrap();
    let load = Load::start(&rig);
    rig.sim().set_link_delay(rig.host(leader), rig.host(laggard), millis(60));
    rig.start(laggard);
    rig.eventually(|| rig.holds(laggard, &value(4)));
    assert!(!rig.holds(laggard, &value(rig.written() - 1)), "it is halfway");
    assert_eq!(count("snapshot installed") > 0, purged);
    if source_dies {
        rig.kill(leader);
    }
    rig.sim().set_link_delay(rig.host(leader), rig.host(laggard), Duration::ZERO);
    rig.eventually(|| rig.report(rig.group).in_sync.contains(&NodeId(laggard)));
    load.assert_kept(&rig);

    let report = rig.report(rig.group);
    rig.run_for(secs(1));
    rig.stop(laggard);
    assert_eq!(rig.log(laggard).offsets, if purged { 4 } else { 0 }..report.end.0);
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
