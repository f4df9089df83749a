//! Targets are balanced and move the fewest partitions, whatever came before.

use std::collections::BTreeMap;

use corelog_protocol::messages::*;
use corelog_protocol::{ConsensusGroupId, MemberId};
use proptest::prelude::*;

use crate::world::*;

const TOPICS: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Debug)]
enum Event {
    Join,
    Leave(usize),
    Expire(usize),
    /// A member releases so many of its revoking partitions.
    Release(usize, usize),
    Resize(usize, u32),
    DeleteTopic(usize),
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        8 => Just(Event::Join),
        3 => (0..8usize).prop_map(Event::Leave),
        2 => (0..8usize).prop_map(Event::Expire),
        10 => (0..8usize, 1..12usize).prop_map(|(member, count)| Event::Release(member, count)),
        5 => (0..3usize, 1..16u32).prop_map(|(topic, total)| Event::Resize(topic, total)),
        1 => (1..3usize).prop_map(Event::DeleteTopic),
    ]
}

/// Tells whether the event computed new targets.
fn happen(world: &mut World, event: Event) -> bool {
    let sessions: Vec<_> = world.view().consumer_groups.sessions().collect();
    let pick = |index: usize| sessions[index % sessions.len()];
    match event {
        Event::Join if sessions.len() < 8 => world.join_reading(&[]).is_ok(),
        Event::Leave(member) if !sessions.is_empty() => world.leave(pick(member)).is_ok(),
        Event::Expire(member) if !sessions.is_empty() => world.call(ExpireMember { session: pick(member) }).is_ok(),
        Event::Release(member, count) if !sessions.is_empty() => {
            let partitions = world.revoking(pick(member)).into_iter().take(count).collect();
            world.call(ReleasePartitions { session: pick(member), partitions }).unwrap();
            false
        }
        Event::Resize(topic, total) => {
            world.grow(TOPICS[topic], total).or_else(|_| world.shrink(TOPICS[topic], total)).is_ok()
        }
        Event::DeleteTopic(topic) => world.delete_topic(TOPICS[topic]).is_ok(),
        _ => false,
    }
}

/// The most partitions that any balanced assignment leaves with their owners, found by trying every set of quotas.
fn most_that_can_stay(owned: &[usize], partitions: usize) -> usize {
    let (base, spare) = (partitions / owned.len(), partitions % owned.len());
    let staying = |larger: usize| (0..owned.len()).map(|at| owned[at].min(base + (larger >> at & 1))).sum();
    (0..1usize << owned.len()).filter(|larger| larger.count_ones() as usize == spare).map(staying).max().unwrap()
}

type Ownerships = BTreeMap<ConsensusGroupId, (MemberId, MemberId)>;

fn assert_optimal(members: &[MemberId], before: &Ownerships, after: &Ownerships) {
    let targets: Vec<_> = members.iter().map(|id| after.values().filter(|(_, target)| target == id).count()).collect();
    assert!(targets.iter().max().unwrap() - targets.iter().min().unwrap() <= 1, "{targets:?}");

    let held = || before.iter().filter(|(group, (owner, _))| after.contains_key(group) && members.contains(owner));
    let owned: Vec<_> = members.iter().map(|id| held().filter(|(_, (owner, _))| owner == id).count()).collect();
    let staying = held().filter(|(group, (owner, _))| after[group].1 == *owner).count();
    assert_eq!(staying, most_that_can_stay(&owned, after.len()));
    assert!(held().all(|(group, (owner, _))| after[group].0 == *owner), "only a release takes from a member");
}

proptest! {
    #[test]
    fn targets_are_balanced_and_move_the_fewest_partitions(
        sizes in [1..16u32, 1..16u32, 1..16u32],
        events in prop::collection::vec(event(), 1..40),
    ) {
        let mut world = World::with_shards(&[1]);
        for (topic, partitions) in TOPICS.into_iter().zip(sizes) {
            world.create_topic(topic, partitions).unwrap();
        }
        world.create_group("billing", &TOPICS).unwrap();
        for event in events {
            let before = world.ownerships();
            let rebalanced = happen(&mut world, event);
            let members: Vec<_> = world.view().consumer_groups.sessions().map(|session| session.member).collect();
            if rebalanced && !members.is_empty() {
                assert_optimal(&members, &before, &world.ownerships());
            }
        }
        world.settle();
        prop_assert!(world.ownerships().values().all(|(owner, target)| owner == target));
    }
}
