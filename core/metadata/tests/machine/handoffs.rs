//! Partitions that move between members.

use corelog_metadata::GrantState;
use corelog_protocol::ErrorCode::Fenced;
use corelog_protocol::messages::*;
use corelog_protocol::{Epoch, Revision};

use crate::world::*;

/// `a` owns 4 partitions, and is to hand 2 of them to `b`.
fn mid_handoff() -> (World, Joined, Joined) {
    let mut world = World::with_orders(4);
    let (a, b) = (world.join(), world.join());
    (world, a, b)
}

#[test]
fn a_partition_reaches_its_target_only_once_its_owner_has_released_it() {
    let (mut world, a, b) = mid_handoff();
    let moving = world.revoking(a);
    assert_eq!((moving.len(), world.counts(&[a, b])), (2, vec![4, 0]));
    assert_eq!(world.check(a, &moving[0]), Ok(GrantState { member: Some(a.member), revoking: true }));

    world.release_revoking(a);

    assert_eq!((world.changed(), world.counts(&[a, b])), (vec![a, b], vec![2, 2]));
    assert_refused(world.check(a, &moving[0]), Fenced, "under epoch 4, not 2");
    let granted = Release { epoch: Epoch(4), ..moving[0] };
    assert_eq!(world.check(b, &granted), Ok(GrantState { member: Some(b.member), revoking: false }));
    assert_refused(world.check(b, &Release { epoch: Epoch(5), ..granted }), Fenced, "not 5");
}

#[test]
fn sixteen_members_that_join_at_once_get_one_partition_each() {
    let mut world = World::with_orders(16);
    let members: [_; 16] = world.settled_members();
    assert_eq!(world.counts(&members), [1; 16]);
}

#[test]
fn a_member_that_joins_during_a_handoff_gets_its_share() {
    let mut world = World::with_orders(12);
    let members: [_; 3] = world.settled_members();
    assert_eq!(world.counts(&members), [4, 4, 4]);
}

#[test]
fn a_spare_member_waits_quietly_and_steps_in() {
    let mut world = World::with_orders(2);
    let [a, b] = world.settled_members();
    let spare = world.join();
    assert_eq!(world.changed(), [spare]);
    let synced = world.view().sync(spare, Revision(0)).unwrap();
    assert!(matches!(&synced.topics.unwrap()[..], [topic] if topic.grants.is_empty()));
    assert_eq!(world.view().sync(spare, synced.version).unwrap().topics, None);

    world.leave(a).unwrap();
    assert_eq!((world.changed(), world.counts(&[b, spare])), (vec![a, spare], vec![1, 1]));
}

#[test]
fn when_one_of_three_leaves_only_its_partitions_move() {
    let mut world = World::with_orders(12);
    let [a, b, c] = world.settled_members();
    let kept = [a, c].map(|member| (member, world.grants(member)));
    world.leave(b).unwrap();

    assert_eq!(world.counts(&[a, c]), [6, 6]);
    assert!(kept.iter().all(|(member, kept)| kept.iter().all(|grant| world.grants(*member).contains(grant))));
}

#[test]
fn a_kept_partition_keeps_its_epoch_through_a_rebalance() {
    let (mut world, a, _) = mid_handoff();
    let (topic, grant) = world.grants(a).remove(0);
    let kept = Release { topic, partition: grant.partition, epoch: grant.epoch };
    let [c, _] = world.settled_members();
    world.leave(c).unwrap();
    assert_eq!(world.check(a, &kept), Ok(GrantState { member: Some(a.member), revoking: false }));
}

#[test]
fn a_forced_transfer_takes_only_what_is_overdue() {
    let mut world = World::with_orders(12);
    let [a, b, c] = [(); 3].map(|()| world.join());
    let since = world.view().consumer_groups.revoking_since(a).unwrap();
    let newest = world.view().consumer_groups.member(a).unwrap().newest_revocation();
    assert_eq!((since, newest), (Revision(3), Some(Revision(4))));

    world.call(ForceTransfer { session: a, since }).unwrap();
    assert_eq!((world.counts(&[a]), world.view().consumer_groups.revoking_since(a)), (vec![6], newest));
    let logged = world.logged_bytes;
    world.call(ForceTransfer { session: a, since }).unwrap();
    assert_eq!(world.logged_bytes, logged);

    world.call(ForceTransfer { session: a, since: Revision(4) }).unwrap();
    assert_eq!((world.counts(&[a, b, c]), world.view().consumer_groups.revoking_since(a)), (vec![4, 4, 4], None));
}

#[test]
fn when_the_owner_leaves_during_a_revocation_the_target_gets_all() {
    let (mut world, a, b) = mid_handoff();
    world.leave(a).unwrap();
    assert_eq!((world.counts(&[b]), world.revoking(b)), (vec![4], vec![]));
}

#[test]
fn when_the_target_leaves_during_a_revocation_the_owner_reads_on() {
    let (mut world, a, b) = mid_handoff();
    let moving = world.revoking(a);
    world.leave(b).unwrap();
    assert_eq!(world.changed(), [a, b]);
    assert_eq!(world.check(a, &moving[0]), Ok(GrantState { member: Some(a.member), revoking: false }));
}

#[test]
fn a_release_that_crosses_the_cancellation_grants_the_partition_anew() {
    let (mut world, a, b) = mid_handoff();
    let moving = world.revoking(a);
    world.leave(b).unwrap();
    world.call(ReleasePartitions { session: a, partitions: moving.clone() }).unwrap();

    assert_eq!((world.changed(), world.counts(&[a])), (vec![a], vec![4]));
    assert_refused(world.check(a, &moving[0]), Fenced, "epoch");
}

#[test]
fn a_repeated_or_foreign_release_moves_nothing() {
    let (mut world, a, b) = mid_handoff();
    let partitions = world.revoking(a);
    world.apply(ReleasePartitions { session: b, partitions: partitions.clone() }).unwrap();
    assert_eq!(world.changed(), []);
    world.release_revoking(a);
    world.apply(ReleasePartitions { session: a, partitions }).unwrap();
    assert_eq!(world.changed(), []);
}

#[test]
fn partitions_added_during_a_revocation_are_granted_at_once_and_spare_the_moves() {
    let (mut world, a, b) = mid_handoff();
    world.grow("orders", 8).unwrap();
    assert_eq!((world.counts(&[a, b]), world.revoking(a)), (vec![4, 4], vec![]));
}

#[test]
fn a_revocation_outlives_the_metadata_leader() {
    let (mut world, a, b) = mid_handoff();
    world.restart();
    assert!(world.view().consumer_groups.sessions().eq([a, b]));
    assert_eq!(world.view().consumer_groups.revoking_since(a), Some(Revision(3)));
    world.settle();
    assert_eq!(world.counts(&[a, b]), [2, 2]);
}

#[test]
fn removing_partitions_takes_them_at_once_and_rebalances_the_rest() {
    let mut world = World::with_orders(8);
    let [a, b] = world.settled_members();
    world.shrink("orders", 4).unwrap();
    assert_eq!((world.counts(&[a, b]), world.revoking(a).len()), (vec![4, 0], 2));
}

#[test]
fn every_member_hears_of_a_deleted_topic() {
    let mut world = World::with_orders(1);
    let members: [_; 3] = world.settled_members();
    let known = world.view().revision();
    world.delete_topic("orders").unwrap();

    assert_eq!(world.changed(), members);
    assert_eq!(world.view().sync(members[2], known).unwrap().topics, Some(vec![]));
}

#[test]
fn each_topic_of_a_group_is_spread_over_its_members() {
    let mut world = World::with_orders(12);
    let orders = world.topic("orders").id;
    world.create_topic("refunds", 24).unwrap();
    let assert_spread = |world: &mut World, members: &[Joined]| {
        world.settle();
        for member in members {
            let of_orders = world.grants(*member).iter().filter(|(topic, _)| *topic == orders).count();
            assert_eq!((of_orders, world.grants(*member).len()), (12 / members.len(), 36 / members.len()));
        }
    };
    let mut members = Vec::new();
    for _ in 0..4 {
        members.push(world.join_reading(&["orders", "refunds"]).unwrap());
        assert_spread(&mut world, &members);
    }
    world.leave(members.remove(0)).unwrap();
    assert_spread(&mut world, &members);
}

#[test]
fn one_join_in_a_large_group_touches_only_what_moves() {
    let mut world = World::with_orders(10_000);
    let _: [_; 999] = world.settled_members();
    let (before, logged) = (world.ownerships(), world.logged_bytes);

    let newcomer = world.join();
    let touched = world.changed();
    touched.iter().for_each(|member| world.release_revoking(*member));

    assert_eq!((touched.len(), world.counts(&[newcomer])), (11, vec![10]));
    assert_eq!(world.ownerships().iter().filter(|(group, ownership)| before[group] != **ownership).count(), 10);
    assert!(world.logged_bytes - logged < 500);
}
