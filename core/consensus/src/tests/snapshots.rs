use corelog_protocol::Index;

use super::script::at;
use super::world::{Packet, World, member, ms};
use crate::message::Body;

fn is_install(body: &Body) -> bool {
    matches!(body, Body::Install(_))
}

/// Host 2 is down. The others have applied up to index 5, and their logs start after index 3.
fn left_behind() -> World {
    let mut world = World::asleep(3);
    world.crash(2);
    world.write(&["a", "b", "c", "d"]);
    (0..2).for_each(|id| world.compact(id, Index(3)));
    world
}

#[test]
fn a_follower_behind_the_base_gets_the_snapshot_and_then_every_entry_after_the_base() {
    let mut world = left_behind();
    world.revive([2]);
    assert_eq!((world.replica(2).base(), world.stored(2)), (at(3, 1), vec!["c", "d"]));
    assert_eq!(world.hosts[2].memory.machine, world.hosts[0].memory.machine);
    assert_eq!(world.count_sent(is_install), 1);
}

#[test]
fn a_follower_whose_log_is_short_of_its_snapshot_neither_counts_nor_campaigns() {
    let mut world = left_behind();
    world.lose(|packet| packet.to == member(2) && !packet.message.entries().is_empty());
    world.start(2);
    world.run_for(ms(100));
    assert_eq!((world.hosts[2].disk.machine.applied, world.in_sync(0)), (Index(5), vec![0, 1]));

    world.crash(0);
    world.crash(2);
    world.start(2);
    assert_eq!((world.replica(2).commit(), world.replica(2).deadline()), (Index(3), None));
    world.heal();
    assert!(!world.sent.iter().any(|packet| packet.from == member(2) && packet.is_pre_vote()));
    assert_eq!((world.serving(), world.stored(2)), (Some(1), vec!["c", "d"]));
}

#[test]
fn a_lost_snapshot_is_sent_again() {
    let mut world = left_behind();
    world.lose(|packet| is_install(&packet.message.body));
    world.start(2);
    world.run_for(ms(100));
    world.heal();
    assert_eq!((world.count_sent(is_install), world.stored(2)), (2, vec!["c", "d"]));
}

#[test]
fn a_repeated_snapshot_drops_nothing() {
    let mut world = left_behind();
    world.revive([2]);
    let Packet { message, .. } = world.sent.iter().find(|packet| is_install(&packet.message.body)).unwrap().clone();
    world.tell(2, 0, 1, message.body);
    assert_eq!(world.replica(2).last(), Index(5));
}

#[test]
fn no_snapshot_goes_to_a_linked_member_that_never_answers() {
    let mut world = left_behind();
    world.lose(|packet| packet.involves(2));
    world.start(2);
    world.run_for(ms(60_000));
    assert_eq!(world.count_sent(is_install), 0);
}
