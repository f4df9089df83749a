//! What one user cannot see or use of another's.

use corelog_protocol::batch::ProducerStamp;
use corelog_protocol::messages::*;
use corelog_protocol::{ErrorCode, Offset, Revision};
use corelog_tests::batch;

use super::fixture::*;
use crate::scenarios::fixture::{assert_refused, name, one, produce};

#[test]
fn the_partitions_of_one_request_are_refused_one_by_one_on_every_shard() {
    let cluster = TenantCluster::new(1, &[2]);
    cluster.add_user("ada", &["produce topic:orders"]);
    let groups = [("wages", 0), ("orders", 0), ("orders", 1), ("wages", 1)].map(|(topic, n)| cluster.group(topic, n));
    for (shard, offset) in [(0, 0), (1, 1)] {
        let partitions = groups.map(|group| Part { group, ask: filler(10) }).into();
        let outcomes = cluster.call(&mut cluster.wire_as("ada", 1, shard), Produce { partitions }).unwrap().partitions;
        let outcomes: Vec<_> = outcomes.into_iter().map(|it| it.map(|it| it.offset.0).map_err(|it| it.code)).collect();
        assert_eq!(outcomes, [Err(ErrorCode::Denied), Ok(offset), Ok(offset), Err(ErrorCode::Denied)]);
    }
    assert!(cluster.read_all("wages").is_empty());
}

#[test]
fn a_producer_id_is_no_use_to_another_user() {
    let cluster = TenantCluster::new(2, &[2, 2, 2]);
    ["ada", "bob"].iter().for_each(|user| cluster.add_user(user, &["produce topic:orders"]));
    // The id is given out by another node, which must know whose it is.
    let mut afar = cluster.wire_as("ada", cluster.metadata_leader() % 3 + 1, 1);
    let id = cluster.call(&mut afar, AllocateProducer {}).unwrap().id;
    let group = cluster.group("orders", 0);
    let send = |user, value, epoch| {
        let stamped = batch(&[value], Some(ProducerStamp { id, epoch, sequence: 0 }));
        cluster.ask(&mut cluster.at_home(user, "orders", 0), produce(group, stamped))
    };
    assert_refused(send("bob", "fencing", 1), ErrorCode::Denied, "another user");
    send("ada", "paid", 0).unwrap();
    assert_eq!(cluster.values("orders", 0), ["paid"]);
}

#[test]
fn a_member_id_is_no_use_to_another_user() {
    let cluster = TenantCluster::new(3, &[2, 2, 2]);
    ["ada", "bob"].iter().for_each(|user| cluster.add_user(user, &["consume topic:orders", "consume group:billing"]));
    let [mut ada, mut bob] = ["ada", "bob"].map(|user| cluster.at_home(user, "orders", 0));
    let session = cluster.call(&mut ada, join(1)).unwrap();
    let sync = SyncConsumerGroup { session, known: Revision(0), max_wait_ms: 0 };
    let grant = cluster.call(&mut ada, sync.clone()).unwrap().topics.unwrap().remove(0).grants.remove(0);
    let (consumer_group, group, epoch) = (session.group, grant.placement.group, grant.epoch);
    let claim = Claim { consumer_group, member: Some(session.member), partitions: one(group, epoch) };
    let commit = Commit { consumer_group, partitions: one(group, CommitAt { epoch, number: 1, offset: Offset(0) }) };
    cluster.ask(&mut ada, claim.clone()).unwrap();

    bob.seen = ada.seen;
    assert_refused(cluster.call(&mut bob, sync), ErrorCode::NotAMember, "another user's");
    let leave = LeaveConsumerGroup { write: cluster.write_id(), session };
    assert_refused(cluster.call(&mut bob, leave), ErrorCode::NotAMember, "another user's");
    assert_refused(cluster.ask(&mut bob, claim), ErrorCode::Fenced, "another user's");
    assert_refused(cluster.ask(&mut bob, commit.clone()), ErrorCode::Fenced, "another user's");
    // Nor does repeating its join yield it.
    assert_ne!(cluster.call(&mut bob, join(1)), Ok(session));
    cluster.ask(&mut ada, commit).unwrap();
}

#[test]
fn listings_show_only_what_the_caller_may_see_through_any_node() {
    let cluster = TenantCluster::new(4, &[2, 1, 1]);
    cluster.write(|write| CreateStream { write, name: "other".into() }).unwrap();
    for group in ["billing", "payroll"] {
        cluster.write(|write| CreateConsumerGroup { write, name: name(group), topics: vec![name("orders")] }).unwrap();
    }
    cluster.add_user("ada", &["produce topic:ord*", "consume group:billing"]);
    for (node, shard) in [(1, 1), (2, 0), (3, 0)] {
        let wire = &mut cluster.wire_as("ada", node, shard);
        let topics = cluster.call(wire, ListTopics { after: None }).unwrap().items;
        assert_eq!(Vec::from_iter(topics.into_iter().map(|it| it.name)), [name("orders")]);
        let groups = cluster.call(wire, ListConsumerGroups { after: None }).unwrap().items;
        assert_eq!(Vec::from_iter(groups.into_iter().map(|it| it.name)), [name("billing")]);
        let streams = cluster.call(wire, ListStreams { after: None }).unwrap().items;
        assert_eq!(Vec::from_iter(streams.into_iter().map(|it| (it.name, it.topics))), [("default".into(), 1)]);
        let users = cluster.call(wire, ListUsers { after: None }).unwrap().items;
        assert_eq!(Vec::from_iter(users.into_iter().map(|it| it.name)), ["ada"]);
    }
}
