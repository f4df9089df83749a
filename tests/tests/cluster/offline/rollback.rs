//! Data directories that come back older than their peers remember them.

use std::path::Path;

use corelog_node::inspect_identity;
use corelog_protocol::NodeId;
use corelog_tests::DATA_DIR;

use super::disks::Files;
use super::fixture::*;

impl OfflineCluster {
    fn settled(seed: u64, shards: &[u16]) -> Self {
        let cluster = Self::running(seed, shards);
        cluster.fill(1);
        cluster.run_for(secs(3));
        cluster
    }

    fn roll_back(&self, node: u32, copy: &Files) {
        self.kill(node);
        self.restore(node, copy);
    }

    fn roll_back_shard(&self, node: u32, shard: u16, copy: &Files) {
        self.kill(node);
        let (folder, mut files) = (format!("/data/shard-{shard}"), self.back_up(node));
        files.retain(|path, _| !path.starts_with(&folder));
        files.extend(copy.clone().into_iter().filter(|(path, _)| path.starts_with(&folder)));
        self.restore(node, &files);
    }

    #[track_caller]
    fn assert_refused(&self, node: u32) {
        let error = self.failure(node).to_string();
        assert!(error.contains("rolled back") && error.contains("empty data directory"), "{error}");
    }

    #[track_caller]
    fn assert_start_is_refused(&self, node: u32) {
        self.start(node);
        self.assert_refused(node);
    }
}

#[test]
fn a_stopped_copy_that_is_restored_alone_is_refused_until_it_is_emptied() {
    let cluster = OfflineCluster::settled(1, &[2, 1, 3]);
    cluster.stop(2);
    let copy = cluster.back_up(2);
    cluster.start_all();
    cluster.fill(2);
    cluster.roll_back(2, &copy);
    cluster.assert_start_is_refused(2);

    assert!(cluster.run(inspect_identity(&cluster.host(2).io(), Path::new(DATA_DIR))).is_err());
    cluster.isolate(2);
    cluster.assert_start_is_refused(2);
    cluster.sim().heal();
    cluster.wipe(2);
    cluster.start_all();
    cluster.await_in_sync(3);
    cluster.assert_whole();
}

#[test]
fn a_live_snapshot_is_refused_by_peers_that_are_up_or_have_restarted() {
    for (seed, peers_restart) in [(2, false), (3, true)] {
        let cluster = OfflineCluster::settled(seed, &[2, 3, 1]);
        let copy = cluster.back_up(2);
        cluster.fill(2);
        if peers_restart {
            cluster.run_for(millis(1500));
            [1, 3].into_iter().for_each(|node| cluster.cut_power(node));
            [1, 3].into_iter().for_each(|node| cluster.start(node));
        }
        cluster.roll_back(2, &copy);
        cluster.assert_start_is_refused(2);
        cluster.fill(1);
        cluster.assert_whole();
    }
}

#[test]
fn one_shard_from_an_older_copy_is_refused() {
    for (seed, shards) in [(4, &[2, 2, 2][..]), (5, &[2])] {
        let cluster = OfflineCluster::settled(seed, shards);
        let copy = cluster.back_up(1);
        cluster.fill(2);
        // A node without peers has only its own note of how far each shard had got.
        if shards.len() == 1 {
            cluster.stop(1);
        }
        cluster.roll_back_shard(1, 1, &copy);
        cluster.assert_start_is_refused(1);
    }
}

#[test]
fn records_that_a_rolled_back_node_has_acknowledged_outlive_its_return() {
    let cluster = OfflineCluster::settled(6, &[1, 1, 1]);
    cluster.stop(3);
    let copy = cluster.back_up(2);
    cluster.fill(2);
    cluster.roll_back(2, &copy);
    // Node 1 alone has the records, and the two others would be a majority.
    cluster.separate(cluster.host(1), cluster.host(3));
    [2, 3].into_iter().for_each(|node| cluster.start(node));
    cluster.assert_refused(2);
    cluster.run_for(secs(3));
    cluster.sim().heal();
    cluster.fill(1);
    cluster.assert_whole();
}

#[test]
fn a_node_that_was_down_learns_from_the_others_how_far_a_directory_had_got() {
    let cluster = OfflineCluster::settled(7, &[2, 2, 2]);
    cluster.stop(3);
    let copy = cluster.back_up(2);
    cluster.fill(2);
    cluster.roll_back(2, &copy);
    cluster.start(3);
    cluster.run_for(secs(2));
    [1, 3].into_iter().for_each(|node| cluster.kill(node));
    [2, 3].into_iter().for_each(|node| cluster.start(node));
    cluster.assert_refused(2);
}

#[test]
fn a_peer_that_comes_back_later_notices_however_far_the_copy_has_gone_on() {
    let cluster = OfflineCluster::settled(8, &[1, 1, 1]);
    cluster.stop(3);
    let copy = cluster.back_up(2);
    cluster.fill(1);
    cluster.run_for(millis(200));
    cluster.stop(1);
    cluster.roll_back(2, &copy);
    cluster.written.set(1);
    cluster.start(3);
    for _ in 0..6 {
        cluster.restart(2);
        cluster.wait_until_ready();
        cluster.fill(3);
    }
    cluster.start(1);
    cluster.assert_refused(2);
}

#[test]
fn a_copy_that_starts_beside_its_original_stops_and_the_original_goes_on() {
    let mut cluster = OfflineCluster::settled(9, &[2, 2, 2]);
    let copy = cluster.back_up(3);
    cluster.fill(2);
    cluster.run_for(millis(300));
    let twin = cluster.add_node(2, 1);
    cluster.config_mut(twin).node = NodeId(3);
    cluster.restore(twin, &copy);
    cluster.assert_start_is_refused(twin);
    cluster.run_for(secs(3));
    cluster.kill(1);
    cluster.fill(1);
    cluster.assert_whole();
}

#[test]
fn two_copies_that_run_in_turn_do_not_both_count() {
    let cluster = OfflineCluster::settled(10, &[1, 1, 1]);
    cluster.stop(3);
    let copy = cluster.back_up(3);
    // Nothing is produced. It is enough that the first of them may have voted.
    cluster.start_all();
    cluster.run_for(secs(1));
    cluster.roll_back(3, &copy);
    cluster.assert_start_is_refused(3);
}

#[test]
fn resharding_does_not_hide_a_rollback() {
    let cluster = OfflineCluster::settled(11, &[2, 2, 2]);
    cluster.restart(2);
    cluster.run_for(secs(3));
    cluster.stop(2);
    let copy = cluster.back_up(2);
    cluster.start_all();
    cluster.fill(2);
    cluster.roll_back(2, &copy);
    cluster.reshard(2, 3).unwrap();
    cluster.assert_start_is_refused(2);
    assert!(cluster.reshard(2, 1).unwrap_err().to_string().contains("rolled back"));
}

#[test]
fn a_rebuild_takes_a_refused_directory_and_counts_its_partitions_as_at_risk() {
    let cluster = OfflineCluster::settled(12, &[2]);
    let copy = cluster.back_up(1);
    cluster.fill(2);
    cluster.stop(1);
    cluster.roll_back_shard(1, 1, &copy);
    cluster.assert_start_is_refused(1);
    let losses = cluster.rebuild(&[1]).remove(0).losses;
    assert_eq!(losses.intact, 0, "{losses:?}");
    (0..PARTITIONS).for_each(|partition| assert!(cluster.produce(TOPIC, partition, &["next"]) > 3));
    cluster.restart(1);
    cluster.wait_until_ready();
}

#[test]
fn a_rebuild_leaves_a_gap_if_one_survivor_remembers_more_of_another() {
    let cluster = OfflineCluster::settled(17, &[1, 1, 1]);
    cluster.stop(2);
    let copy = cluster.back_up(2);
    cluster.start_all();
    cluster.run_for(secs(1));
    cluster.stop(1);
    cluster.fill(1);
    cluster.roll_back(2, &copy);
    cluster.rebuild(&[1, 2]);
    assert!(cluster.produce(TOPIC, 0, &["next"]) > 1);
}

#[test]
fn a_rebuild_leaves_no_gap_where_a_majority_survives_whole() {
    let cluster = OfflineCluster::settled(18, &[1, 1, 1]);
    cluster.rebuild(&[1, 2]);
    assert_eq!(cluster.produce(TOPIC, 0, &["next"]), 1);
}

#[test]
fn crashes_and_power_cuts_raise_no_alarm() {
    let cluster = OfflineCluster::running(13, &[2, 1, 3]);
    let load = Load::start(&cluster);
    for round in 0..24u32 {
        // From the middle of a start to well after it.
        cluster.run_for(millis(u64::from(round * round) + 1));
        let victims = || cluster.nodes().filter(|node| round % 4 == 0 || round % 4 == *node);
        victims().for_each(|node| if round % 3 == 0 { cluster.kill(node) } else { cluster.cut_power(node) });
        victims().for_each(|node| cluster.start(node));
    }
    load.finish(&cluster);
    cluster.run_for(secs(2));
    assert!(cluster.nodes().all(|node| cluster.is_running(node)));
}

#[test]
fn a_last_block_that_is_lost_whole_raises_no_alarm() {
    // First before the idle mark is written, and then after it.
    for (seed, pause) in [(14, 20), (15, 1500)] {
        let cluster = OfflineCluster::settled(seed, &[1, 1, 1]);
        cluster.fill(1);
        cluster.run_for(millis(pause));
        cluster.kill(2);
        let is_log = |path: &Path| path.extension().is_some_and(|kind| kind == "log");
        let written = |bytes: &[u8]| bytes.iter().rposition(|byte| *byte != 0).map_or(0, |at| at / 4096 + 1);
        let files = cluster.back_up(2);
        let (path, bytes) = files.iter().rfind(|(path, bytes)| is_log(path) && written(bytes) > 2).unwrap();
        cluster.host(2).overwrite_file(path, (written(bytes) as u64 - 2) * 4096, &[0; 8192]).unwrap();
        cluster.start_all();
        cluster.fill(1);
        cluster.await_in_sync(3);
        assert!(cluster.is_running(2));
    }
}

#[test]
fn remembering_costs_an_idle_or_read_cluster_no_write() {
    let cluster = OfflineCluster::settled(16, &[2, 1, 3]);
    cluster.run_for(secs(30));
    let before = cluster.sim().stats().disk_writes;
    cluster.assert_whole();
    cluster.run_for(secs(30));
    assert_eq!(cluster.sim().stats().disk_writes, before);
}
