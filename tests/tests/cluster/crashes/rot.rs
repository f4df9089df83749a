//! Damage of which another replica has a good copy.

use corelog_node::NodeError;
use corelog_protocol::Offset;
use corelog_protocol::messages::Trim;
use corelog_runtime::SECTOR;
use corelog_tests::{World, batch};

use super::fixture::*;

/// Damages the third record on a node that comes back as the leader.
fn leader_with_rot(seed: u64, end: End) {
    let cluster = CrashCluster::three_nodes(seed);
    cluster.fill(5);
    cluster.end_all_favouring(1, end);
    cluster.rot(1, &value(2));
    assert_eq!(cluster.damage(1), [(2, 3)]);
    cluster.start_all_favouring(1);
    cluster.assert_serves_from(0);
    assert_eq!(cluster.leader(), 1);
    cluster.assert_whole_from(1, 0);
}

#[test]
fn a_leader_repairs_the_damage_that_a_reader_meets() {
    leader_with_rot(1, World::stop);
    assert_reached("read met damage");
}

#[test]
fn a_restarted_leader_repairs_damage_that_it_has_not_yet_applied() {
    leader_with_rot(2, World::cut_power);
    assert_reached("corruption found in recovery");
}

#[test]
fn a_restarted_follower_repairs_damage_that_it_has_not_yet_applied() {
    let cluster = CrashCluster::three_nodes(3);
    cluster.fill(5);
    let [_, follower, _] = cluster.roles();
    cluster.rot(follower, &value(2));
    cluster.cut_power(follower);
    assert_eq!(cluster.damage(follower), [(2, 3)]);
    cluster.start_all();
    cluster.fill(1);
    assert_reached("corruption found in recovery");
    cluster.assert_whole_from(follower, 0);
}

#[test]
fn the_scrub_finds_and_repairs_cold_damage_that_nobody_reads() {
    let cluster = CrashCluster::new(4, &[2, 1, 3], 1, |tuning| tuning.store.scrub_pause = secs(5));
    cluster.fill(5);
    let [_, follower, _] = cluster.roles();
    cluster.run_for(millis(100));
    cluster.stop(follower);
    cluster.rot(follower, &value(2));
    cluster.start_all();
    cluster.run_for(secs(3));
    assert_eq!(branch_count("repair"), 0, "only the scrub comes by");
    cluster.eventually(|| branch_count("repair") > 0);
    cluster.assert_whole_from(follower, 0);
}

/// Stops all nodes, and flips a bit in so many copies of the first page of node 1's files of one kind.
fn with_rotten_page(seed: u64, kind: &str, copies: usize) -> CrashCluster {
    let cluster = CrashCluster::new(seed, &[1, 1, 1], 1, |tuning| tuning.store.scrub_pause = secs(2));
    cluster.fill(8);
    cluster.end_all_favouring(1, World::stop);
    for path in cluster.files(1, kind) {
        (0..copies).for_each(|copy| cluster.host(1).flip_bit(&path, ((2 + copy) * SECTOR + 20) as u64));
    }
    assert!(!cluster.is_sound(1));
    cluster
}

#[test]
fn a_flipped_bit_in_an_index_or_a_checkpoint_is_not_seen_and_is_mended() {
    for kind in [".index", ".checkpoint"] {
        let cluster = with_rotten_page(5, kind, 1);
        cluster.start_all_favouring(1);
        cluster.assert_serves_from(0);
        cluster.eventually(|| branch_count("bad copy mended") > 0);
        cluster.assert_whole_from(1, 0);
    }
}

#[test]
fn the_entries_under_an_index_page_that_is_bad_in_both_copies_come_from_the_peers() {
    let cluster = with_rotten_page(6, ".index", 2);
    assert!(!cluster.damage(1).is_empty());
    cluster.start_all_favouring(1);
    cluster.assert_serves_from(0);
    cluster.run_for(secs(3));
    cluster.stop(1);
    assert_eq!((cluster.damage(1), cluster.log(1).offsets), (vec![], 0..cluster.written()));
}

#[test]
fn a_node_whose_checkpoint_is_bad_in_both_copies_does_not_start_and_deletes_nothing() {
    let cluster = with_rotten_page(7, ".checkpoint", 2);
    let files = cluster.host(1).files();
    cluster.nodes().for_each(|node| cluster.start(node));
    let error = cluster.failure(1);
    assert!(matches!(error, NodeError::Store(_)) && error.to_string().contains("is damaged"), "{error}");
    assert_eq!(cluster.host(1).files(), files);
    cluster.assert_serves_from(0);
}

#[test]
fn a_read_waits_while_the_good_copy_is_down_and_no_shortened_log_is_elected() {
    for end in [World::stop as End, World::cut_power] {
        let cluster = CrashCluster::three_nodes(8);
        cluster.fill(2);
        cluster.end_all_favouring(1, end);
        // It is the last record, node 2 never had it, and node 3 stays down.
        cluster.rot(1, &value(2));
        assert!(!cluster.holds(2, &value(2)));
        [1, 2].into_iter().for_each(|node| cluster.start(node));
        cluster.assert_read_waits(2);
        assert_reached("a peer lacks damaged entries too");
        assert!(cluster.ok(cluster.client().accept_loss(TOPIC, None)).is_empty());
        cluster.start_all();
        cluster.fill(1);
        cluster.assert_serves_from(0);
        cluster.assert_whole_from(1, 0);
    }
}

#[test]
fn damage_in_entries_that_the_peers_have_purged_is_replaced_by_their_state() {
    let cluster = CrashCluster::three_nodes(9);
    cluster.fill(4);
    let [_, follower, _] = cluster.roles();
    cluster.rot(follower, &value(1));
    cluster.cut_power(follower);
    cluster.fill(2);
    cluster.ok(cluster.client().delete_records(TOPIC, None, corelog_client::Position::Offset(4)));
    cluster.start_all();
    cluster.assert_whole_from(follower, 4);
    assert_reached("a peer's state replaces damaged entries");
    cluster.start_all();
    cluster.end_all_favouring(follower, World::stop);
    cluster.start_all_favouring(follower);
    cluster.assert_serves_from(4);
}

#[test]
fn a_peers_state_is_taken_as_it_arrives_and_not_at_the_next_asking() {
    let cluster = CrashCluster::three_nodes(9);
    cluster.fill(4);
    let [leader, follower, other] = cluster.roles();
    cluster.ok(cluster.client().purge_topic(TOPIC));
    cluster.run_for(millis(200));
    cluster.rot(follower, &value(1));
    cluster.cut_power(follower);
    // The leader's commit index then comes before any state.
    cluster.sim().set_link_delay(cluster.host(other), cluster.host(follower), millis(50));
    cluster.sim().set_link_delay(cluster.host(leader), cluster.host(follower), millis(1));
    cluster.start(follower);
    cluster.run_until(|| branch_count("a peer's state can be taken") > 0);
    assert_reached("a peer's state replaces damaged entries");
}

#[test]
fn a_damaged_uncommitted_entry_that_only_the_leader_has_is_replaced() {
    let cluster = CrashCluster::three_nodes(10);
    cluster.fill(2);
    let [leader, first, second] = cluster.roles();
    let mut wire = cluster.wire(leader, 0);
    cluster.run_for(millis(100));
    [first, second].into_iter().for_each(|node| cluster.kill(node));
    cluster.ok(wire.send(produce(cluster.group, batch(&["orphan"], None))));
    cluster.rot(leader, "orphan");
    cluster.cut_power(leader);
    assert_eq!(cluster.damage(leader), [(2, 3)]);
    [leader, first].into_iter().for_each(|node| cluster.start(node));
    // For all that these two know, the third has it and it was acknowledged.
    cluster.assert_read_waits(0);
    cluster.start_all();
    cluster.fill(1);
    assert_reached("a damaged leader stands back");
    cluster.assert_serves_from(0);
    cluster.assert_whole_from(leader, 0);
}

/// Adds a second topic. Its name is in one entry of the metadata log.
fn with_invoices(cluster: CrashCluster) -> CrashCluster {
    cluster.create_topic("invoices", 1);
    cluster.produce("invoices", 0, &["due"]);
    cluster.fill(2);
    cluster
}

#[test]
fn a_node_repairs_its_metadata_log_and_deletes_no_topic() {
    let cluster = with_invoices(CrashCluster::three_nodes(11));
    let (node, invoices) = (cluster.metadata_leader(), cluster.placement("invoices", 0).group);
    cluster.rot(node, "invoices");
    cluster.nodes().for_each(|node| cluster.cut_power(node));
    let (metadata, replica) = (cluster.log_of(node, 0), cluster.log_of(node, invoices.0).id);
    assert_eq!(metadata.damage.len(), 1);
    cluster.start(node);
    cluster.run_for(secs(3));
    cluster.start_all();
    assert_eq!(cluster.values("invoices", 0), ["due"]);
    cluster.assert_whole_from(node, 0);
    let kept = cluster.log_of(node, invoices.0);
    assert_eq!((kept.id, kept.offsets), (replica, 0..1));
}

#[test]
fn a_metadata_entry_that_is_damaged_everywhere_costs_nothing_if_some_node_has_applied_it() {
    let cluster = with_invoices(CrashCluster::three_nodes(12));
    let [_, restarted, _] = cluster.roles();
    cluster.nodes().for_each(|node| cluster.rot(node, "invoices"));
    cluster.cut_power(restarted);
    for node in cluster.nodes().filter(|node| *node != restarted) {
        cluster.stop(node);
    }
    assert!(cluster.nodes().all(|node| cluster.log_of(node, 0).damage.len() == 1));
    cluster.start_all();
    assert_eq!(cluster.values("invoices", 0), ["due"]);
    assert_reached("a peer's state replaces damaged entries");
    cluster.assert_whole_from(restarted, 0);
}

#[test]
fn a_sole_node_that_has_lost_a_metadata_entry_stops_and_deletes_no_topic() {
    let cluster = with_invoices(CrashCluster::one_node(13));
    let invoices = cluster.placement("invoices", 0).group;
    cluster.rot(1, "invoices");
    cluster.cut_power(1);
    cluster.start(1);
    assert!(matches!(cluster.failure(1), NodeError::MetadataLost { .. }));
    assert_eq!((cluster.log(1).offsets, cluster.log_of(1, invoices.0).offsets), (0..2, 0..1));
}

#[test]
fn a_sole_node_survives_a_crash_once_the_scrub_has_found_damage_in_applied_entries() {
    let cluster =
        CrashCluster::new(14, &[1], 1, |tuning| (tuning.store.scrub_pause, tuning.store.cache_bytes) = (secs(2), 0));
    let cluster = with_invoices(cluster);
    for text in ["invoices", &value(2)] {
        cluster.rot(1, text);
        cluster.run_for(secs(5));
        cluster.kill(1);
        cluster.start_all();
        assert_eq!(cluster.values("invoices", 0), ["due"]);
        cluster.fill(1);
    }
    assert_eq!(branch_count("a leader passes over damage"), 0);
}

#[test]
fn records_that_share_their_checksum_with_entries_which_the_peers_have_dropped_are_repaired() {
    let cluster = CrashCluster::three_nodes(41);
    let [_, laggard, _] = cluster.roles();
    cluster.fill(3);
    cluster.await_in_sync(3);
    // The others see the partition empty, and drop the purge's own entry. The laggard applies all in one go.
    cluster.host(laggard).pause();
    let purge = Trim { partitions: one(cluster.group, Offset(3)) };
    let (leader, shard) = cluster.leading_shard(TOPIC, 0);
    let mut wire = cluster.wire(leader, shard);
    cluster.ok(wire.call(purge));
    cluster.ok(wire.call(produce(cluster.group, batch(&["kept"], None))));
    cluster.host(laggard).resume();
    cluster.run_for(secs(1));
    cluster.rot(laggard, "kept");
    cluster.cut_power(laggard);
    cluster.start_all();
    cluster.run_for(secs(5));
    cluster.stop(laggard);
    assert_eq!(cluster.damage(laggard), []);
}
