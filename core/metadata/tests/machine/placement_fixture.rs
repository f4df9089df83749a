//! Shorthands for what the metadata leader and the partitions' leaders do to the placement.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_metadata::{Condition, Health, Partition, PlacementPlanner};
use corelog_protocol::NodeId;
use corelog_protocol::messages::*;

use crate::world::*;

impl World {
    pub fn add_node(&mut self, node: Registration) {
        self.call(EnrollNode { node, fresh: true }).unwrap();
    }

    pub fn set_state(&mut self, node: u32, state: NodeState) -> Outcome<Done> {
        self.submit(|write| SetNodeState { write, node: NodeId(node), state })
    }

    pub fn set_replicas(&mut self, topic: &str, replicas: u8) -> Outcome<Done> {
        self.submit(|write| SetReplicas { write, name: name(topic), replicas })
    }

    /// Every node is up but these.
    pub fn health(&self, down: &[u32]) -> Health {
        let ids = self.view().nodes().map(|node| node.registration.id);
        Health(ids.map(|id| (id, if down.contains(&id.0) { Condition::Lost } else { Condition::Up })).collect())
    }

    pub fn partition(&self, topic: &str, number: usize) -> Partition {
        self.topic(topic).partitions.swap_remove(number)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.view().topics().flat_map(|topic| &topic.partitions)
    }

    pub fn step(&mut self, topic: &str, number: usize, step: Step) -> Partition {
        self.apply(Rearrange { steps: vec![(self.partition(topic, number).group, step)] }).unwrap();
        self.partition(topic, number)
    }

    /// The report of a leader that knows the partition as this.
    pub fn report(&mut self, partition: &Partition) {
        self.apply(FinishMoves { arrived: vec![(partition.group, partition.revised)] }).unwrap();
    }

    /// Plans, and finishes each move at once, until there is nothing left to do. Returns the moves that it took.
    pub fn converge(&mut self, down: &[u32], balance: bool) -> usize {
        let (mut planner, mut moves) = (PlacementPlanner::default(), 0);
        for _ in 0..10_000 {
            let steps = planner.advance(self.view(), &self.health(down), balance, Duration::ZERO);
            let is_idle = steps.is_empty() && !planner.is_busy();
            moves += steps.iter().filter(|(_, step)| matches!(step, Step::Start(_))).count();
            if !steps.is_empty() {
                self.apply(Rearrange { steps }).unwrap();
            }
            let moving = self.partitions().filter(|partition| partition.moving.is_some());
            let arrived: Vec<_> = moving.map(|partition| (partition.group, partition.revised)).collect();
            if !arrived.is_empty() {
                self.apply(FinishMoves { arrived }).unwrap();
            } else if is_idle {
                self.restart();
                return moves;
            }
        }
        panic!("the planner does not come to rest");
    }

    /// The replicas and the preferred leaders of each node.
    pub fn holdings(&self) -> (Vec<usize>, Vec<usize>) {
        let mut counts: BTreeMap<_, _> = self.view().nodes().map(|node| (node.registration.id, (0, 0))).collect();
        for partition in self.partitions() {
            partition.replicas.iter().for_each(|replica| counts.get_mut(&replica.node).unwrap().0 += 1);
            counts.get_mut(&partition.preferred()).unwrap().1 += 1;
        }
        counts.into_values().unzip()
    }
}

pub fn between(from: u32, to: u32) -> Step {
    Step::Start(Move { from: Some(NodeId(from)), to: Some(NodeId(to)) })
}

pub fn nodes_of(partition: &Partition) -> Vec<u32> {
    partition.replicas.iter().map(|replica| replica.node.0).collect()
}
