//! Which replica of each partition is to lead.

use std::collections::{BTreeMap, VecDeque};

use corelog_protocol::messages::Step;
use corelog_protocol::{ConsensusGroupId, NodeId};

use super::Steps;
use super::projection::Projection;
use crate::Partition;

impl Projection<'_> {
    /// A better preferred leader. Balance is a reason only if the cluster is `settled`: no replicas move.
    pub fn better_leader(&self, partition: &Partition, settled: bool) -> Option<NodeId> {
        let (leader, leaders) = (partition.preferred(), |node: &NodeId| self.loads[node].leaders);
        let open = partition.nodes().filter(|node| self.loads[node].is_open);
        if !self.view.nodes.is_active(leader) {
            return open.min_by_key(leaders);
        }
        if let Some(pin) = &partition.pin {
            return partition.nodes().find(|&node| node == pin.nodes[0] && node != leader && self.loads[&node].is_open);
        }
        let source = Some(&self.loads[&leader]).filter(|source| self.balance && settled && source.is_open)?;
        let is_gain = |node: &NodeId| {
            let target = &self.loads[node];
            source.leaders - target.leaders > 1 && source.leaders_of_topic > target.leaders_of_topic
        };
        open.filter(is_gain).min_by_key(leaders)
    }
}

/// For each pair of nodes, one partition that the first is to lead and the second could.
#[derive(Debug, Default)]
pub(super) struct Handovers(BTreeMap<(NodeId, NodeId), ConsensusGroupId>);

impl Handovers {
    pub fn note(&mut self, partition: &Partition, projection: &Projection) {
        if partition.pin.is_some() {
            return;
        }
        let (leader, is_open) = (partition.preferred(), |node: NodeId| projection.loads[&node].is_open);
        for follower in partition.nodes().filter(|node| *node != leader && is_open(*node) && is_open(leader)) {
            self.0.entry((leader, follower)).or_insert(partition.group);
        }
    }

    /// Finds by breadth-first search a chain of handovers from a node to one that leads at least two partitions fewer.
    /// The two need not share a partition.
    pub fn chain(&self, projection: &Projection) -> Steps {
        let leaders = |node: NodeId| projection.loads[&node].leaders;
        let mut sources: Vec<_> = projection.loads.keys().copied().collect();
        sources.sort_by_key(|node| -leaders(*node));
        // A node that the search from a fuller source has visited cannot end a chain from an emptier one.
        let mut reached = BTreeMap::new();
        for source in sources {
            if reached.contains_key(&source) {
                continue;
            }
            reached.insert(source, None);
            let mut queue = VecDeque::from([source]);
            while let Some(mut node) = queue.pop_front() {
                if leaders(source) - leaders(node) > 1 {
                    let mut steps = Vec::new();
                    while let Some((former, group)) = reached[&node] {
                        steps.push((group, Step::Prefer(node)));
                        node = former;
                    }
                    return steps;
                }
                for (&(_, next), &group) in self.0.range((node, NodeId(0))..=(node, NodeId(u32::MAX))) {
                    reached.entry(next).or_insert_with(|| {
                        queue.push_back(next);
                        Some((node, group))
                    });
                }
            }
        }
        Vec::new()
    }
}
