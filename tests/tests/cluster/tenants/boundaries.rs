//! What one user cannot see or use of another's.

use corelog_protocol::batch::ProducerStamp;
use corelog_protocol::messages::*;
use corelog_protocol::{ErrorCode, Offset, Revision};
use corelog_tests::{assert_refused, batch, join_request, name, one, produce};

use super::fixture::*;

#[test]
fn the_partitions_of_one_request_are_refused_one_by_one_on_every_shard() {
    let world = with_topics(1, &[2]);
    world.add_user("ada", &["produce topic:orders"]);
    let groups =
        [("wages", 0), ("orders", 0), ("orders", 1), ("wages", 1)].map(|(topic, n)| world.placement(topic, n).group);
    for (shard, offset) in [(0, 0), (1, 1)] {
        let partitions = groups.map(|group| Part { group, ask: filler(10) }).into();
        let outcomes = world.ok(world.wire_as("ada", 1, shard).call(Produce { partitions })).partitions;
        let outcomes: Vec<_> = outcomes.into_iter().map(|it| it.map(|it| it.offset.0).map_err(|it| it.code)).collect();
        assert_eq!(outcomes, [Err(ErrorCode::Denied), Ok(offset), Ok(offset), Err(ErrorCode::Denied)]);
    }
    assert!(world.read_all("wages").is_empty());
}

#[test]
fn a_producer_id_is_no_use_to_another_user() {
    let world = with_topics(2, &[2, 2, 2]);
    ["ada", "bob"].iter().for_each(|user| world.add_user(user, &["produce topic:orders"]));
    // The id is given out by another node, which must know whose it is.
    let mut afar = world.wire_as("ada", world.metadata_leader() % 3 + 1, 1);
    let id = world.ok(afar.call(AllocateProducer {})).id;
    let group = world.placement("orders", 0).group;
    let send = |user, value, epoch| {
        let stamped = batch(&[value], Some(ProducerStamp { id, epoch, sequence: 0 }));
        world.ask_on(&mut at_leader(&world, user, "orders", 0), produce(group, stamped))
    };
    assert_refused(send("bob", "fencing", 1), ErrorCode::Denied, "another user");
    send("ada", "paid", 0).unwrap();
    assert_eq!(world.values("orders", 0), ["paid"]);
}

#[test]
fn a_member_id_is_no_use_to_another_user() {
    let world = with_topics(3, &[2, 2, 2]);
    ["ada", "bob"].iter().for_each(|user| world.add_user(user, &["consume topic:orders", "consume group:billing"]));
    let [mut ada, mut bob] = ["ada", "bob"].map(|user| at_leader(&world, user, "orders", 0));
    let session = world.ok(ada.call(join_request("billing", "orders", 1)));
    let sync = SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 };
    let grant = world.ok(ada.call(sync.clone())).topics.unwrap().remove(0).grants.remove(0);
    let (consumer_group, group, epoch) = (session.group, grant.placement.group, grant.epoch);
    let claim = Claim { consumer_group, member: Some(session.member), partitions: one(group, epoch) };
    let commit = Commit { consumer_group, partitions: one(group, CommitAt { epoch, number: 1, offset: Offset(0) }) };
    world.ask_on(&mut ada, claim.clone()).unwrap();

    bob.seen = ada.seen;
    assert_refused(world.run(bob.call(sync)), ErrorCode::NotAMember, "another user's");
    let leave = LeaveConsumerGroup { write: world.write_id(), session };
    assert_refused(world.run(bob.call(leave)), ErrorCode::NotAMember, "another user's");
    assert_refused(world.ask_on(&mut bob, claim), ErrorCode::Fenced, "another user's");
    assert_refused(world.ask_on(&mut bob, commit.clone()), ErrorCode::Fenced, "another user's");
    // Nor does repeating its join yield it.
    assert_ne!(world.run(bob.call(join_request("billing", "orders", 1))), Ok(session));
    world.ask_on(&mut ada, commit).unwrap();
}

#[test]
fn listings_show_only_what_the_caller_may_see_through_any_node() {
    let world = with_topics(4, &[2, 1, 1]);
    world.write(|write| CreateStream { write, name: "other".into() }).unwrap();
    for group in ["billing", "payroll"] {
        world.write(|write| CreateConsumerGroup { write, name: name(group), topics: vec![name("orders")] }).unwrap();
    }
    world.add_user("ada", &["produce topic:ord*", "consume group:billing"]);
    for (node, shard) in [(1, 1), (2, 0), (3, 0)] {
        let wire = &mut world.wire_as("ada", node, shard);
        let topics = world.ok(wire.call(ListTopics { after: None })).items;
        assert_eq!(Vec::from_iter(topics.into_iter().map(|it| it.name)), [name("orders")]);
        let groups = world.ok(wire.call(ListConsumerGroups { after: None })).items;
        assert_eq!(Vec::from_iter(groups.into_iter().map(|it| it.name)), [name("billing")]);
        let streams = world.ok(wire.call(ListStreams { after: None })).items;
        assert_eq!(Vec::from_iter(streams.into_iter().map(|it| (it.name, it.topics))), [("default".into(), 1)]);
        let users = world.ok(wire.call(ListUsers { after: None })).items;
        assert_eq!(Vec::from_iter(users.into_iter().map(|it| it.name)), ["ada"]);
    }
}
