//! Left alone, the cluster gives every partition its replicas, ends every move, and evens out its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use corelog_client::{Client, NodeState, PartitionStatus};

use super::progress::actor;
use crate::seeded::faults::Nemesis;
use crate::seeded::workload::PATIENT;
use crate::{millis, sleep};

/// Enough for several rounds of moves at the lowest rate.
const SETTLING: Duration = Duration::from_secs(60);

pub(crate) fn check_placement_settles(nemesis: &mut Nemesis) {
    let (actor, io, nodes) = (actor(nemesis), nemesis.world.io(), Vec::from_iter(nemesis.nodes()));
    let (run_state, end) = (nemesis.run_state.clone(), nemesis.world.now() + SETTLING);
    let settled = nemesis.run(2 * SETTLING, async move {
        let client = actor.connect(PATIENT).await;
        loop {
            match survey(&client, &nodes).await {
                Ok(0 | 1) => return run_state.count("check: leaders are even to within one"),
                Ok(_) => return run_state.count("check: leaders are as even as their replicas allow"),
                Err(flaw) => assert!(actor.now() < end, "a healed cluster does not settle: {flaw}"),
            }
            sleep(&io, millis(250)).await;
        }
    });
    settled.expect("a healed cluster describes itself");
}

/// By how much the nodes' counts of leaders differ, or what has yet to change.
async fn survey(client: &Client, nodes: &[u32]) -> Result<usize, String> {
    let status = client.cluster_status().await.expect("a healed cluster answers");
    let active = status.nodes.iter().filter(|node| node.alive && !node.slow && node.state == NodeState::Active);
    if !active.map(|node| &node.id).eq(nodes) || status.nodes.len() != nodes.len() || status.moving > 0 {
        return Err(format!("nodes {nodes:?} are in service, and yet {status:?}"));
    }
    let mut partitions = Vec::new();
    for topic in client.list_topics().await.expect("a healed cluster answers") {
        for partition in client.describe_topic(&topic.name).await.expect("a healed cluster answers").partitions {
            let PartitionStatus { leader, replicas, in_sync, moving, .. } = &partition;
            let is_whole = [replicas.len(), in_sync.len()] == [topic.replicas as usize; 2] && moving.is_none();
            if !is_whole || *leader != Some(replicas[0]) {
                return Err(format!("{} has {} replicas, and yet {partition:?}", topic.name, topic.replicas));
            }
            partitions.push(partition.replicas);
        }
    }
    let count = |has: fn(&[u32], u32) -> bool| -> BTreeMap<_, _> {
        nodes.iter().map(|&node| (node, partitions.iter().filter(|it| has(it, node)).count())).collect()
    };
    let (replicas, leaders) = (count(|it, node| it.contains(&node)), count(|it, node| it[0] == node));
    let could_give = |giver: &u32| heirs(*giver, &partitions).iter().any(|heir| leaders[giver] > leaders[heir] + 1);
    if spread(&replicas) > 1 || nodes.iter().any(could_give) {
        return Err(format!("the replicas, each partition's leader first, are uneven: {partitions:?}"));
    }
    Ok(spread(&leaders))
}

/// The nodes that could lead one partition more in place of `giver`, directly or through others.
fn heirs(giver: u32, partitions: &[Vec<u32>]) -> BTreeSet<u32> {
    let mut heirs = BTreeSet::from([giver]);
    for _ in partitions {
        let led: Vec<_> = partitions.iter().filter(|replicas| heirs.contains(&replicas[0])).collect();
        heirs.extend(led.into_iter().flatten());
    }
    heirs
}

fn spread(counts: &BTreeMap<u32, usize>) -> usize {
    counts.values().max().zip(counts.values().min()).map_or(0, |(most, least)| most - least)
}
