//! How replicas and preferred leaders spread.

use std::collections::BTreeSet;

use corelog_metadata::Partition;
use corelog_protocol::ErrorCode::LimitExceeded;
use corelog_protocol::frame::encode_control;
use corelog_protocol::messages::*;
use corelog_protocol::{Revision, limits};

use crate::world::*;

const CLUSTERS: &[&[u16]] =
    &[&[4], &[2, 2], &[2, 2, 2], &[3, 3, 3], &[4; 4], &[8; 5], &[6; 6], &[2, 3, 4], &[1, 2, 4, 8], &[15, 16, 17]];

/// The widest gap between two nodes, and between two shards of one node, counting each partition's first replicas.
fn gaps(shards: &[u16], partitions: &[Partition], counted: usize) -> (usize, usize) {
    let mut nodes: Vec<_> = shards.iter().map(|shards| vec![0; usize::from(*shards)]).collect();
    for partition in partitions {
        for node in partition.replicas.iter().take(counted).map(|replica| replica.node.0 as usize - 1) {
            nodes[node][usize::from(partition.slot.shard(shards[node]).0)] += 1;
        }
    }
    let gap = |counts: &Vec<usize>| counts.iter().max().unwrap() - counts.iter().min().unwrap();
    (gap(&nodes.iter().map(|shards| shards.iter().sum()).collect()), nodes.iter().map(gap).max().unwrap())
}

#[track_caller]
fn assert_even(shards: &[u16], partitions: &[Partition], leader_gap: usize) {
    let (leaders, replicas) = (gaps(shards, partitions, 1), gaps(shards, partitions, usize::MAX));
    let case = (shards, partitions.len(), partitions[0].replicas.len());
    assert!(leaders.0.max(leaders.1) <= leader_gap, "leaders {leaders:?} in {case:?}");
    assert!(replicas.0 <= 2 && replicas.1 <= 4, "replicas {replicas:?} in {case:?}");
}

fn each_cluster(test: impl Fn(&[u16], u8, World)) {
    for shards in CLUSTERS {
        (1..=shards.len().min(3)).for_each(|replicas| test(shards, replicas as u8, World::with_shards(shards)));
    }
}

fn all_partitions(world: &World) -> Vec<Partition> {
    world.view().topics().flat_map(|topic| topic.partitions.clone()).collect()
}

#[test]
fn each_topic_is_even_over_nodes_and_shards() {
    each_cluster(|shards, replicas, mut world| {
        for partitions in [1, 5, 9, 12, 64, 1_000] {
            let topic = format!("t{partitions}");
            world.create_replicated(&topic, partitions, replicas).unwrap();
            assert_even(shards, &world.topic(&topic).partitions, 1);
        }
    });
}

#[test]
fn a_topic_that_fits_the_shards_exactly_loads_them_all_alike() {
    for (shards, partitions) in [(&[2, 2][..], 4), (&[2, 2, 2], 6), (&[3, 3, 3], 9), (&[4, 4, 4], 24)] {
        let mut world = World::with_shards(shards);
        world.create_topic("orders", partitions).unwrap();
        let partitions = all_partitions(&world);
        assert_eq!([gaps(shards, &partitions, 1), gaps(shards, &partitions, 3)], [(0, 0); 2]);
    }
}

#[test]
fn many_topics_of_one_partition_are_even_together() {
    each_cluster(|shards, replicas, mut world| {
        for number in 0..200 {
            world.create_replicated(&format!("t{number}"), 1, replicas).unwrap();
        }
        assert_even(shards, &all_partitions(&world), 1);
    });
}

#[test]
fn many_small_topics_are_even_together() {
    each_cluster(|shards, replicas, mut world| {
        for number in 0..200 {
            world.create_replicated(&format!("t{number}"), 2 + number / 100, replicas).unwrap();
        }
        assert_even(shards, &all_partitions(&world), 3);
    });
}

#[test]
fn a_topic_stays_even_as_it_grows() {
    each_cluster(|shards, replicas, mut world| {
        world.create_replicated("orders", 1, replicas).unwrap();
        for total in 2..40 {
            world.grow("orders", total).unwrap();
        }
        assert_even(shards, &all_partitions(&world), 1);
    });
}

#[test]
fn the_replicas_of_a_partition_lie_in_different_racks() {
    let in_rack = |id| Registration { rack: Some(format!("rack{}", (id - 1) / 2)), ..node(id, 2) };
    let mut world = World::of((1..=6).map(in_rack).collect());
    world.create_topic("orders", 60).unwrap();

    let partitions = all_partitions(&world);
    for partition in &partitions {
        assert_eq!(partition.replicas.iter().map(|replica| (replica.node.0 - 1) / 2).collect::<BTreeSet<_>>().len(), 3);
    }
    assert_even(&[2; 6], &partitions, 1);
}

#[test]
fn a_full_node_is_passed_over_and_a_full_cluster_refuses() {
    let mut world = World::with_shards(&[1, 2]);
    world.create_replicated("orders", limits::PARTITIONS_PER_TOPIC, 1).unwrap();
    assert_refused(world.create_replicated("refunds", 1, 2), LimitExceeded, "50,000 replicas a shard");
    assert_refused(world.create_replicated("refunds", 50_001, 1), LimitExceeded, "50,000 replicas a shard");
    world.create_replicated("refunds", 10, 1).unwrap();
    assert_refused(world.call(with_new_disk(2, 1, 99)), LimitExceeded, "start it with 2 shards");

    let cluster = world.call(DescribeCluster {}).unwrap();
    assert_eq!((cluster.partitions, cluster.nodes[0].replicas, cluster.nodes[1].replicas), (100_010, 50_000, 50_010));
}

#[test]
fn the_largest_group_can_be_described_in_one_frame() {
    let far = |number| node(u32::MAX - 7 + number, 2);
    let mut world = World::of((0..7).map(far).collect());
    world.create_replicated("orders", 1, 7).unwrap();
    let mut placement = Vec::new();
    let topic = world.call(DescribeTopic { name: name("orders"), known: Revision(0) }).unwrap();
    encode_control(&topic.partitions.unwrap()[0].replicas, &mut placement);

    let (group_and_slot, owner_and_target, named) = (10 + 5, 2 * 11, 19 + 2 * (2 + limits::NAME_LENGTH));
    let partitions =
        corelog_metadata::limits::PARTITIONS_PER_GROUP * (placement.len() + group_and_slot + owner_and_target);
    let names = (limits::MEMBERS_PER_GROUP + 4) * named + corelog_metadata::limits::GROUP_TOPIC_BYTES;
    assert!(partitions + names < limits::FRAME_BYTES);
}
