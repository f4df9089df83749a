//! Damage to a node's last write, which its disk alone cannot tell from a write that was torn.

use corelog_node::Formation;
use corelog_protocol::Offset;
use corelog_tests::{DATA_DIR, keep_warnings, warnings};

use super::fixture::*;

impl CrashCluster {
    /// Kills nodes before a mark covers the last record, and damages that record on those in `rotting`.
    fn rot_last_write(&self, killed: &[u32], rotting: &[u32]) {
        self.rot_unmarked(&value(self.written() - 1), killed, rotting);
    }

    fn rot_unmarked(&self, text: &str, killed: &[u32], rotting: &[u32]) {
        killed.iter().for_each(|node| self.kill(*node));
        for &node in rotting {
            let places = self.places(node, text);
            assert_eq!(places.len(), 1);
            places.into_iter().for_each(|(path, position)| self.host(node).flip_bit(path, position));
        }
    }

    /// The last record is acknowledged by the leader and one follower. That follower's copy rots, and it comes back
    /// beside the node that never had it. Returns the leader, which stays down.
    fn leave_the_last_copy_on_a_dead_leader(&self) -> u32 {
        let [leader, holder, behind] = self.roles();
        self.fill(2);
        self.await_in_sync(3);
        self.stop(behind);
        self.run_for(secs(1));
        self.fill(1);
        self.rot_last_write(&[leader, holder], &[holder]);
        [holder, behind].into_iter().for_each(|node| self.start(node));
        leader
    }

    #[track_caller]
    fn assert_gap_at_the_last_record(&self) {
        let lost = self.written() - 1;
        assert_eq!(self.produce(TOPIC, 0, &["next"]), lost + 1, "the offset is given out again");
        assert_eq!(self.ok(self.fetch(lost)).lost_until, Some(Offset(lost + 1)));
        assert!(warnings().iter().any(|line| line.contains(TOPIC) && line.contains("offset")), "{:?}", warnings());
    }
}

#[test]
fn a_sole_replica_keeps_the_offset_of_a_rotten_last_write_as_a_gap_and_warns() {
    let cluster = CrashCluster::one_node(1);
    cluster.fill(3);
    cluster.rot_last_write(&[1], &[1]);
    keep_warnings();
    cluster.start_all();
    cluster.assert_gap_at_the_last_record();
}

#[test]
fn a_rotten_last_write_elects_no_leader_that_lacks_it_while_a_copy_may_be_left() {
    let cluster = CrashCluster::three_nodes(2);
    cluster.leave_the_last_copy_on_a_dead_leader();
    cluster.run_for(secs(5));
    cluster.assert_read_waits(2);

    cluster.start_all();
    cluster.fill(1);
    cluster.assert_serves_from(0);
}

#[test]
fn a_last_write_that_is_unreadable_on_every_node_leaves_a_gap_and_the_partition_goes_on() {
    let cluster = CrashCluster::three_nodes(3);
    cluster.fill(3);
    cluster.run_until(|| cluster.nodes().all(|node| cluster.holds(node, &value(2))));
    cluster.rot_last_write(&[1, 2, 3], &[1, 2, 3]);
    keep_warnings();
    cluster.start_all();
    cluster.assert_gap_at_the_last_record();
}

#[test]
fn replacing_the_disk_with_the_last_copy_ends_the_wait_for_it() {
    let cluster = CrashCluster::three_nodes(4);
    let leader = cluster.leave_the_last_copy_on_a_dead_leader();
    keep_warnings();
    cluster.wipe(leader);
    cluster.start_all();
    cluster.assert_gap_at_the_last_record();
}

#[test]
fn a_sole_node_gives_out_no_id_again_that_a_rotten_last_write_had_taken() {
    let cluster = CrashCluster::one_node(5);
    cluster.ok(cluster.client().create_group(GROUP, &[TOPIC]));
    let lost = cluster.ok(cluster.client().create_stream("forgotten"));
    cluster.rot_unmarked("forgotten", &[1], &[1]);
    keep_warnings();
    cluster.start_all();
    // The state that follows must make a sound snapshot.
    cluster.stop(1);
    cluster.start_all();
    assert!(cluster.ok(cluster.client().create_stream("other")) > lost);
    assert!(warnings().iter().any(|line| line.contains("metadata")), "{:?}", warnings());
}

#[test]
fn replacing_the_disk_with_the_last_copy_of_a_metadata_entry_ends_the_wait_for_it() {
    let cluster = CrashCluster::three_nodes(6);
    let leader = cluster.metadata_leader();
    let (holder, behind) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    cluster.stop(behind);
    cluster.run_for(secs(1));
    let lost = cluster.ok(cluster.client().create_stream("forgotten"));
    cluster.rot_unmarked("forgotten", &[leader, holder], &[holder]);
    [holder, behind].into_iter().for_each(|node| cluster.start(node));
    cluster.run_for(secs(5));
    assert!(!cluster.is_ready(holder));

    cluster.wipe(leader);
    cluster.start_all();
    assert!(cluster.ok(cluster.client().create_stream("other")) > lost);
}

#[test]
fn an_offline_command_replays_the_metadata_past_a_lost_write_as_the_node_did() {
    let cluster = CrashCluster::one_node(7);
    cluster.ok(cluster.client().create_stream("forgotten"));
    cluster.rot_unmarked("forgotten", &[1], &[1]);
    cluster.start_all();
    cluster.create_topic("later", 2);
    cluster.produce("later", 1, &["kept"]);
    cluster.kill(1);
    cluster.ok(corelog_node::reshard(&cluster.host(1).io(), DATA_DIR.as_ref(), 2, &cluster.config(1).tuning, |_| ()));
    cluster.start_all();
    assert_eq!(cluster.values("later", 1), ["kept"]);
}

#[test]
fn a_deletion_that_a_rotten_last_write_undoes_has_deleted_no_record() {
    let cluster = CrashCluster::new(8, &[2], 1, |_| ());
    cluster.create_topic("doomed", 1);
    // On shard 0 the deletion of the log would itself mark the metadata's write.
    assert_eq!(cluster.placement("doomed", 0).slot.shard(2).0, 1);
    cluster.produce("doomed", 0, &["kept"]);
    cluster.run_for(secs(1));
    cluster.ok(cluster.client().delete_topic("doomed"));
    cluster.run_for(millis(30));
    cluster.kill(1);
    let (path, position) = cluster.places(1, "doomed").pop().unwrap();
    cluster.host(1).flip_bit(path, position);
    cluster.start_all();
    assert_reached("metadata entries lost");
    assert_eq!(cluster.values("doomed", 0), ["kept"]);
}

#[test]
fn the_wait_for_a_replaced_disk_ends_although_its_node_asks_only_one_that_cannot_win() {
    let mut cluster = CrashCluster::three_nodes(9);
    let leader = cluster.metadata_leader();
    let (holder, behind) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    cluster.stop(behind);
    cluster.ok(cluster.client().create_stream("earlier"));
    cluster.run_for(secs(1));
    cluster.ok(cluster.client().create_stream("forgotten"));
    cluster.rot_unmarked("forgotten", &[leader, holder], &[holder]);
    cluster.wipe(leader);
    cluster.config_mut(leader).formation = Formation::Join(format!("10.0.0.{behind}:7401"));
    cluster.start_all();
    cluster.ok(cluster.client().create_stream("other"));
}

/// Asks for the removal of a node that is down with the last copy of a record, and returns it.
fn remove_the_node_with_the_last_copy(seed: u64) -> (CrashCluster, u32) {
    let mut cluster = CrashCluster::three_nodes(seed);
    cluster.join_node(1, 1, None);
    let leader = cluster.leave_the_last_copy_on_a_dead_leader();
    cluster.ok(cluster.client().remove_node(leader));
    (cluster, leader)
}

#[test]
fn a_node_that_restarts_during_its_removal_brings_the_last_copy_back() {
    let (cluster, leader) = remove_the_node_with_the_last_copy(10);
    cluster.assert_read_waits(2);
    cluster.start(leader);
    cluster.fill(1);
    cluster.assert_serves_from(0);
}

#[test]
fn removing_a_node_that_stays_away_ends_the_wait_for_its_copy() {
    let (cluster, _) = remove_the_node_with_the_last_copy(11);
    keep_warnings();
    cluster.assert_gap_at_the_last_record();
}
