//! Elections among replicas that may have had entries which they no longer have.

use corelog_protocol::Offset;

use super::script::voters;
use super::world::{World, member, ms};
use crate::Entry;

/// All hosts are down. Those in `holders` have stored the entry "x" at index 2, and the others never got it.
fn after_a_blackout(size: usize, holders: &'static [usize]) -> World {
    let mut world = World::asleep(size);
    world.lose(move |packet| !holders.iter().any(|&id| packet.to == member(id)));
    world.propose(0, "x").unwrap();
    world.run_for(ms(100));
    (0..size).for_each(|id| world.crash(id));
    world.lose_nothing();
    world
}

fn offset_floors(world: &World, id: usize) -> Vec<Offset> {
    world.hosts[id].disk.entries.iter().filter_map(|entry| Entry::offset_floor(entry.kind, &entry.payload)).collect()
}

/// The invariants would report the loss that the story is about.
fn excuse_the_loss(world: &mut World) {
    world.invariants.committed.truncate(1);
}

#[test]
fn a_replica_that_may_have_had_an_entry_elects_nobody_who_lacks_it() {
    let mut world = after_a_blackout(3, &[0, 1]);
    world.hosts[1].disk.doubt_last(1);
    [1, 2].into_iter().for_each(|id| world.start(id));
    world.run_for(ms(20_000));
    assert_eq!(world.leader(), None);
    assert!([1, 2].iter().any(|&id| world.replica(id).awaited_voters() == [member(0)]));

    world.revive([0]);
    assert!((0..3).all(|id| world.stored(id) == ["x"] && offset_floors(&world, id).is_empty()));
}

#[test]
fn a_majority_that_never_had_an_entry_drops_it_without_a_gap() {
    let mut world = after_a_blackout(3, &[0]);
    world.hosts[0].disk.doubt_last(1);
    world.revive(0..3);
    assert!(world.serving().is_some() && (0..3).all(|id| offset_floors(&world, id).is_empty()));
}

#[test]
fn one_of_two_that_never_had_an_entry_does_not_show_that_it_was_never_committed() {
    let mut world = World::asleep(2);
    world.aim(voters(&[0]));
    world.propose(0, "x").unwrap();
    world.run_for(ms(100));
    assert_eq!(world.replica(0).commit(), world.replica(0).last());
    (0..2).for_each(|id| world.crash(id));
    world.target = None;
    excuse_the_loss(&mut world);
    // The entry that removed host 1, and the one that host 0 then committed alone.
    world.hosts[0].disk.doubt_last(2);
    world.revive(0..2);
    assert_eq!(offset_floors(&world, 0), [Offset(4)]);
}

#[test]
fn a_tail_that_is_torn_on_every_replica_leaves_a_gap_and_the_group_goes_on() {
    for size in [1, 3, 5] {
        let mut world = after_a_blackout(size, &[0, 1, 2, 3, 4]);
        excuse_the_loss(&mut world);
        for id in 0..size {
            world.hosts[id].disk.doubt_last(1);
            world.start(id);
        }
        world.settle();
        assert!(world.serving().is_some());
        assert!((0..size).all(|id| offset_floors(&world, id) == [Offset(3)]));
    }
}

#[test]
fn the_gap_outlives_the_loss_of_the_entry_that_recorded_it() {
    let mut world = after_a_blackout(1, &[0]);
    world.hosts[0].disk.doubt_last(1);
    world.hosts[0].disk.state.as_mut().unwrap().doubt.as_mut().unwrap().end_offset = Offset(500);
    for _ in 0..2 {
        excuse_the_loss(&mut world);
        world.revive([0]);
        assert_eq!(offset_floors(&world, 0), [Offset(500)]);
        world.crash(0);
        world.hosts[0].disk.doubt_last(1);
    }
}

#[test]
fn nobody_waits_for_a_voter_that_is_written_off() {
    let mut world = after_a_blackout(3, &[0, 1]);
    excuse_the_loss(&mut world);
    world.hosts[1].disk.doubt_last(1);
    [1, 2].into_iter().for_each(|id| world.start(id));
    for _ in 0..1000 {
        world.run_for(ms(5));
        for id in [1, 2] {
            for voter in world.replica(id).awaited_voters() {
                world.call(id, |replica, cx| replica.write_off(voter, cx));
            }
        }
    }
    assert!(world.serving().is_some());
    assert_eq!(offset_floors(&world, 2), [Offset(3)]);
}

#[test]
fn a_doubt_that_a_leader_has_settled_holds_up_no_later_election() {
    let mut world = World::asleep(3);
    world.write(&["x"]);
    world.crash(1);
    world.hosts[1].disk.doubt_last(1);
    world.revive([1]);
    world.crash(0);
    world.settle();
    assert!(world.serving().is_some() && world.stored(1) == ["x"]);
}
