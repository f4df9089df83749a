//! Streams, topics and their ids.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_metadata::{BootstrapConfig, Metadata, View};
use corelog_protocol::ErrorCode::*;
use corelog_protocol::messages::*;
use corelog_protocol::{ClusterId, ConsensusGroupId, Flag, Operation, Reply, Request, Revision};

use crate::world::*;

#[test]
fn a_recreated_topic_has_new_ids_also_across_a_restart() {
    let mut world = World::with_orders(4);
    let old = world.topic("orders");
    world.delete_topic("orders").unwrap();
    world.restart();
    world.create_topic("orders", 4).unwrap();

    let new = world.topic("orders");
    assert_ne!(old.id, new.id);
    for (old, new) in old.partitions.iter().zip(&new.partitions) {
        assert!(world.view().locate(old.group).is_none() && world.view().locate(new.group).is_some());
        assert!(old.replicas.iter().all(|replica| world.view().topics.is_retired(replica.id)));
        assert!(new.replicas.iter().all(|replica| !world.view().topics.is_retired(replica.id)));
    }
}

#[test]
fn topics_of_two_clusters_have_different_ids() {
    let mut other = World::new();
    other.metadata = Metadata::found(&BootstrapConfig { cluster: ClusterId(5 << 100), founders: vec![node(1, 1)] });
    assert_ne!(other.create_topic("orders", 1).unwrap().id, World::with_orders(1).topic("orders").id);
}

#[test]
fn a_dead_leaders_plan_gives_no_id_twice_and_its_retry_succeeds() {
    let mut world = World::new();
    let request = world.topic_request("orders", 3);
    let stale = world.plan(request.clone());
    world.create_topic("refunds", 3).unwrap();

    assert!(world.apply(stale).unwrap_err().code.is_retriable());
    world.call(request).unwrap();

    let partitions = world.view().topics().flat_map(|topic| &topic.partitions);
    assert_eq!(partitions.map(|partition| partition.group).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn every_write_that_makes_a_plan_stale_is_said_to_allocate() {
    let mut world = World::with_orders(2);
    let write = world.write();
    let rivals: [Request; 4] = [
        world.topic_request("rival", 1).into(),
        AddPartitions { write, name: name("orders"), total: 3 }.into(),
        with_new_disk(2, 2, 99).into(),
        with_new_disk(4, 2, 99).into(),
    ];
    let request = world.topic_request("refunds", 1);
    for rival in rivals {
        let mut world = world.clone();
        let plan = world.plan(request.clone());
        assert!(rival.operation().has(Flag::Allocates));
        world.apply(world.plan(rival)).unwrap();
        assert_refused(world.apply(plan), Unavailable, "retry");
    }

    let plan = world.plan(request);
    world.join();
    world.delete_topic("orders").unwrap();
    assert!(!Operation::JoinConsumerGroup.has(Flag::Allocates) && !Operation::DeleteTopic.has(Flag::Allocates));
    world.apply(plan).unwrap();
}

#[test]
fn two_clients_that_add_partitions_at_once_get_no_number_twice() {
    let mut world = World::with_orders(2);
    let [four, six, five] = [4, 6, 5].map(|total| AddPartitions { write: world.write(), name: name("orders"), total });
    let plans = [world.plan(four), world.plan(six.clone())];

    let [first, second] = plans.map(|plan| world.apply(plan));
    assert!(matches!(first, Ok(Reply::AddPartitions(TopicChanged { partitions: 4, .. }))));
    assert_refused(second, Unavailable, "retry");
    assert_eq!(world.call(six).unwrap().partitions, 6);
    assert_refused(world.call(five), Conflict, "already has 6 partitions");
}

#[test]
fn of_twenty_creations_of_one_name_one_succeeds() {
    let mut world = World::with_orders(1);
    let kinds: [fn(WriteId) -> Request; 3] = [
        |write| CreateStream { write, name: "shop".into() }.into(),
        |write| creation(write, name("shop"), 2).into(),
        |write| CreateConsumerGroup { write, name: name("shop"), topics: vec![name("orders")] }.into(),
    ];
    for request in kinds {
        let plans = [(); 20].map(|()| request(world.write())).map(|request| world.plan(request));
        let [first, rest @ ..] = plans.map(|plan| world.apply(plan));
        first.unwrap();
        rest.into_iter().for_each(|outcome| assert_refused(outcome, AlreadyExists, "`shop` already exists"));
    }
}

#[test]
fn twenty_creations_of_different_names_get_different_ids() {
    let mut world = World::new();
    let mut ids = [(); 4].map(|()| BTreeSet::new());
    for name in (0..20).map(|number| format!("n{number}")) {
        ids[0].insert(world.create_stream(&name).unwrap().id.0.into());
        ids[1].insert(world.create_topic(&name, 1).unwrap().id.0);
        ids[2].insert(world.create_group(&name, &[&name]).unwrap().id.0.into());
        let producer = world.call(AllocateProducer {}).unwrap().id;
        assert_eq!(producer.owner(), USER);
        ids[3].insert(producer.0.into());
        world.restart();
    }
    assert_eq!(ids.map(|ids| ids.len()), [20; 4]);
}

#[test]
fn every_partition_is_located_after_growing_and_shrinking() {
    let mut world = World::with_orders(3);
    world.create_topic("refunds", 2).unwrap();
    world.grow("orders", 6).unwrap();
    let removed = world.topic("orders").partitions.split_off(4);
    world.shrink("orders", 4).unwrap();
    world.grow("orders", 5).unwrap();

    let view = world.view();
    for topic in view.topics() {
        for (number, partition) in (0..).zip(&topic.partitions) {
            assert_eq!(view.locate(partition.group), Some((topic, number)));
        }
    }
    let gone = removed.iter().map(|partition| partition.group);
    assert!(gone.chain([0, 10, u64::MAX].map(ConsensusGroupId)).all(|group| view.locate(group).is_none()));
    assert!(removed.iter().flat_map(|partition| &partition.replicas).all(|replica| view.topics.is_retired(replica.id)));
}

#[test]
fn creating_and_deleting_a_topic_over_and_over_leaves_nothing_behind() {
    let mut world = World::new();
    let mut size_after = |rounds| {
        for _ in 0..rounds {
            world.create_topic("orders", 200).unwrap();
            world.delete_topic("orders").unwrap();
        }
        world.metadata.snapshot().len()
    };
    assert!(size_after(100) + 100 > size_after(100));
}

#[test]
fn a_stream_is_deleted_only_when_it_is_empty_and_not_the_default() {
    let mut world = World::new();
    world.create_stream("shop").unwrap();
    world.create_topic("shop/orders", 1).unwrap();
    world.create_group("shop/billing", &["shop/orders"]).unwrap();

    assert_refused(world.delete_stream("shop"), NotEmpty, "topics: 1, consumer groups: 1");
    world.delete_topic("shop/orders").unwrap();
    assert_refused(world.delete_stream("shop"), NotEmpty, "topics: 0, consumer groups: 1");
    world.delete_group("shop/billing").unwrap();
    world.delete_stream("shop").unwrap();
    assert_refused(world.delete_stream("shop"), StreamNotFound, "`shop`");
    assert_refused(world.delete_stream("default"), InvalidArgument, "always exists");
}

#[test]
fn a_topic_planned_into_a_stream_that_is_deleted_meanwhile_is_refused() {
    let mut world = World::new();
    world.create_stream("shop").unwrap();
    let request = world.topic_request("shop/orders", 1);
    let plan = world.plan(request);
    world.delete_stream("shop").unwrap();
    assert_refused(world.apply(plan), StreamNotFound, "`shop`");
}

#[test]
fn bad_names_and_numbers_are_refused_without_an_entry() {
    let mut world = World::with_orders(2);
    let revision = world.view().revision();
    assert_refused(world.create_stream("a b"), InvalidName, "at most 249");
    assert_refused(world.create_topic("t", 0), InvalidArgument, "at least 1");
    assert_refused(world.create_topic("t", u32::MAX), LimitExceeded, "100,000");
    assert_refused(world.create_replicated("t", 1, 0), InvalidArgument, "at least 1");
    assert_refused(world.create_replicated("t", 1, 4), InvalidArgument, "cluster of 3");
    assert_refused(world.create_replicated("t", 1, 8), LimitExceeded, "limit of 7");
    assert_refused(world.grow("orders", 100_001), LimitExceeded, "100,000");
    assert_refused(world.shrink("orders", 0), InvalidArgument, "at least 1");
    assert_refused(world.shrink("orders", 2), Conflict, "only 2");
    assert_refused(world.call(DescribeShard {}), InvalidArgument, "DescribeShard");
    assert_eq!(world.view().revision(), revision);
}

#[test]
fn a_long_listing_comes_in_pages() {
    let mut world = World::new();
    let mut names: Vec<_> = (0..1_200).map(|number| format!("s{number:04}")).collect();
    for name in &names {
        world.create_stream(name).unwrap();
    }
    names.insert(0, "default".into());

    let first = world.call(ListStreams { after: None }).unwrap();
    let second = world.call(ListStreams { after: Some(first.items[999].name.clone()) }).unwrap();
    assert!(first.more && !second.more);
    assert!(first.items.into_iter().chain(second.items).map(|stream| stream.name).eq(names));
}

#[test]
fn topics_and_groups_are_listed_by_name() {
    let mut world = World::new();
    for name in ["c", "a", "b"] {
        world.create_topic(name, 1).unwrap();
        world.create_group(name, &[name]).unwrap();
    }
    let topics = world.call(ListTopics { after: Some(name("a")) }).unwrap().items;
    let groups = world.call(ListConsumerGroups { after: Some(name("a")) }).unwrap().items;
    assert!(topics.into_iter().map(|topic| topic.name).eq([name("b"), name("c")]));
    assert!(groups.into_iter().map(|group| group.name).eq([name("b"), name("c")]));
}

#[test]
fn a_description_leaves_out_the_partitions_that_the_client_knows() {
    let mut world = World::with_orders(2);
    let describe = |world: &mut World, known| world.call(DescribeTopic { name: name("orders"), known }).unwrap();
    let known = describe(&mut world, Revision(0)).changed;
    assert_eq!(describe(&mut world, known).partitions, None);
    world.grow("orders", 3).unwrap();
    assert_eq!(describe(&mut world, known).partitions.unwrap().len(), 3);
}

#[test]
fn an_old_view_stays_as_it_was_and_shares_what_did_not_change() {
    fn shareable<T: Send + Sync>(value: T) -> T {
        value
    }
    let mut world = World::with_orders(4);
    let old: View = shareable(world.view().clone());
    world.join();
    assert_eq!(world.view().placement_revision(), old.placement_revision());
    world.create_topic("refunds", 1).unwrap();
    world.metadata.skip(Revision(9));

    assert_eq!((old.revision(), old.topics().count(), old.consumer_groups.sessions().count()), (Revision(1), 1, 0));
    assert_eq!((world.view().revision(), world.view().placement_revision()), (Revision(9), Revision(3)));
    assert!(Arc::ptr_eq(old.topics().next().unwrap(), world.view().topics().next().unwrap()));
}
