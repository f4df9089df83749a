//! Which replica of each partition is to lead.

use std::collections::{BTreeMap, VecDeque};

use corelog_protocol::messages::Step;
use corelog_protocol::{ConsensusGroupId, NodeId};

use super::Steps;
use super::outlook::Outlook;
use crate::Partition;

impl Outlook<'_> {
    /// A replica that should be preferred to the present one. It evens out the nodes only if the cluster is `calm`.
    pub fn better_leader(&self, partition: &Partition, calm: bool) -> Option<NodeId> {
        let (leader, load) = (partition.preferred(), |node: &NodeId| self.hosts[node].leaders);
        let open = partition.nodes().filter(|node| self.hosts[node].is_open);
        if !self.view.is_active(leader) {
            return open.min_by_key(load);
        }
        let giver = Some(&self.hosts[&leader]).filter(|giver| self.balance && calm && giver.is_open)?;
        let is_gain = |node: &NodeId| {
            let taker = &self.hosts[node];
            giver.leaders - taker.leaders > 1 && giver.leaders_of_topic > taker.leaders_of_topic
        };
        open.filter(is_gain).min_by_key(load)
    }
}

/// For each pair of nodes, one partition that the first is to lead and the second could.
#[derive(Debug, Default)]
pub(super) struct Handovers(BTreeMap<(NodeId, NodeId), ConsensusGroupId>);

impl Handovers {
    pub fn note(&mut self, partition: &Partition, outlook: &Outlook) {
        let (leader, is_open) = (partition.preferred(), |node: NodeId| outlook.hosts[&node].is_open);
        for follower in partition.nodes().filter(|node| *node != leader && is_open(*node) && is_open(leader)) {
            self.0.entry((leader, follower)).or_insert(partition.group);
        }
    }

    /// Takes one leader from a node, and gives one to a node that has two fewer, through as many others as it takes.
    /// The two may share no partition.
    pub fn chain(&self, outlook: &Outlook) -> Steps {
        let load = |node: NodeId| outlook.hosts[&node].leaders;
        let mut givers: Vec<_> = outlook.hosts.keys().copied().collect();
        givers.sort_by_key(|node| -load(*node));
        // What a fuller node has reached in vain is of no use to an emptier one.
        let mut reached = BTreeMap::new();
        for giver in givers {
            if reached.contains_key(&giver) {
                continue;
            }
            reached.insert(giver, None);
            let mut queue = VecDeque::from([giver]);
            while let Some(mut node) = queue.pop_front() {
                if load(giver) - load(node) > 1 {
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
