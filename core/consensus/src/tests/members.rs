use corelog_protocol::{Index, Revision};

use super::script::voters;
use super::world::{World, member, ms};
use crate::{Entry, Membership};

fn changes(world: &World, id: usize) -> Vec<(usize, usize)> {
    let entries = world.hosts[id].memory.entries.iter().filter(|entry| entry.kind == Entry::MEMBERSHIP);
    let memberships = entries.map(|entry| Membership::decode(&entry.payload).unwrap().0);
    memberships.map(|membership| (membership.voters.len(), membership.learners.len())).collect()
}

#[test]
fn a_wiped_member_is_replaced_by_removing_adding_and_promoting() {
    let mut world = World::asleep(3);
    world.write(&["a"]);
    world.delete(2);
    let fresh = world.add_host(2);
    let target = Membership { voters: vec![member(0), member(1), fresh], learners: Vec::new() };
    world.start(3);
    world.aim(target.clone());
    world.settle();

    assert_eq!(changes(&world, 3), [(2, 0), (2, 1), (3, 0)]);
    assert_eq!((world.replica(3).committed_membership(), world.stored(3)), (&target, vec!["a"]));
}

#[test]
fn a_wiped_member_cannot_help_to_lose_a_committed_entry() {
    let mut world = World::asleep(3);
    world.crash(1);
    world.write(&["precious"]);
    world.crash(0);
    world.delete(2);
    world.add_host(2);
    world.start(3);
    world.start(1);
    world.run_for(ms(30_000));
    assert_eq!(world.leader(), None);

    world.start(0);
    world.run_for(ms(1000));
    assert_eq!((world.serving(), world.stored(1)), (Some(0), vec!["precious"]));
}

#[test]
fn a_newcomer_stays_a_learner_and_nobody_is_removed_until_it_has_caught_up() {
    let mut world = World::asleep(3);
    world.add_host(3);
    world.aim(voters(&[0, 1, 3]));
    world.run_for(ms(20_000));
    assert_eq!(changes(&world, 0), [(3, 1)]);

    world.start(3);
    world.run_for(ms(30));
    assert_eq!(world.replica(0).committed_membership(), &voters(&[0, 1, 3]));
}

#[test]
fn a_learner_follows_but_neither_counts_nor_campaigns() {
    let mut world = World::asleep(2);
    let learner = world.add_host(2);
    world.start(2);
    world.aim(Membership { learners: vec![learner], ..voters(&[0, 1]) });
    world.settle();
    world.crash(1);
    let index = world.propose(0, "a").unwrap();
    world.settle();

    assert_eq!((world.stored(2), world.leader()), (vec!["a"], None));
    assert!(world.replica(0).commit() < index);
}

#[test]
fn a_learner_that_missed_its_promotion_still_votes() {
    let mut world = World::asleep(2);
    world.add_host(2);
    world.start(2);
    world.lose(|packet| {
        let promotes =
            |entry: &Entry| Membership::decode(&entry.payload).is_some_and(|(next, _)| next.voters.len() == 3);
        packet.to == member(2) && packet.message.entries().iter().any(promotes)
    });
    world.aim(voters(&[0, 1, 2]));
    world.run_for(ms(100));
    world.crash(0);
    world.run_for(ms(100));
    assert!(!world.replica(2).membership().is_voter(member(2).replica));
    assert_eq!(world.leader(), Some(1));
}

#[test]
fn a_change_waits_for_the_one_before_it_to_commit() {
    let mut world = World::asleep(5);
    (1..5).for_each(|id| world.hosts[id].disk_stalled = true);
    world.aim(voters(&[0, 1, 2]));
    world.run_for(ms(100));
    assert_eq!(changes(&world, 0), [(4, 0)]);
    assert_eq!(world.replica(0).committed_membership().voters.len(), 5);
}

#[test]
fn a_new_leader_changes_nothing_before_it_commits_in_its_own_term() {
    let mut world = World::asleep(3);
    world.lose(|packet| !packet.message.entries().is_empty());
    world.elect(1);
    world.add_host(3);
    world.aim(voters(&[0, 1, 2, 3]));
    world.run_for(ms(1000));
    assert_eq!(changes(&world, 1), []);
}

#[test]
fn a_leader_hands_over_before_it_is_removed() {
    let mut world = World::asleep(3);
    world.aim(voters(&[2, 1]));
    world.run_for(ms(50));
    assert_eq!((world.serving(), world.replica(2).committed_membership()), (Some(2), &voters(&[1, 2])));
}

#[test]
fn a_voter_is_not_removed_if_the_rest_could_not_commit() {
    let mut world = World::asleep(3);
    world.crash(1);
    world.settle();
    world.aim(voters(&[0, 1]));
    world.settle();
    assert_eq!(changes(&world, 0), []);
}

#[test]
fn a_truncated_change_is_undone_even_after_a_restart() {
    let mut world = World::asleep(3);
    world.add_host(3);
    world.lose(|packet| packet.involves(0));
    world.aim(voters(&[0, 1, 2, 3]));
    world.run_for(ms(10));
    world.target = None;
    world.crash(0);
    world.settle();

    world.start(0);
    assert!(world.replica(0).membership().contains(member(3).replica));
    world.heal();
    assert_eq!(world.hosts[0].disk.state.as_ref().unwrap().membership(), &voters(&[0, 1, 2]));
}

#[test]
fn a_snapshot_brings_the_membership_whose_entry_was_compacted() {
    let mut world = World::asleep(2);
    let learner = world.add_host(2);
    let target = Membership { learners: vec![learner], ..voters(&[0, 1]) };
    world.aim(target.clone());
    world.run_for(ms(20));
    world.compact(0, Index(2));
    world.revive([2]);
    assert_eq!((world.replica(2).membership(), changes(&world, 2)), (&target, vec![]));
}

#[test]
fn a_later_leader_does_not_steer_towards_an_older_target() {
    let mut world = World::asleep(3);
    world.add_host(3);
    let (old, new) = (voters(&[0, 1, 3]), voters(&[0, 1, 2]));
    world.call(0, |replica, cx| replica.reconfigure_as_of(Revision(8), &new.voters, &[], cx));
    world.settle();
    assert_eq!((world.replica(1).committed_revision(), changes(&world, 1)), (Revision(8), vec![(3, 0)]));

    world.elect(1);
    world.call(1, |replica, cx| replica.reconfigure_as_of(Revision(7), &old.voters, &[], cx));
    assert_eq!(world.replica(1).membership(), &new);
    world.call(1, |replica, cx| replica.reconfigure_as_of(Revision(9), &old.voters, &[], cx));
    assert_eq!(world.replica(1).membership().learners, [member(3)]);
}

#[test]
fn a_voter_that_declines_to_take_over_is_passed_over_for_a_while() {
    let mut world = World::asleep(3);
    world.call(1, |replica, cx| replica.abstain(ms(60_000), cx));
    world.call(0, |replica, cx| replica.transfer(member(1).replica, cx));
    world.run_for(ms(20));
    assert_eq!((world.serving(), world.replica(0).successors().collect()), (Some(0), vec![member(2)]));

    world.settle();
    assert_eq!(world.replica(0).successors().count(), 2);
}

#[test]
fn a_handover_ends_with_the_link_to_its_successor() {
    let mut world = World::asleep(3);
    world.lose(|packet| packet.involves(1));
    world.call(0, |replica, cx| replica.transfer(member(1).replica, cx));
    assert_eq!(world.serving(), None);
    world.crash(1);
    world.run_for(ms(100));
    assert_eq!(world.serving(), Some(0));
}

#[test]
fn restating_the_membership_logs_it_unchanged_and_only_one_at_a_time() {
    let mut world = World::asleep(3);
    let members = world.replica(0).membership().clone();
    (0..2).for_each(|_| world.call(0, |replica, cx| replica.restate_membership(cx)));
    world.settle();

    assert_eq!((changes(&world, 2), world.replica(2).committed_membership()), (vec![(3, 0)], &members));
}
