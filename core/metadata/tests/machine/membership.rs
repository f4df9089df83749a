//! Joining, leaving, instance names, resets and deletion.

use corelog_metadata::GrantState;
use corelog_protocol::ErrorCode::*;
use corelog_protocol::messages::*;
use corelog_protocol::{ConsumerGroupId, Epoch, MemberId, Revision};

use crate::world::*;

fn as_instance(world: &mut World, instance: &str) -> JoinConsumerGroup {
    JoinConsumerGroup { instance: Some(instance.to_owned()), ..world.join_request(&["orders"]) }
}

#[test]
fn joining_twice_changes_nothing() {
    let mut world = World::with_orders(4);
    let request = world.join_request(&["orders"]);
    let entry = world.plan(request.clone());
    let session = world.call(request.clone()).unwrap();
    let (group, logged) = (world.billing(), world.logged_bytes);

    assert_eq!((world.call(request), world.logged_bytes), (Ok(session), logged));
    world.apply(entry).unwrap();
    assert_eq!((world.billing(), world.changed()), (group, vec![]));
    let member = world.view().consumer_groups.member(session).unwrap();
    assert_eq!((member.user, member.session_timeout.as_secs(), member.revocation_timeout.as_secs()), (USER, 10, 30));
}

#[test]
fn a_delayed_join_does_not_bring_back_a_member_that_left() {
    let mut world = World::with_orders(4);
    let request = world.join_request(&["orders"]);
    let session = world.call(request.clone()).unwrap();
    world.leave(session).unwrap();

    assert_eq!(world.call(request), Ok(session));
    assert_eq!(world.view().consumer_groups.sessions().count(), 0);
}

#[test]
fn an_error_says_what_is_missing() {
    let mut world = World::with_orders(1);
    assert_refused(world.join_reading(&["shop/orders"]), StreamNotFound, "stream `shop`");
    assert_refused(world.join_reading(&["refunds"]), TopicNotFound, "topic `refunds`");
    assert_refused(world.join_reading(&[]), ConsumerGroupNotFound, "group `billing`");
    assert_refused(world.delete_group("shop/billing"), StreamNotFound, "stream `shop`");
    let session = world.join();
    assert_refused(world.leave(Joined { member: MemberId(99), ..session }), NotAMember, "no member 99");
    assert_refused(world.leave(Joined { group: ConsumerGroupId(99), ..session }), ConsumerGroupNotFound, "id 99");
}

#[test]
fn a_join_past_a_limit_is_refused() {
    let mut world = World::with_orders(1);
    let hasty = JoinConsumerGroup { session_timeout_ms: 999, ..world.join_request(&["orders"]) };
    assert_refused(world.call(hasty), LimitExceeded, "1 s at least");
    assert_refused(world.join_as("", &["orders"]), InvalidName, "1 to 249");
    assert_refused(world.join_reading(&vec!["orders"; 100_001]), LimitExceeded, "100000 topics at most");
    assert_refused(world.create_group("billing", &[]), InvalidArgument, "at least one");
}

#[test]
fn a_group_cannot_read_more_partitions_than_a_description_holds() {
    let mut world = World::with_shards(&[3]);
    world.create_topic("orders", 99_999).unwrap();
    world.create_topic("refunds", 1).unwrap();
    world.create_topic("returns", 2).unwrap();
    world.create_group("billing", &["orders", "refunds"]).unwrap();

    assert_refused(world.grow("refunds", 2), LimitExceeded, "`billing` would read 100001");
    assert_refused(world.create_group("audit", &["orders", "returns"]), LimitExceeded, "100,000 a group");
}

#[test]
fn in_format_1_only_a_group_without_members_takes_on_other_topics() {
    let mut world = World::upgrading();
    world.create_topic("orders", 2).unwrap();
    world.create_topic("refunds", 3).unwrap();
    let first = world.join();
    assert_refused(world.join_reading(&["orders", "refunds"]), Conflict, "other topics");
    let second = world.join_reading(&[]).unwrap();
    world.leave(first).unwrap();
    world.leave(second).unwrap();

    let third = world.join_reading(&["refunds"]).unwrap();
    world.grow("orders", 9).unwrap();
    assert_eq!((third.group, world.counts(&[third])), (first.group, vec![3]));
}

#[test]
fn an_expired_member_is_fenced_is_told_so_and_joins_again() {
    let mut world = World::with_orders(1);
    let frozen = world.join();
    let (topic, grant) = world.grants(frozen).remove(0);
    world.call(ExpireMember { session: frozen }).unwrap();
    assert_eq!(world.changed(), [frozen]);

    assert_refused(world.view().check_grant(frozen.group, topic, 0, grant.epoch), Fenced, "to anyone");
    assert_refused(world.view().sync(frozen, Revision(0)), NotAMember, "join again");
    let request = JoinConsumerGroup { rejoining: Some(frozen.group), ..world.join_request(&["orders"]) };
    let woken = world.call(request).unwrap();
    assert!(woken != frozen && world.grants(woken)[0].1.epoch > grant.epoch);
}

#[test]
fn a_restarted_instance_gets_its_partitions_back_without_a_rebalance() {
    let mut world = World::with_orders(6);
    let old = world.join_as("a", &["orders"]).unwrap();
    let [other] = world.settled_members();
    let (generation, kept, held) = (world.billing().summary.generation, world.grants(other), world.grants(old));

    let new = world.join_as("a", &["orders"]).unwrap();

    assert_eq!(world.changed(), [old, new]);
    assert_eq!((world.billing().summary.generation, world.grants(other)), (generation, kept));
    let epoch = Epoch(world.view().revision().0);
    assert!(world.grants(new).into_iter().eq(held.iter().map(|(t, grant)| (*t, Grant { epoch, ..grant.clone() }))));
    let (topic, grant) = &held[0];
    assert_refused(world.view().check_grant(old.group, *topic, grant.partition, grant.epoch), Fenced, "epoch");
    assert_refused(world.view().consumer_groups.member(old), InstanceReplaced, "instance name");
}

#[test]
fn a_takeover_leaves_pending_handoffs_pending() {
    let mut world = World::with_orders(4);
    let [_, _, giver, taker] = ["a", "b", "a", "b"].map(|instance| world.join_as(instance, &["orders"]).unwrap());
    assert_eq!((world.revoking(giver).len(), world.counts(&[giver, taker])), (2, vec![4, 0]));
    world.settle();
    assert_eq!(world.counts(&[giver, taker]), [2, 2]);
}

#[test]
fn a_replaced_instance_cannot_take_its_name_back() {
    let mut world = World::with_orders(2);
    let (first, second) = (as_instance(&mut world, "a"), as_instance(&mut world, "a"));
    let first = world.plan(first);
    world.apply(first.clone()).unwrap();
    let holder = world.call(second).unwrap();
    world.restart();

    assert_refused(world.apply(first), InstanceReplaced, "instance name");
    let rejoin = JoinConsumerGroup { rejoining: Some(holder.group), ..as_instance(&mut world, "a") };
    assert_refused(world.call(rejoin), InstanceReplaced, "instance name");
    assert!(world.view().consumer_groups.sessions().eq([holder]));
}

#[test]
fn endless_restarts_leave_a_bounded_trace() {
    let mut world = World::with_orders(1);
    let mut size_after = |restarts| {
        for _ in 0..restarts {
            let request = as_instance(&mut world, "a");
            world.apply(request).unwrap();
        }
        world.metadata.snapshot().len()
    };
    assert_eq!(size_after(300), size_after(300));
}

#[test]
fn the_members_of_a_deleted_group_get_an_error_and_its_name_starts_afresh() {
    let mut world = World::with_orders(2);
    let [a, b] = world.settled_members();
    let (topic, grant) = world.grants(a).remove(0);
    world.delete_group("billing").unwrap();
    assert_eq!(world.changed(), [a, b]);
    let fresh = world.join();

    let view = world.view();
    assert_refused(view.sync(a, Revision(0)), ConsumerGroupNotFound, "deleted");
    assert_refused(view.check_grant(a.group, topic, grant.partition, grant.epoch), ConsumerGroupNotFound, "deleted");
    let deleted = [a.group, fresh.group, ConsumerGroupId(99)].map(|group| view.consumer_groups.is_deleted(group));
    assert_eq!((deleted, view.consumer_groups.deleted_count()), ([true, false, false], 1));
    let rejoin = JoinConsumerGroup { rejoining: Some(a.group), ..world.join_request(&["orders"]) };
    assert_refused(world.call(rejoin), ConsumerGroupNotFound, "deleted");
}

#[test]
fn a_reset_holds_an_empty_group_until_a_member_joins() {
    let mut world = World::with_orders(2);
    let (orders, refunds) = (world.topic("orders").id, world.create_topic("refunds", 1).unwrap().id);
    world.create_group("billing", &["orders"]).unwrap();
    let [earlier, ResetGranted { group, epoch }] = [(); 2].map(|()| world.reset("billing").unwrap());

    assert_eq!(world.view().check_grant(group, orders, 1, epoch), Ok(GrantState { member: None, revoking: false }));
    for (topic, partition, epoch) in [(orders, 1, earlier.epoch), (orders, 2, epoch), (refunds, 0, epoch)] {
        assert_refused(world.view().check_grant(group, topic, partition, epoch), Fenced, "`billing`");
    }
    let member = world.join();
    assert_refused(world.reset("billing"), NotEmpty, "still has members");
    world.leave(member).unwrap();
    assert_refused(world.view().check_grant(group, orders, 1, epoch), Fenced, "to anyone");
}

#[test]
fn a_name_that_no_topic_could_have_waits_for_format_2() {
    let mut world = World::upgrading();
    world.create_topic("orders", 1).unwrap();
    let name = corelog_protocol::QualifiedName::parse_group("Order Service").unwrap();
    let join = JoinConsumerGroup { name, ..world.join_request(&["orders"]) };
    let scope = "group:Order Service".parse().unwrap();
    let privileges = vec![corelog_protocol::Privilege { right: corelog_protocol::Right::Consume, scope }];
    assert_refused(world.call(join.clone()), InvalidName, "upgrade");
    assert_refused(world.join_as("pod 1", &["orders"]), InvalidName, "upgrade");
    let grant = GrantAccess { write: world.write(), user: "ada".into(), privileges };
    assert_eq!(corelog_protocol::Request::from(grant).format(), FORMAT_2);

    world.finish_upgrade();
    world.call(join).unwrap();
    world.join_as("pod 1", &["orders"]).unwrap();
    world.restart();
}
