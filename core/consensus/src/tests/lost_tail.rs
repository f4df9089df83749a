//! Rot in a disk's last write is cut like a torn write, so a follower can return with less than it acknowledged.

use corelog_protocol::Term;

use super::script::at;
use super::world::{World, ms};
use crate::message::Body;

/// Host 2 is down, and has lost two of the three entries that it acknowledged.
fn after_rot() -> World {
    let mut world = World::asleep(3);
    world.write(&["a", "b", "c"]);
    world.crash(2);
    world.hosts[2].disk.entries.truncate(2);
    world
}

#[test]
fn a_follower_that_lost_acknowledged_entries_is_caught_up_by_the_same_leader() {
    let mut world = after_rot();
    let commit = world.replica(0).commit();
    world.crash(1);
    world.start(2);
    world.run_until(|world| {
        assert_eq!(world.replica(0).commit(), commit);
        world.stored(2) == ["a", "b", "c"]
    });
    world.settle();
    assert_eq!((world.serving(), world.replica(0).term(), world.in_sync(0)), (Some(0), Term(1), vec![0, 2]));
}

#[test]
fn a_follower_is_not_in_sync_until_it_has_stored_again_what_it_lost() {
    let mut world = after_rot();
    world.hosts[2].disk_stalled = true;
    world.start(2);
    world.run_for(ms(1000));
    assert_eq!(world.in_sync(0), [0, 1]);
}

#[test]
fn a_follower_that_lost_entries_which_the_leader_has_dropped_gets_a_snapshot() {
    let mut world = after_rot();
    let commit = world.replica(0).commit();
    world.compact(0, commit);
    world.revive([2]);
    assert_eq!((world.replica(2).base().index, world.in_sync(0)), (commit, vec![0, 1, 2]));
}

#[test]
fn a_late_rejection_costs_a_probe_and_no_entries() {
    let mut world = World::asleep(3);
    let index = world.propose(0, "a").unwrap();
    world.settle();
    world.sent.clear();
    world.tell(0, 2, 1, Body::Reject { previous: index, hint: at(1, 1) });
    world.settle();
    assert!(world.sent.iter().all(|packet| packet.message.entries().is_empty()));
    assert_eq!((world.replica(0).commit(), world.in_sync(0)), (index, vec![0, 1, 2]));
}
