//! Damage of which no replica has a good copy. It is always the record at offset 2.

use bytes::Bytes;
use corelog_client::{ConsumerOptions, Event, LostRecords, Position, ReaderOptions};
use corelog_protocol::{ErrorCode, Offset};
use corelog_runtime::SECTOR;
use corelog_tests::{World, batch};

use super::rig::*;

type Gaps = Vec<(u64, u64)>;

#[track_caller]
fn assert_names_the_record(lost: Vec<LostRecords>) {
    assert_eq!(Vec::from_iter(lost.into_iter().map(|lost| (lost.partition, lost.offsets))), [(0, 2..3)]);
}

/// That record alone cannot be read, producing goes on, and a dry run changes nothing.
#[track_caller]
fn assert_fails_alone(rig: &Rig) {
    for _before_and_after_the_dry_run in 0..2 {
        assert_refused(rig.run(rig.fetch(2)), ErrorCode::Damaged, "from offset 2 to before 3");
        assert_names_the_record(rig.ok(rig.client().lost_records(TOPIC)));
    }
    rig.fill(1);
    assert_eq!(rig.ok(rig.fetch(0)).batches.len(), 2);
    assert!(!rig.ok(rig.fetch(3)).batches.is_empty());
    let mut reader = rig.ok(rig.client().reader(TOPIC, ReaderOptions::default()));
    assert_eq!([(); 2].map(|()| rig.ok(reader.recv()).unwrap().offset), [0, 1]);
    assert_fails(rig.run(reader.recv()), ErrorCode::Damaged, "from offset 2 to before 3");
}

#[track_caller]
fn assert_skipped_with_a_report(rig: &Rig) {
    let others = (0..rig.written()).filter(|offset| *offset != 2).map(|offset| (offset, value(offset).into()));
    assert_eq!(read_to_the_end(rig), (others.collect(), vec![(2, 3)]));
}

#[track_caller]
fn give_up(rig: &Rig) {
    assert_names_the_record(rig.ok(rig.client().accept_loss(TOPIC, None)));
    rig.fill(1);
    assert_skipped_with_a_report(rig);
    assert!(rig.ok(rig.client().lost_records(TOPIC)).is_empty());
}

fn sole_replica(seed: u64, end: End) {
    let rig = Rig::one_node(seed);
    rig.fill(5);
    rig.rot(1, &value(2));
    end(&rig, 1);
    rig.start_all();
    assert_fails_alone(&rig);
    rig.stop(1);
    assert_eq!((rig.log(1).offsets, rig.damage(1)), (0..rig.written(), vec![(2, 3)]), "nothing is deleted");
    rig.start_all();
    assert_fails_alone(&rig);
    give_up(&rig);
    rig.cut_power(1);
    rig.start_all();
    assert_skipped_with_a_report(&rig);
}

#[test]
fn a_sole_replica_damaged_before_its_checkpoint_serves_the_rest_and_deletes_nothing() {
    sole_replica(1, World::stop);
    assert_eq!(count("corruption found in recovery"), 0);
}

#[test]
fn a_sole_replica_damaged_after_its_checkpoint_serves_the_rest_and_deletes_nothing() {
    sole_replica(2, World::cut_power);
    assert_reached("corruption found in recovery");
}

/// Three nodes that each have the record in an extent of its own.
fn three_copies(seed: u64) -> Rig {
    let rig = Rig::three_nodes(seed);
    for _ in 0..5 {
        rig.fill(1);
        rig.run_for(millis(50));
    }
    rig
}

fn rot_everywhere(rig: &Rig) {
    for node in rig.nodes() {
        rig.rot(node, &value(2));
        assert_eq!(rig.damage(node), [(2, 3)]);
    }
}

fn damaged_on_all_three(seed: u64, end: End) -> Rig {
    let rig = three_copies(seed);
    rig.end_all_favouring(1, end);
    rot_everywhere(&rig);
    rig.start_all_favouring(1);
    rig
}

/// Each node leads in turn, and serves what is left.
fn assert_all_agree(rig: &Rig) {
    rig.run_for(secs(3));
    for node in rig.nodes() {
        rig.end_all_favouring(node, World::stop);
        assert_eq!((rig.damage(node), rig.log(node).lost_entries), (vec![], 1));
        rig.start_all_favouring(node);
        assert_eq!(rig.leader(), node);
        assert_skipped_with_a_report(rig);
    }
}

#[test]
fn a_record_damaged_on_all_three_replicas_fails_alone_until_it_is_given_up() {
    let rig = damaged_on_all_three(3, World::stop);
    assert_fails_alone(&rig);
    give_up(&rig);
    assert_all_agree(&rig);
}

#[test]
fn a_record_damaged_on_all_three_replicas_before_any_has_applied_it_fails_alone() {
    let rig = damaged_on_all_three(4, World::cut_power);
    assert_reached("corruption found in recovery");
    assert_fails_alone(&rig);
    rig.eventually(|| count("a peer's state replaces damaged entries") == 2);
    assert_eq!(count("a leader passes over damage"), 1);
    give_up(&rig);
    assert_all_agree(&rig);
}

#[test]
fn a_wiped_node_is_refilled_across_a_gap_that_was_given_up() {
    let rig = damaged_on_all_three(5, World::stop);
    assert_fails_alone(&rig);
    give_up(&rig);
    rig.run_for(secs(3));
    rig.wipe(2);
    rig.start_all();
    assert_reached("replica refilled");
    rig.await_in_sync(3);
    assert_all_agree(&rig);
}

#[test]
fn only_the_records_that_every_replica_lacks_are_lost() {
    for first in [2, 0] {
        let rig = Rig::three_nodes(6);
        let [_, laggard, _] = rig.roles();
        rig.fill(first);
        rig.run_for(millis(50));
        // It gets the records that it has missed in one message, and so stores them under one checksum.
        rig.kill(laggard);
        rig.fill(6 - first);
        rig.start_all();
        rig.await_in_sync(3);
        rig.end_all_favouring(laggard, World::stop);
        rig.nodes().for_each(|node| rig.rot(node, &value(2)));
        assert_eq!(rig.damage(laggard), [(first, 6)]);
        rig.start_all_favouring(laggard);
        assert_eq!(rig.leader(), laggard);
        rig.ok(rig.fetch(5));
        rig.run_for(secs(1));
        assert_refused(rig.run(rig.fetch(2)), ErrorCode::Damaged, "from offset 2 to before 3");
        give_up(&rig);
    }
}

#[test]
fn a_leader_that_cannot_apply_lost_entries_takes_the_state_of_a_peer_that_has() {
    let rig = three_copies(7);
    let mut consumer = rig.ok(rig.client().consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
    rig.ok(consumer.recv());
    rig.ok(consumer.close());
    rig.end_all_favouring(1, |world, node| if node == 1 { world.cut_power(node) } else { world.stop(node) });
    rot_everywhere(&rig);
    rig.start_all_favouring(1);
    assert_fails_alone(&rig);
    assert_eq!(rig.leader(), 1);
    assert_reached("a peer's state replaces damaged entries");
    assert_eq!(rig.ok(rig.client().describe_group(GROUP)).partitions[0].committed, Some(1));
}

#[test]
fn a_sole_replica_passes_over_nothing_for_a_read_error_that_passes() {
    let rig = Rig::one_node(8);
    rig.fill(5);
    rig.run_for(millis(200));
    rig.cut_power(1);
    let (path, position) = rig.places(1, &value(2)).remove(0);
    let start = position - position % SECTOR as u64;
    let sector = rig.host(1).read_file_at(&path, start, SECTOR).unwrap();
    rig.host(1).fail_reads(&path, position);
    rig.start(1);
    rig.run_for(millis(1500));
    assert_reached("read met damage");
    rig.host(1).overwrite_file(&path, start, &sector).unwrap();
    rig.fill(1);
    rig.assert_serves_from(0);
    assert_eq!(count("a leader passes over damage"), 0);
}

#[test]
fn a_loss_that_was_accepted_stays_accepted_through_a_power_cut_at_that_moment() {
    let rig = Rig::one_node(9);
    rig.fill(5);
    rig.rot(1, &value(2));
    rig.stop(1);
    rig.start_all();
    assert_fails_alone(&rig);
    let client = rig.client();
    rig.host(1).hang_disk(true);
    let accepting = rig.spawn(async move { client.accept_loss(TOPIC, None).await });
    rig.run_for(secs(1));
    assert!(!accepting.is_done(), "it is answered before it is on the disk");
    rig.host(1).hang_disk(false);
    assert_names_the_record(rig.join(accepting).unwrap());
    rig.cut_power(1);
    rig.start_all();
    assert_skipped_with_a_report(&rig);
}

#[test]
fn a_loss_that_was_accepted_stays_accepted_when_the_leaders_disk_goes_at_that_moment() {
    let rig = damaged_on_all_three(10, World::stop);
    assert_fails_alone(&rig);
    let (leader, client) = (rig.leader(), rig.client());
    assert_names_the_record(rig.ok(client.accept_loss(TOPIC, None)));
    rig.wipe(leader);
    rig.start_all();
    rig.eventually(|| rig.run(rig.fetch(2)).is_ok());
    rig.await_in_sync(3);
    assert_skipped_with_a_report(&rig);
}

/// The leader stores the record at offset 2 under one checksum with one at offset 3, which its successor replaces.
fn truncate_after_the_record(rig: &Rig) -> u32 {
    let leader = rig.leader();
    let mut wire = rig.wire(leader, 0);
    let mut send = |text: &str| {
        rig.ok(wire.send(produce(rig.group, batch(&[text], None))));
        rig.run_for(millis(50));
    };
    send(&value(0));
    rig.run_for(millis(300));
    rig.host(leader).hang_disk(true);
    [1, 2].into_iter().for_each(|offset| send(&value(offset)));
    rig.isolate(leader);
    send("never committed");
    rig.host(leader).hang_disk(false);
    rig.run_for(secs(3));
    rig.sim().reset_connections(rig.host(leader), rig.host(leader % 3 + 1));
    rig.sim().reset_connections(rig.host(leader), rig.host((leader + 1) % 3 + 1));
    rig.sim().heal();
    rig.await_in_sync(3);
    leader
}

#[test]
fn a_placeholder_over_truncated_offsets_hides_no_later_record_and_stops_no_later_replica() {
    let rig = Rig::new(11, &[1, 1, 1], 1, |_| ());
    let node = truncate_after_the_record(&rig);
    // A purge is logged, but adds no record that would tell the node where the damaged ones end.
    rig.stop(node % 3 + 1);
    rig.ok(rig.client().delete_records(TOPIC, Some(0), Position::Offset(1)));
    rig.run_for(millis(300));
    [(node + 1) % 3 + 1, node].into_iter().for_each(|node| rig.stop(node));
    rig.nodes().for_each(|node| rig.rot(node, &value(2)));
    assert_eq!(rig.damage(node), [(2, 4)]);
    rig.start_all_favouring(node);
    assert_eq!(rig.leader(), node);
    assert_refused(rig.run(rig.fetch(2)), ErrorCode::Damaged, "from offset 2");
    rig.ok(rig.client().accept_loss(TOPIC, None));
    rig.run_for(secs(3));
    rig.produce(TOPIC, 0, &["later"]);

    rig.wipe(node % 3 + 1);
    rig.start_all();
    rig.await_in_sync(3);
    assert!(rig.nodes().all(|node| rig.is_running(node)), "{:?}", rig.take_errors(node % 3 + 1));
    let after = rig.ok(rig.fetch(2)).lost_until.unwrap();
    assert_eq!(rig.ok(rig.fetch(after.0)).batches.len(), 1);
}

/// A partition that ends in the gap, and a group that has committed its first record.
fn ending_in_a_gap(seed: u64) -> Rig {
    let rig = Rig::one_node(seed);
    rig.fill(2);
    let mut consumer = rig.ok(rig.client().consumer(GROUP, &[TOPIC], ConsumerOptions::default()));
    rig.ok(consumer.recv());
    rig.ok(consumer.close());
    rig.fill(1);
    rig.kill(1);
    rig.places(1, &value(2)).into_iter().for_each(|(path, position)| rig.host(1).flip_bit(path, position));
    rig.start_all();
    rig
}

/// The offsets and values that a reader gets up to the end, and the offsets that it is told to skip.
fn read_to_the_end(rig: &Rig) -> (Vec<(u64, Bytes)>, Gaps) {
    let mut reader = rig.ok(rig.client().reader(TOPIC, ReaderOptions::default().until_end(true)));
    let (mut read, mut skipped) = (Vec::new(), Vec::new());
    loop {
        match rig.ok(reader.next_event(100)) {
            Event::Records(records) => read.extend(records.iter().map(|it| (it.offset, it.value.clone().unwrap()))),
            Event::Reset { from, to, .. } => skipped.push((from, to)),
            Event::End => return (read, skipped),
            _ => {}
        }
    }
}

#[test]
fn a_reader_is_told_of_a_gap_at_the_end_and_of_one_between_batches() {
    let rig = ending_in_a_gap(1);
    assert_skipped_with_a_report(&rig);
    rig.fill(1);
    assert_eq!(rig.ok(rig.fetch(0)).batches.len(), 2, "the batches stop at the gap");
    assert_skipped_with_a_report(&rig);
}

#[test]
fn a_gap_is_no_lag_outlives_a_checkpoint_and_can_be_trimmed_into() {
    let rig = ending_in_a_gap(2);
    rig.produce(TOPIC, 0, &["after"]);
    rig.stop(1);
    rig.start_all();
    let partition = || rig.ok(rig.client().describe_group(GROUP)).partitions.remove(0);
    assert_eq!((partition().committed, partition().end_offset, partition().lag), (Some(1), 4, 2));
    rig.ok(rig.client().delete_records(TOPIC, Some(0), Position::Offset(2)));
    assert_eq!((partition().lag, rig.ok(rig.fetch(2)).lost_until), (1, Some(Offset(3))));
}
