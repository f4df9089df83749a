//! Choosing the nodes and the slot of new partitions.
//!
//! Each choice is greedy. It evens out the topic first, since a topic's partitions tend to be busy together, and
//! breaks ties by what the whole cluster holds, which evens out many small topics. The slot is chosen by the load of
//! the shards that it leads to, never by counting up: with as many shards as nodes, counting would put all of a
//! node's leaders on one shard.

use std::collections::BTreeMap;

use corelog_protocol::limits::REPLICAS_PER_SHARD;
use corelog_protocol::messages::Assignment;
use corelog_protocol::{ConsensusGroupId, NodeId, ReplicaId, Slot};

use super::Partition;
use super::load::Load;
use crate::{Nodes, Topics};

/// Unequal shard counts can combine in too many ways to try. This many slots are tried for each shard of a node.
const TRIES_PER_SHARD: u32 = 4;
/// A shard this many leaders ahead of another on its node is avoided, even where that suits the topic less. Otherwise
/// a run of small topics can make the same uneven choice each time.
const LEADER_SLACK: u32 = 2;
/// Bounds the period, so that a slot plus a multiple of it fits in 32 bits.
const LONGEST_PERIOD: u64 = 1 << 30;

struct Candidate {
    node: NodeId,
    rack: usize,
    topic: Load,
    cluster: Load,
}

/// The partitions that are to be added.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    pub count: u32,
    pub replicas: u8,
    /// The active nodes of each, or none if they are to be chosen.
    pub nodes: &'a [Vec<NodeId>],
}

/// Whether the shards can take that many more replicas.
pub(super) fn has_room(topics: &Topics, nodes: &Nodes, wanted: Wanted) -> bool {
    let room = |node: NodeId| topics.loads().0[&node].room();
    let mut named = BTreeMap::<NodeId, u64>::new();
    wanted.nodes.iter().flatten().for_each(|node| *named.entry(*node).or_default() += 1);
    let total: u64 = nodes.active().map(|node| room(node).min(wanted.count.into())).sum();
    total >= u64::from(wanted.count) * u64::from(wanted.replicas)
        && named.into_iter().all(|(it, more)| more <= room(it))
}

/// Places more partitions beside a topic's `existing` ones. `None` if the shards have no room for them.
pub(super) fn place(topics: &Topics, nodes: &Nodes, existing: &[Partition], wanted: Wanted) -> Option<Vec<Assignment>> {
    let mut hosts = hosts(topics, nodes, existing);
    let mut counters = topics.counters;
    let mut chosen = Vec::new();
    let assign = |number: u32| {
        let group = ConsensusGroupId(counters.consensus_group.take());
        match wanted.nodes.get(number as usize) {
            Some(named) => {
                let position = |node: &NodeId| hosts.binary_search_by_key(node, |host| host.node).ok();
                chosen = named.iter().map(position).collect::<Option<_>>()?;
            }
            None => choose_hosts(&hosts, wanted.replicas.into(), &mut chosen)?,
        }
        let slot = choose_slot(&hosts, &chosen, group)?;
        for (position, &host) in chosen.iter().enumerate() {
            hosts[host].topic.add(slot, position == 0);
            hosts[host].cluster.add(slot, position == 0);
        }
        let replicas = chosen.iter().map(|&host| (hosts[host].node, ReplicaId(counters.replica.take()))).collect();
        Some(Assignment { group, slot, replicas })
    };
    (0..wanted.count).map(assign).collect()
}

fn hosts(topics: &Topics, nodes: &Nodes, existing: &[Partition]) -> Vec<Candidate> {
    let loads = topics.loads();
    let mut topic = loads.emptied();
    topic.add(existing);
    let host = |((node, topic), rack)| Candidate { node, rack, topic, cluster: loads.0[&node].clone() };
    topic.0.into_iter().zip(racks(nodes)).map(host).filter(|host| nodes.is_active(host.node)).collect()
}

/// For each node, the position of its rack's first node. A node without a rack is alone in its own.
pub(super) fn racks(nodes: &Nodes) -> impl Iterator<Item = usize> {
    let mut firsts = BTreeMap::new();
    nodes.iter().enumerate().map(move |(position, node)| {
        node.registration.rack.as_ref().map_or(position, |rack| *firsts.entry(rack).or_insert(position))
    })
}

/// Fills `chosen` with positions in `hosts`, the preferred leader first.
fn choose_hosts(hosts: &[Candidate], replicas: usize, chosen: &mut Vec<usize>) -> Option<()> {
    let open = || hosts.iter().enumerate().filter(|(_, host)| host.cluster.room() > 0);
    let (leader, _) = open().min_by_key(|(_, Candidate { topic, cluster, .. })| {
        (topic.total.leaders, topic.total.replicas, cluster.total.leaders, cluster.total.replicas)
    })?;
    chosen.clear();
    chosen.push(leader);
    while chosen.len() < replicas {
        let (follower, _) = open().filter(|(position, _)| !chosen.contains(position)).min_by_key(|(_, host)| {
            let in_rack = chosen.iter().filter(|&&other| hosts[other].rack == host.rack).count();
            let (topic, cluster) = (host.topic.total, host.cluster.total);
            // A node that is short of leaders is about to get a replica anyway, so it comes last among equals.
            (in_rack, topic.replicas, u32::MAX - topic.leaders, cluster.replicas, u32::MAX - cluster.leaders)
        })?;
        chosen.push(follower);
    }
    Some(())
}

fn choose_slot(hosts: &[Candidate], chosen: &[usize], group: ConsensusGroupId) -> Option<Slot> {
    let shard_counts = chosen.iter().map(|&host| u32::from(hosts[host].cluster.shard_count()));
    // Slots that are this far apart lead to the same shards.
    let period = shard_counts.clone().fold(1, |period, shards| lcm(period, shards.into()).min(LONGEST_PERIOD)) as u32;
    let tries = period.min(shard_counts.max()? * TRIES_PER_SHARD);
    let first = (group.0.wrapping_mul(tries.into()) % u64::from(period)) as u32;
    let leader = &hosts[chosen[0]].cluster;
    let crowded = leader.shards.iter().map(|shard| shard.leaders).min()? + LEADER_SLACK;
    let (_, slot) =
        (first..first + tries).filter_map(|slot| Some((cost(hosts, chosen, slot, crowded)?, slot))).min()?;

    // Varying the multiple keeps the slots spread on a later node with another number of shards.
    let neighbours = leader.shards[slot as usize % leader.shards.len()].replicas;
    let multiples = LONGEST_PERIOD as u32 / period;
    Some(Slot(slot + period * (neighbours % multiples)))
}

/// The load of this slot's shards, as a sort key. `None` if one of them is full.
fn cost(hosts: &[Candidate], chosen: &[usize], slot: u32, crowded: u32) -> Option<(u32, bool, u32, u32, u32)> {
    let (mut topic_leaders, mut topic_replicas, mut leaders, mut replicas) = (0, 0, 0, 0);
    for (position, &host) in chosen.iter().enumerate() {
        let Candidate { topic, cluster, .. } = &hosts[host];
        let shard = usize::from(Slot(slot).shard(cluster.shard_count()).0);
        let (topic, cluster) = (topic.shards[shard], cluster.shards[shard]);
        if cluster.replicas >= REPLICAS_PER_SHARD {
            return None;
        }
        if position == 0 {
            (topic_leaders, leaders) = (topic.leaders, cluster.leaders);
        }
        topic_replicas += topic.replicas;
        replicas += cluster.replicas;
    }
    Some((topic_leaders, leaders >= crowded, topic_replicas, leaders, replicas))
}

fn lcm(a: u64, b: u64) -> u64 {
    let (mut divisor, mut rest) = (a, b);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    a / divisor * b
}
