//! Damage of which another replica has a good copy.

use corelog_node::NodeError;
use corelog_runtime::SECTOR;
use corelog_tests::{World, batch};

use super::rig::*;

/// Damages the third record on a node that comes back as the leader.
fn leader_with_rot(seed: u64, end: End) {
    let rig = Rig::three_nodes(seed);
    rig.fill(5);
    rig.end_all_favouring(1, end);
    rig.rot(1, &value(2));
    assert_eq!(rig.damage(1), [(2, 3)]);
    rig.start_all_favouring(1);
    rig.assert_serves_from(0);
    assert_eq!(rig.leader(), 1);
    rig.assert_whole_from(1, 0);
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
    let rig = Rig::three_nodes(3);
    rig.fill(5);
    let [_, follower, _] = rig.roles();
    rig.rot(follower, &value(2));
    rig.cut_power(follower);
    assert_eq!(rig.damage(follower), [(2, 3)]);
    rig.start_all();
    rig.fill(1);
    assert_reached("corruption found in recovery");
    rig.assert_whole_from(follower, 0);
}

#[test]
fn the_scrub_finds_and_repairs_cold_damage_that_nobody_reads() {
    let rig = Rig::new(4, &[2, 1, 3], 1, |tuning| tuning.store.scrub_pause = secs(5));
    rig.fill(5);
    let [_, follower, _] = rig.roles();
    rig.run_for(millis(100));
    rig.stop(follower);
    rig.rot(follower, &value(2));
    rig.start_all();
    rig.run_for(secs(3));
    assert_eq!(count("repair"), 0, "only the scrub comes by");
    rig.eventually(|| count("repair") > 0);
    rig.assert_whole_from(follower, 0);
}

/// Stops all nodes, and flips a bit in so many copies of the first page of node 1's files of one kind.
fn with_rotten_page(seed: u64, kind: &str, copies: usize) -> Rig {
    let rig = Rig::new(seed, &[1, 1, 1], 1, |tuning| tuning.store.scrub_pause = secs(2));
    rig.fill(8);
    rig.end_all_favouring(1, World::stop);
    for path in rig.files(1, kind) {
        (0..copies).for_each(|copy| rig.host(1).flip_bit(&path, ((2 + copy) * SECTOR + 20) as u64));
    }
    assert!(!rig.is_sound(1));
    rig
}

#[test]
fn a_flipped_bit_in_an_index_or_a_checkpoint_is_not_seen_and_is_mended() {
    for kind in [".index", ".checkpoint"] {
        let rig = with_rotten_page(5, kind, 1);
        rig.start_all_favouring(1);
        rig.assert_serves_from(0);
        rig.eventually(|| count("bad copy mended") > 0);
        rig.assert_whole_from(1, 0);
    }
}

#[test]
fn the_entries_under_an_index_page_that_is_bad_in_both_copies_come_from_the_peers() {
    let rig = with_rotten_page(6, ".index", 2);
    assert!(!rig.damage(1).is_empty());
    rig.start_all_favouring(1);
    rig.assert_serves_from(0);
    rig.run_for(secs(3));
    rig.stop(1);
    assert_eq!((rig.damage(1), rig.log(1).offsets), (vec![], 0..rig.written()));
}

#[test]
fn a_node_whose_checkpoint_is_bad_in_both_copies_does_not_start_and_deletes_nothing() {
    let rig = with_rotten_page(7, ".checkpoint", 2);
    let files = rig.host(1).files();
    rig.nodes().for_each(|node| rig.start(node));
    let error = rig.failure(1);
    assert!(matches!(error, NodeError::Store(_)) && error.to_string().contains("is damaged"), "{error}");
    assert_eq!(rig.host(1).files(), files);
    rig.assert_serves_from(0);
}

#[test]
fn a_read_waits_while_the_good_copy_is_down_and_no_shortened_log_is_elected() {
    for end in [World::stop as End, World::cut_power] {
        let rig = Rig::three_nodes(8);
        rig.fill(2);
        rig.end_all_favouring(1, end);
        // It is the last record, node 2 never had it, and node 3 stays down.
        rig.rot(1, &value(2));
        assert!(!rig.holds(2, &value(2)));
        [1, 2].into_iter().for_each(|node| rig.start(node));
        rig.assert_read_waits(2);
        assert_reached("a peer lacks damaged entries too");
        assert!(rig.ok(rig.client().accept_loss(TOPIC, None)).is_empty());
        rig.start_all();
        rig.fill(1);
        rig.assert_serves_from(0);
        rig.assert_whole_from(1, 0);
    }
}

#[test]
fn damage_in_entries_that_the_peers_have_purged_is_replaced_by_their_state() {
    let rig = Rig::three_nodes(9);
    rig.fill(4);
    let [_, follower, _] = rig.roles();
    rig.rot(follower, &value(1));
    rig.cut_power(follower);
    rig.fill(2);
    rig.ok(rig.client().delete_records(TOPIC, None, corelog_client::Position::Offset(4)));
    rig.start_all();
    rig.assert_whole_from(follower, 4);
    assert_reached("a peer's state replaces damaged entries");
    rig.start_all();
    rig.end_all_favouring(follower, World::stop);
    rig.start_all_favouring(follower);
    rig.assert_serves_from(4);
}

#[test]
fn a_peers_state_is_taken_as_it_arrives_and_not_at_the_next_asking() {
    let rig = Rig::three_nodes(9);
    rig.fill(4);
    let [leader, follower, other] = rig.roles();
    rig.ok(rig.client().purge_topic(TOPIC));
    rig.run_for(millis(200));
    rig.rot(follower, &value(1));
    rig.cut_power(follower);
    // The leader's commit index then comes before any state.
    rig.sim().set_link_delay(rig.host(other), rig.host(follower), millis(50));
    rig.sim().set_link_delay(rig.host(leader), rig.host(follower), millis(1));
    rig.start(follower);
    let reached = |name: &str| corelog_tests::branches().contains_key(name);
    rig.run_until(|| reached("a peer's state can be taken"));
    assert!(reached("a peer's state replaces damaged entries"));
}

#[test]
fn a_damaged_uncommitted_entry_that_only_the_leader_has_is_replaced() {
    let rig = Rig::three_nodes(10);
    rig.fill(2);
    let [leader, first, second] = rig.roles();
    let mut wire = rig.wire(leader, 0);
    rig.run_for(millis(100));
    [first, second].into_iter().for_each(|node| rig.kill(node));
    rig.ok(wire.send(produce(rig.group, batch(&["orphan"], None))));
    rig.rot(leader, "orphan");
    rig.cut_power(leader);
    assert_eq!(rig.damage(leader), [(2, 3)]);
    [leader, first].into_iter().for_each(|node| rig.start(node));
    // For all that these two know, the third has it and it was acknowledged.
    rig.assert_read_waits(0);
    rig.start_all();
    rig.fill(1);
    assert_reached("a damaged leader stands back");
    rig.assert_serves_from(0);
    rig.assert_whole_from(leader, 0);
}

/// Adds a second topic. Its name is in one entry of the metadata log.
fn with_invoices(rig: Rig) -> Rig {
    rig.create_topic("invoices", 1);
    rig.produce("invoices", 0, &["due"]);
    rig.fill(2);
    rig
}

#[test]
fn a_node_repairs_its_metadata_log_and_deletes_no_topic() {
    let rig = with_invoices(Rig::three_nodes(11));
    let (node, invoices) = (rig.metadata_leader(), rig.placement("invoices", 0).group);
    rig.rot(node, "invoices");
    rig.nodes().for_each(|node| rig.cut_power(node));
    let (metadata, replica) = (rig.log_of(node, 0), rig.log_of(node, invoices.0).id);
    assert_eq!(metadata.damage.len(), 1);
    rig.start(node);
    rig.run_for(secs(3));
    rig.start_all();
    assert_eq!(rig.values("invoices", 0), ["due"]);
    rig.assert_whole_from(node, 0);
    let kept = rig.log_of(node, invoices.0);
    assert_eq!((kept.id, kept.offsets), (replica, 0..1));
}

#[test]
fn a_metadata_entry_that_is_damaged_everywhere_costs_nothing_if_some_node_has_applied_it() {
    let rig = with_invoices(Rig::three_nodes(12));
    let [_, restarted, _] = rig.roles();
    rig.nodes().for_each(|node| rig.rot(node, "invoices"));
    rig.cut_power(restarted);
    for node in rig.nodes().filter(|node| *node != restarted) {
        rig.stop(node);
    }
    assert!(rig.nodes().all(|node| rig.log_of(node, 0).damage.len() == 1));
    rig.start_all();
    assert_eq!(rig.values("invoices", 0), ["due"]);
    assert_reached("a peer's state replaces damaged entries");
    rig.assert_whole_from(restarted, 0);
}

#[test]
fn a_sole_node_that_has_lost_a_metadata_entry_stops_and_deletes_no_topic() {
    let rig = with_invoices(Rig::one_node(13));
    let invoices = rig.placement("invoices", 0).group;
    rig.rot(1, "invoices");
    rig.cut_power(1);
    rig.start(1);
    assert!(matches!(rig.failure(1), NodeError::MetadataLost { .. }));
    assert_eq!((rig.log(1).offsets, rig.log_of(1, invoices.0).offsets), (0..2, 0..1));
}

#[test]
fn a_sole_node_survives_a_crash_once_the_scrub_has_found_damage_in_applied_entries() {
    let rig = Rig::new(14, &[1], 1, |tuning| (tuning.store.scrub_pause, tuning.store.cache_bytes) = (secs(2), 0));
    let rig = with_invoices(rig);
    for text in ["invoices", &value(2)] {
        rig.rot(1, text);
        rig.run_for(secs(5));
        rig.kill(1);
        rig.start_all();
        assert_eq!(rig.values("invoices", 0), ["due"]);
        rig.fill(1);
    }
    assert_eq!(count("a leader passes over damage"), 0);
}
