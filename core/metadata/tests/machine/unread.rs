//! The topics in which a group has offsets without reading them, and deleting those offsets.

use std::collections::BTreeSet;

use corelog_protocol::messages::*;
use corelog_protocol::{Epoch, ErrorCode, NodeId};

use crate::world::*;

/// The group has read `refunds`, and now a member reads only `orders`.
fn after_refunds(mut world: World) -> (World, Joined) {
    ["orders", "refunds"].into_iter().for_each(|topic| _ = world.create_topic(topic, 2).unwrap());
    let former = world.join_reading(&["refunds"]).unwrap();
    world.leave(former).unwrap();
    let member = world.join_reading(&["orders"]).unwrap();
    world.restart();
    (world, member)
}

fn unread(world: &mut World) -> Vec<String> {
    let located = world.call(LocateOffsets { name: name("billing"), session: None, logged: false }).unwrap();
    located.unread.into_iter().map(|(_, topic)| topic.name).collect()
}

fn begin(world: &mut World, topic: &str) -> Outcome<Epoch> {
    world.call(BeginOffsetDeletion { name: name("billing"), topic: name(topic), whole: true }).map(|it| it.epoch)
}

fn finish(world: &mut World, epoch: Epoch) {
    world.call(FinishOffsetDeletion { name: name("billing"), topic: name("refunds"), epoch }).unwrap();
}

#[test]
fn a_topic_is_listed_until_it_is_read_again_or_it_or_its_offsets_are_deleted() {
    let endings: [fn(&mut World); 3] = [
        |world| _ = world.join_reading(&["refunds"]).unwrap(),
        |world| _ = world.delete_topic("refunds").unwrap(),
        |world| {
            let epoch = begin(world, "refunds").unwrap();
            world.restart();
            finish(world, epoch);
        },
    ];
    for end in endings {
        let (mut world, _) = after_refunds(World::new());
        assert_eq!(unread(&mut world), ["refunds"]);
        end(&mut world);
        assert_eq!(unread(&mut world), [""; 0]);
        world.restart();
    }
}

#[test]
fn a_deleted_group_leaves_nothing_and_format_1_lists_nothing() {
    let (mut world, _) = after_refunds(World::new());
    world.delete_group("billing").unwrap();
    world.restart();
    assert_eq!(unread(&mut after_refunds(World::upgrading()).0), [""; 0]);
}

#[test]
fn a_commit_during_a_deletion_fences_it_and_keeps_the_topic_listed() {
    let (mut world, member) = after_refunds(World::new());
    assert_refused(begin(&mut world, "orders"), ErrorCode::TopicSubscribed, "reads topic");
    let (epoch, refunds) = (begin(&mut world, "refunds").unwrap(), world.topic("refunds").id);
    world.view().check_grant(member.group, refunds, 0, epoch).unwrap();
    world.apply(OpenOffsets { name: name("billing"), topics: vec![refunds] }).unwrap();
    assert_refused(world.view().check_grant(member.group, refunds, 0, epoch), ErrorCode::Fenced, "epoch");
    finish(&mut world, epoch);
    assert_eq!(unread(&mut world), ["refunds"]);
}

#[test]
fn a_rebuild_voids_the_epoch() {
    let (mut world, member) = after_refunds(World::new());
    let epoch = begin(&mut world, "refunds").unwrap();
    world.metadata.rebuild_from(&BTreeSet::from([NodeId(1)]), 0).unwrap();
    assert_refused(
        world.view().check_grant(member.group, world.topic("refunds").id, 0, epoch),
        ErrorCode::Fenced,
        "epoch",
    );
}
