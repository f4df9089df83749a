//! What one user cannot see or use of another's.

use corelog_protocol::batch::ProducerStamp;
use corelog_protocol::messages::*;
use corelog_protocol::{ErrorCode, Offset, Revision};
use corelog_tests::batch;

use super::house::*;
use crate::scenarios::stage::{assert_refused, name, one, produce};

#[test]
fn the_partitions_of_one_request_are_refused_one_by_one_on_every_shard() {
    let house = House::new(1, &[2]);
    house.add_user("ada", &["produce topic:orders"]);
    let groups = [("wages", 0), ("orders", 0), ("orders", 1), ("wages", 1)].map(|(topic, n)| house.group(topic, n));
    for (shard, offset) in [(0, 0), (1, 1)] {
        let partitions = groups.map(|group| Part { group, ask: filler(10) }).into();
        let outcomes = house.call(&mut house.wire_as("ada", 1, shard), Produce { partitions }).unwrap().partitions;
        let outcomes: Vec<_> = outcomes.into_iter().map(|it| it.map(|it| it.offset.0).map_err(|it| it.code)).collect();
        assert_eq!(outcomes, [Err(ErrorCode::Denied), Ok(offset), Ok(offset), Err(ErrorCode::Denied)]);
    }
    assert!(house.read_all("wages").is_empty());
}

#[test]
fn a_producer_id_is_no_use_to_another_user() {
    let house = House::new(2, &[2, 2, 2]);
    ["ada", "bob"].iter().for_each(|user| house.add_user(user, &["produce topic:orders"]));
    // The id is given out by another node, which must know whose it is.
    let mut afar = house.wire_as("ada", house.metadata_leader() % 3 + 1, 1);
    let id = house.call(&mut afar, AllocateProducer {}).unwrap().id;
    let group = house.group("orders", 0);
    let send = |user, value, epoch| {
        let stamped = batch(&[value], Some(ProducerStamp { id, epoch, sequence: 0 }));
        house.ask(&mut house.at_home(user, "orders", 0), produce(group, stamped))
    };
    assert_refused(send("bob", "fencing", 1), ErrorCode::Denied, "another user");
    send("ada", "paid", 0).unwrap();
    assert_eq!(house.values("orders", 0), ["paid"]);
}

#[test]
fn a_member_id_is_no_use_to_another_user() {
    let house = House::new(3, &[2, 2, 2]);
    ["ada", "bob"].iter().for_each(|user| house.add_user(user, &["consume topic:orders", "consume group:billing"]));
    let [mut ada, mut bob] = ["ada", "bob"].map(|user| house.at_home(user, "orders", 0));
    let session = house.call(&mut ada, join(1)).unwrap();
    let sync = SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 };
    let grant = house.call(&mut ada, sync.clone()).unwrap().topics.unwrap().remove(0).grants.remove(0);
    let (consumer_group, group, epoch) = (session.group, grant.placement.group, grant.epoch);
    let claim = Claim { consumer_group, member: Some(session.member), partitions: one(group, epoch) };
    let commit = Commit { consumer_group, partitions: one(group, CommitAt { epoch, number: 1, offset: Offset(0) }) };
    house.ask(&mut ada, claim.clone()).unwrap();

    bob.seen = ada.seen;
    assert_refused(house.call(&mut bob, sync), ErrorCode::NotAMember, "another user's");
    let leave = LeaveConsumerGroup { write: house.write_id(), session };
    assert_refused(house.call(&mut bob, leave), ErrorCode::NotAMember, "another user's");
    assert_refused(house.ask(&mut bob, claim), ErrorCode::Fenced, "another user's");
    assert_refused(house.ask(&mut bob, commit.clone()), ErrorCode::Fenced, "another user's");
    // Nor does repeating its join yield it.
    assert_ne!(house.call(&mut bob, join(1)), Ok(session));
    house.ask(&mut ada, commit).unwrap();
}

#[test]
fn listings_show_only_what_the_caller_may_see_through_any_node() {
    let house = House::new(4, &[2, 1, 1]);
    house.write(|write| CreateStream { write, name: "other".into() }).unwrap();
    for group in ["billing", "payroll"] {
        house.write(|write| CreateConsumerGroup { write, name: name(group), topics: vec![name("orders")] }).unwrap();
    }
    house.add_user("ada", &["produce topic:ord*", "consume group:billing"]);
    for (node, shard) in [(1, 1), (2, 0), (3, 0)] {
        let wire = &mut house.wire_as("ada", node, shard);
        let topics = house.call(wire, ListTopics { after: None }).unwrap().items;
        assert_eq!(Vec::from_iter(topics.into_iter().map(|it| it.name)), [name("orders")]);
        let groups = house.call(wire, ListConsumerGroups { after: None }).unwrap().items;
        assert_eq!(Vec::from_iter(groups.into_iter().map(|it| it.name)), [name("billing")]);
        let streams = house.call(wire, ListStreams { after: None }).unwrap().items;
        assert_eq!(Vec::from_iter(streams.into_iter().map(|it| (it.name, it.topics))), [("default".into(), 1)]);
        let users = house.call(wire, ListUsers { after: None }).unwrap().items;
        assert_eq!(Vec::from_iter(users.into_iter().map(|it| it.name)), ["ada"]);
    }
}
