use corelog_protocol::{Index, Term};

use super::script::at;
use super::world::{World, member, ms};
use crate::message::Body;
use crate::{Refusal, Replica};

#[test]
fn the_first_leader_leads_without_an_election_once_its_state_is_durable() {
    let mut world = World::unborn(3, Some(2), 1);
    world.hosts[2].disk_stalled = true;
    (0..3).for_each(|id| world.start(id));
    world.run_for(ms(1000));
    assert_eq!(world.leader(), None);

    world.hosts[2].disk_stalled = false;
    world.settle();
    assert_eq!((world.serving(), world.replica(2).term()), (Some(2), Term(1)));
    assert_eq!(world.count_sent(|body| matches!(body, Body::PreVote { .. } | Body::Vote { .. })), 0);
}

#[test]
fn a_founder_created_late_is_served_at_once() {
    let mut world = World::unborn(3, Some(0), 1);
    world.start(0);
    world.run_for(ms(20_000));
    assert_eq!(world.propose(0, "early"), Err(Refusal::NotReady));

    world.start(1);
    world.run_for(ms(10));
    assert_eq!(world.serving(), Some(0));
}

#[test]
fn founders_wait_a_few_seconds_for_a_linked_first_leader() {
    let mut world = World::unborn(3, Some(0), 1);
    (1..3).for_each(|id| world.start(id));
    world.run_until(|world| world.serving().is_some());
    assert!((ms(3000)..ms(3200)).contains(&world.now));

    world.revive([0]);
    assert_eq!(world.replica(0).leader(), Some(member(1)));
}

#[test]
fn founders_do_not_wait_for_a_first_leader_whose_link_is_down() {
    let mut world = World::unborn(3, Some(0), 1);
    world.crash(0);
    (1..3).for_each(|id| world.start(id));
    world.run_for(ms(50));
    assert_eq!(world.serving(), Some(1));
}

#[test]
fn a_restored_sole_voter_needs_a_new_term_but_no_timer() {
    let mut world = World::asleep(1);
    world.crash(0);
    world.start(0);
    world.run_for(ms(4));
    assert_eq!((world.serving(), world.replica(0).term()), (Some(0), Term(2)));
    assert_eq!(world.replica(0).serving_from(), Some(Index(2)));
}

#[test]
fn the_first_ranked_survivor_takes_over_in_one_term() {
    let mut world = World::asleep(5);
    world.crash(0);
    world.run_for(ms(40));
    assert_eq!((world.serving(), world.replica(1).term()), (Some(1), Term(2)));
}

#[test]
fn failover_is_quick_whichever_survivor_notices_first_or_has_the_longer_log() {
    for seed in 0..300 {
        let mut world = World::asleep(3);
        world.rng.seed(seed);
        world.lose(move |packet| packet.involves(1 + seed as usize % 3));
        world.propose(0, "last words").unwrap();
        world.run_for(ms(10));
        world.lose_nothing();
        (world.conditions.notice, world.conditions.disk) = (0..=100, 1..=20);

        world.crash(0);
        world.run_for(ms(350));
        let leader = world.serving().unwrap_or_else(|| panic!("seed {seed} has no leader"));
        assert_eq!(world.stored(leader), ["last words"]);
    }
}

#[test]
fn disks_slower_than_every_timeout_still_elect_a_leader() {
    for seed in 0..50 {
        let mut world = World::asleep(3 + seed as usize % 2 * 2);
        world.rng.seed(seed);
        world.conditions.disk = 5000..=9000;
        world.crash(0);
        world.settle();
        let leader = world.serving().unwrap();
        assert!(world.replica(leader).term() <= Term(3), "seed {seed}");
    }
}

#[test]
fn a_vote_is_sent_only_when_durable_and_survives_a_crash() {
    let grants = |world: &World| world.count_sent(|body| matches!(body, Body::VoteGranted(_)));
    let mut world = World::asleep(3);
    world.lose(|_| true);
    world.hosts[1].disk_stalled = true;
    world.tell(1, 2, 2, Body::Vote { last: at(1, 1) });
    world.tell(1, 2, 2, Body::Vote { last: at(1, 1) });
    world.run_for(ms(1000));
    assert_eq!(grants(&world), 0);

    world.hosts[1].disk_stalled = false;
    world.run_for(ms(1));
    assert_eq!(grants(&world), 1);

    world.crash(1);
    world.start(1);
    world.tell(1, 0, 2, Body::Vote { last: at(1, 1) });
    world.run_for(ms(10));
    assert_eq!(grants(&world), 1);
}

#[test]
fn a_candidate_with_a_shorter_log_gets_no_votes() {
    let mut world = World::asleep(3);
    world.lose(|packet| packet.involves(2));
    world.propose(0, "a").unwrap();
    world.run_for(ms(10));
    world.lose_nothing();

    world.call(2, Replica::start_election);
    world.settle();
    assert!(!world.invariants.leaders.contains_key(&Term(2)));
    assert_eq!(world.stored(2), ["a"]);
}

#[test]
fn a_follower_cut_off_from_the_leader_alone_does_not_unseat_it() {
    let mut world = World::asleep(3);
    world.set_link(0, 2, false);
    world.run_for(ms(30_000));
    assert!((1..20).contains(&world.count_sent(|body| matches!(body, Body::PreVote { .. }))));

    world.mend_links();
    world.settle();
    assert_eq!((world.serving(), world.replica(2).term()), (Some(0), Term(1)));
}

#[test]
fn a_refused_pre_vote_carries_the_higher_term_back() {
    let mut world = World::asleep(3);
    world.lose(|packet| packet.from == member(1) && packet.message.body != Body::Outdated);
    world.tell(1, 0, 9, Body::Outdated);
    world.crash(0);
    world.run_for(ms(70));
    assert_eq!(world.replica(2).term(), Term(9));
}

#[test]
fn a_transfer_waits_for_the_successor_to_catch_up_and_refuses_proposals_meanwhile() {
    let mut world = World::asleep(3);
    world.hosts[2].disk_stalled = true;
    world.propose(0, "a").unwrap();
    world.call(0, |replica, cx| replica.transfer(member(2).replica, cx));
    world.run_for(ms(100));
    assert_eq!(world.propose(0, "b"), Err(Refusal::Transferring));

    world.hosts[2].disk_stalled = false;
    world.run_for(ms(20));
    assert_eq!((world.serving(), world.replica(2).term()), (Some(2), Term(2)));
    assert_eq!(world.propose(0, "b"), Err(Refusal::NotLeader { leader: Some(member(2)) }));
    assert_eq!(world.stored(2), ["a"]);
}

#[test]
fn a_transfer_that_gets_no_answer_is_given_up() {
    let mut world = World::asleep(3);
    world.lose(|packet| packet.involves(2));
    world.call(0, |replica, cx| replica.transfer(member(2).replica, cx));
    assert_eq!(world.serving(), None);

    world.run_for(world.timing.transfer_timeout);
    assert_eq!((world.serving(), world.in_sync(0)), (Some(0), vec![0, 1]));
}
