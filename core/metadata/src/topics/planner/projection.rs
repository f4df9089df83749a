//! What each node will hold once the moves under way, and those just planned, have ended.

use std::collections::BTreeMap;

use corelog_protocol::NodeId;
use corelog_protocol::messages::Move;

use super::timeouts::MoveTimeouts;
use crate::limits::MOVES;
use crate::topics::placement::racks;
use crate::{Condition, Health, Partition, Topic, View};

/// The replicas that may be moving to one node at one time.
const MOVES_PER_NODE: u32 = 32;

pub(super) struct Projection<'a> {
    pub view: &'a View,
    pub health: &'a Health,
    pub timeouts: &'a MoveTimeouts,
    pub balance: bool,
    pub loads: BTreeMap<NodeId, ProjectedLoad>,
    moves: usize,
}

#[derive(Default)]
pub(super) struct ProjectedLoad {
    pub rack: usize,
    /// Whether it is active, up and not slow, with room on its disk.
    pub is_open: bool,
    pub replicas: i64,
    pub leaders: i64,
    /// Its replicas of the topic that is being looked at.
    pub of_topic: i64,
    /// The partitions of that topic that it is to lead.
    pub leaders_of_topic: i64,
    incoming: u32,
}

impl<'a> Projection<'a> {
    pub fn new(view: &'a View, health: &'a Health, timeouts: &'a MoveTimeouts, balance: bool) -> Self {
        let loads = view.topics.loads().0.iter().zip(racks(&view.nodes));
        let loads = loads.map(|((&node, load), rack)| {
            let is_open = view.nodes.is_active(node) && health.of(node) == Condition::Up;
            let (replicas, leaders) = (load.total.replicas.into(), load.total.leaders.into());
            (node, ProjectedLoad { rack, is_open, replicas, leaders, ..ProjectedLoad::default() })
        });
        let mut projection =
            Self { view, health, timeouts, balance, loads: loads.collect(), moves: view.topics.move_count() };
        for partition in view.topics.moving() {
            partition.leaver().into_iter().for_each(|node| projection.load(node).replicas -= 1);
            if let Some(node) = partition.joiner().filter(|_| !projection.seems_stuck(partition)) {
                projection.load(node).incoming += 1;
            }
            projection.count_leader(partition.replicas[0].node, partition.preferred());
        }
        projection
    }

    /// Counts the topic whose partitions come next.
    pub fn enter(&mut self, topic: &Topic) {
        self.loads.values_mut().for_each(|load| (load.of_topic, load.leaders_of_topic) = (0, 0));
        for partition in &topic.partitions {
            partition.members().for_each(|replica| self.load(replica.node).of_topic += 1);
            self.load(partition.preferred()).leaders_of_topic += 1;
        }
    }

    pub fn has_room_for(&self, moving: Move) -> bool {
        self.moves < MOVES && moving.to.is_none_or(|node| self.loads[&node].incoming < MOVES_PER_NODE)
    }

    pub fn count_move(&mut self, partition: &Partition, moving: Move) {
        self.moves += 1;
        for (node, change) in [(moving.from, -1), (moving.to, 1)] {
            let Some(load) = node.map(|node| self.load(node)) else { continue };
            load.replicas += change;
            load.of_topic += change;
            load.incoming += u32::from(change > 0);
        }
        if let Some(leader) = moving.from.filter(|node| *node == partition.preferred()) {
            self.count_leader(leader, moving.to.unwrap_or_else(|| partition.replicas[1].node));
        }
    }

    pub fn count_leader(&mut self, former: NodeId, next: NodeId) {
        for (node, change) in [(former, -1), (next, 1)] {
            let load = self.load(node);
            load.leaders += change;
            load.leaders_of_topic += change;
        }
    }

    /// A move that cannot end must not hold up others. A slow move looks like one whose partition has lost its majority
    /// to replaced disks, unless a majority of founding replicas is up.
    fn seems_stuck(&self, partition: &Partition) -> bool {
        let founders = partition.replicas.iter().filter(|it| it.founding && self.health.is_up(it.node)).count();
        let can_elect = founders * 2 > partition.settled_nodes().count();
        !self.health.has_majority(partition.settled_nodes()) || (!can_elect && self.timeouts.is_overdue(partition))
    }

    fn load(&mut self, node: NodeId) -> &mut ProjectedLoad {
        self.loads.get_mut(&node).expect("replicas lie on known nodes")
    }
}
