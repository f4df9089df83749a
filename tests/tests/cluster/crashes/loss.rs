//! Damage of which no replica has a good copy. It is always the record at offset 2.

use bytes::Bytes;
use corelog_client::{ConsumerOptions, Event, LostRecords, Position, ReaderOptions};
use corelog_protocol::{ErrorCode, Offset};
use corelog_runtime::SECTOR;
use corelog_tests::{World, batch};

use super::fixture::*;

type Gaps = Vec<(u64, u64)>;

#[track_caller]
fn assert_names_the_record(lost: Vec<LostRecords>) {
    assert_eq!(Vec::from_iter(lost.into_iter().map(|lost| (lost.partition, lost.offsets))), [(0, 2..3)]);
}

/// That record alone cannot be read, producing goes on, and a dry run changes nothing.
#[track_caller]
fn assert_fails_alone(cluster: &CrashCluster) {
    for _before_and_after_the_dry_run in 0..2 {
        assert_refused(cluster.run(cluster.fetch(2)), ErrorCode::Damaged, "from offset 2 to before 3");
        assert_names_the_record(cluster.ok(cluster.client().lost_records(TOPIC)));
    }
    cluster.fill(1);
    assert_eq!(cluster.ok(cluster.fetch(0)).batches.len(), 2);
    assert!(!cluster.ok(cluster.fetch(3)).batches.is_empty());
    let mut reader = cluster.ok(cluster.client().reader(TOPIC, ReaderOptions::default()));
    assert_eq!([(); 2].map(|()| cluster.ok(reader.recv()).unwrap().offset), [0, 1]);
    assert_fails(cluster.run(reader.recv()), ErrorCode::Damaged, "from offset 2 to before 3");
}

#[track_caller]
fn assert_skipped_with_a_report(cluster: &CrashCluster) {
    let others = (0..cluster.written()).filter(|offset| *offset != 2).map(|offset| (offset, value(offset).into()));
    assert_eq!(read_to_the_end(cluster), (others.collect(), vec![(2, 3)]));
}

#[track_caller]
fn give_up(cluster: &CrashCluster) {
    assert_names_the_record(cluster.ok(cluster.client().accept_loss(TOPIC, None)));
    cluster.fill(1);
    assert_skipped_with_a_report(cluster);
    assert!(cluster.ok(cluster.client().lost_records(TOPIC)).is_empty());
}

fn sole_replica(seed: u64, end: End) {
    let cluster = CrashCluster::one_node(seed);
    cluster.fill(5);
    cluster.rot(1, &value(2));
    end(&cluster, 1);
    cluster.start_all();
    assert_fails_alone(&cluster);
    cluster.stop(1);
    assert_eq!((cluster.log(1).offsets, cluster.damage(1)), (0..cluster.written(), vec![(2, 3)]), "nothing is deleted");
    cluster.start_all();
    assert_fails_alone(&cluster);
    give_up(&cluster);
    cluster.cut_power(1);
    cluster.start_all();
    assert_skipped_with_a_report(&cluster);
}

#[test]
fn a_sole_replica_damaged_before_its_checkpoint_serves_the_rest_and_deletes_nothing() {
    sole_replica(1, World::stop);
    assert_eq!(branch_count("corruption found in recovery"), 0);
}

#[test]
fn a_sole_replica_damaged_after_its_checkpoint_serves_the_rest_and_deletes_nothing() {
    sole_replica(2, World::cut_power);
    assert_reached("corruption found in recovery");
}

/// Three nodes that each have the record in an extent of its own.
fn three_copies(seed: u64) -> CrashCluster {
    let cluster = CrashCluster::three_nodes(seed);
    for _ in 0..5 {
        cluster.fill(1);
        cluster.run_for(millis(50));
    }
    cluster
}

fn rot_everywhere(cluster: &CrashCluster) {
    for node in cluster.nodes() {
        cluster.rot(node, &value(2));
        assert_eq!(cluster.damage(node), [(2, 3)]);
    }
}

fn damaged_on_all_three(seed: u64, end: End) -> CrashCluster {
    let cluster = three_copies(seed);
    cluster.end_all_favouring(1, end);
    rot_everywhere(&cluster);
    cluster.start_all_favouring(1);
    cluster
}

/// Each node leads in turn, and serves what is left.
fn assert_all_agree(cluster: &CrashCluster) {
    cluster.run_for(secs(3));
    for node in cluster.nodes() {
        cluster.end_all_favouring(node, World::stop);
        assert_eq!((cluster.damage(node), cluster.log(node).lost_entries), (vec![], 1));
        cluster.start_all_favouring(node);
        assert_eq!(cluster.leader(), node);
        assert_skipped_with_a_report(cluster);
    }
}

#[test]
fn a_record_damaged_on_all_three_replicas_fails_alone_until_it_is_given_up() {
    let cluster = damaged_on_all_three(3, World::stop);
    assert_fails_alone(&cluster);
    give_up(&cluster);
    assert_all_agree(&cluster);
}

#[test]
fn a_record_damaged_on_all_three_replicas_before_any_has_applied_it_fails_alone() {
    let cluster = damaged_on_all_three(4, World::cut_power);
    assert_reached("corruption found in recovery");
    assert_fails_alone(&cluster);
    cluster.eventually(|| branch_count("a peer's state replaces damaged entries") == 2);
    assert_eq!(branch_count("a leader passes over damage"), 1);
    give_up(&cluster);
    assert_all_agree(&cluster);
}

#[test]
fn a_wiped_node_is_refilled_across_a_gap_that_was_given_up() {
    let cluster = damaged_on_all_three(5, World::stop);
    assert_fails_alone(&cluster);
    give_up(&cluster);
    cluster.run_for(secs(3));
    cluster.wipe(2);
    cluster.start_all();
    assert_reached("replica refilled");
    cluster.await_in_sync(3);
    assert_all_agree(&cluster);
}

#[test]
fn only_the_records_that_every_replica_lacks_are_lost() {
    for first in [2, 0] {
        let cluster = CrashCluster::three_nodes(6);
        let [_, laggard, _] = cluster.roles();
        cluster.fill(first);
        cluster.run_for(millis(50));
        // It gets the records that it has missed in one message, and so stores them under one checksum.
        cluster.kill(laggard);
        cluster.fill(6 - first);
        cluster.start_all();
        cluster.await_in_sync(3);
        cluster.end_all_favouring(laggard, World::stop);
        cluster.nodes().for_each(|node| cluster.rot(node, &value(2)));
        assert_eq!(cluster.damage(laggard), [(first, 6)]);
        cluster.start_all_favouring(laggard);
        assert_eq!(cluster.leader(), laggard);
        cluster.ok(cluster.fetch(5));
        cluster.run_for(secs(1));
        assert_refused(cluster.run(cluster.fetch(2)), ErrorCode::Damaged, "from offset 2 to before 3");
        give_up(&cluster);
    }
}

#[test]
fn a_leader_that_cannot_apply_lost_entries_takes_the_state_of_a_peer_that_has() {
    let cluster = three_copies(7);
    let mut consumer = cluster.ok(cluster.client().consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
    cluster.ok(consumer.recv());
    cluster.ok(consumer.close());
    cluster.end_all_favouring(1, |world, node| if node == 1 { world.cut_power(node) } else { world.stop(node) });
    rot_everywhere(&cluster);
    cluster.start_all_favouring(1);
    assert_fails_alone(&cluster);
    assert_eq!(cluster.leader(), 1);
    assert_reached("a peer's state replaces damaged entries");
    assert_eq!(cluster.ok(cluster.client().describe_group(GROUP)).partitions[0].committed, Some(1));
}

#[test]
fn a_sole_replica_passes_over_nothing_for_a_read_error_that_passes() {
    let cluster = CrashCluster::one_node(8);
    cluster.fill(5);
    cluster.run_for(millis(200));
    cluster.cut_power(1);
    let (path, position) = cluster.places(1, &value(2)).remove(0);
    let start = position - position % SECTOR as u64;
    let sector = cluster.host(1).read_file_at(&path, start, SECTOR).unwrap();
    cluster.host(1).fail_reads(&path, position);
    cluster.start(1);
    cluster.run_for(millis(1500));
    assert_reached("read met damage");
    cluster.host(1).overwrite_file(&path, start, &sector).unwrap();
    cluster.fill(1);
    cluster.assert_serves_from(0);
    assert_eq!(branch_count("a leader passes over damage"), 0);
}

#[test]
fn a_loss_that_was_accepted_stays_accepted_through_a_power_cut_at_that_moment() {
    let cluster = CrashCluster::one_node(9);
    cluster.fill(5);
    cluster.rot(1, &value(2));
    cluster.stop(1);
    cluster.start_all();
    assert_fails_alone(&cluster);
    let client = cluster.client();
    cluster.host(1).hang_disk(true);
    let accepting = cluster.spawn(async move { client.accept_loss(TOPIC, None).await });
    cluster.run_for(secs(1));
    assert!(!accepting.is_done(), "it is answered before it is on the disk");
    cluster.host(1).hang_disk(false);
    assert_names_the_record(cluster.join(accepting).unwrap());
    cluster.cut_power(1);
    cluster.start_all();
    assert_skipped_with_a_report(&cluster);
}

#[test]
fn a_loss_that_was_accepted_stays_accepted_when_the_leaders_disk_goes_at_that_moment() {
    let cluster = damaged_on_all_three(10, World::stop);
    assert_fails_alone(&cluster);
    let (leader, client) = (cluster.leader(), cluster.client());
    assert_names_the_record(cluster.ok(client.accept_loss(TOPIC, None)));
    cluster.wipe(leader);
    cluster.start_all();
    cluster.eventually(|| cluster.run(cluster.fetch(2)).is_ok());
    cluster.await_in_sync(3);
    assert_skipped_with_a_report(&cluster);
}

/// The leader stores the record at offset 2 under one checksum with one at offset 3, which its successor replaces.
fn truncate_after_the_record(cluster: &CrashCluster) -> u32 {
    let leader = cluster.leader();
    let mut wire = cluster.wire(leader, 0);
    let mut send = |text: &str| {
        cluster.ok(wire.send(produce(cluster.group, batch(&[text], None))));
        cluster.run_for(millis(50));
    };
    send(&value(0));
    cluster.run_for(millis(300));
    cluster.host(leader).hang_disk(true);
    [1, 2].into_iter().for_each(|offset| send(&value(offset)));
    cluster.isolate(leader);
    send("never committed");
    cluster.host(leader).hang_disk(false);
    cluster.run_for(secs(3));
    cluster.sim().reset_connections(cluster.host(leader), cluster.host(leader % 3 + 1));
    cluster.sim().reset_connections(cluster.host(leader), cluster.host((leader + 1) % 3 + 1));
    cluster.sim().heal();
    cluster.await_in_sync(3);
    leader
}

#[test]
fn a_placeholder_over_truncated_offsets_hides_no_later_record_and_stops_no_later_replica() {
    let cluster = CrashCluster::new(11, &[1, 1, 1], 1, |_| ());
    let node = truncate_after_the_record(&cluster);
    // A purge is logged, but adds no record that would tell the node where the damaged ones end.
    cluster.stop(node % 3 + 1);
    cluster.ok(cluster.client().delete_records(TOPIC, Some(0), Position::Offset(1)));
    cluster.run_for(millis(300));
    [(node + 1) % 3 + 1, node].into_iter().for_each(|node| cluster.stop(node));
    cluster.nodes().for_each(|node| cluster.rot(node, &value(2)));
    assert_eq!(cluster.damage(node), [(2, 4)]);
    cluster.start_all_favouring(node);
    assert_eq!(cluster.leader(), node);
    assert_refused(cluster.run(cluster.fetch(2)), ErrorCode::Damaged, "from offset 2");
    cluster.ok(cluster.client().accept_loss(TOPIC, None));
    cluster.run_for(secs(3));
    cluster.produce(TOPIC, 0, &["later"]);

    cluster.wipe(node % 3 + 1);
    cluster.start_all();
    cluster.await_in_sync(3);
    assert!(cluster.nodes().all(|node| cluster.is_running(node)), "{:?}", cluster.take_errors(node % 3 + 1));
    let after = cluster.ok(cluster.fetch(2)).lost_until.unwrap();
    assert_eq!(cluster.ok(cluster.fetch(after.0)).batches.len(), 1);
}

/// A partition that ends in the gap, and a group that has committed its first record.
fn ending_in_a_gap(seed: u64) -> CrashCluster {
    let cluster = CrashCluster::one_node(seed);
    cluster.fill(2);
    let mut consumer = cluster.ok(cluster.client().consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
    cluster.ok(consumer.recv());
    cluster.ok(consumer.close());
    cluster.fill(1);
    cluster.kill(1);
    cluster.places(1, &value(2)).into_iter().for_each(|(path, position)| cluster.host(1).flip_bit(path, position));
    cluster.start_all();
    cluster
}

/// The offsets and values that a reader gets up to the end, and the offsets that it is told to skip.
fn read_to_the_end(cluster: &CrashCluster) -> (Vec<(u64, Bytes)>, Gaps) {
    let mut reader = cluster.ok(cluster.client().reader(TOPIC, ReaderOptions::default().until_end(true)));
    let (mut read, mut skipped) = (Vec::new(), Vec::new());
    loop {
        match cluster.ok(reader.next_event(100)) {
            Event::Records(records) => read.extend(records.iter().map(|it| (it.offset, it.value.clone().unwrap()))),
            Event::Reset { from, to, .. } => skipped.push((from, to)),
            Event::End => return (read, skipped),
            _ => {}
        }
    }
}

#[test]
fn a_reader_is_told_of_a_gap_at_the_end_and_of_one_between_batches() {
    let cluster = ending_in_a_gap(1);
    assert_skipped_with_a_report(&cluster);
    cluster.fill(1);
    assert_eq!(cluster.ok(cluster.fetch(0)).batches.len(), 2, "the batches stop at the gap");
    assert_skipped_with_a_report(&cluster);
}

#[test]
fn a_gap_is_no_lag_outlives_a_checkpoint_and_can_be_trimmed_into() {
    let cluster = ending_in_a_gap(2);
    cluster.produce(TOPIC, 0, &["after"]);
    cluster.stop(1);
    cluster.start_all();
    let partition = || cluster.ok(cluster.client().describe_group(GROUP)).partitions.remove(0);
    assert_eq!((partition().committed, partition().end_offset, partition().lag), (Some(1), 4, 2));
    cluster.ok(cluster.client().delete_records(TOPIC, Some(0), Position::Offset(2)));
    assert_eq!((partition().lag, cluster.ok(cluster.fetch(2)).lost_until), (1, Some(Offset(3))));
}
