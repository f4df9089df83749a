//! What each node will hold once the moves under way, and those just planned, have ended.

use std::collections::BTreeMap;

use corelog_protocol::NodeId;
use corelog_protocol::messages::Move;

use super::patience::Patience;
use crate::limits::MOVES;
use crate::topics::placement::racks;
use crate::{Condition, Health, Partition, Topic, View};

/// The replicas that may be moving to one node at one time.
const MOVES_PER_NODE: u32 = 32;

pub(super) struct Outlook<'a> {
    pub view: &'a View,
    pub health: &'a Health,
    pub patience: &'a Patience,
    pub balance: bool,
    pub hosts: BTreeMap<NodeId, Host>,
    moves: usize,
}

#[derive(Default)]
pub(super) struct Host {
    pub rack: usize,
    /// Whether it is active and up, with room on its disk.
    pub is_open: bool,
    pub replicas: i64,
    pub leaders: i64,
    /// Its replicas of the topic that is being looked at.
    pub of_topic: i64,
    /// The partitions of that topic that it is to lead.
    pub leaders_of_topic: i64,
    incoming: u32,
}

impl<'a> Outlook<'a> {
    pub fn new(view: &'a View, health: &'a Health, patience: &'a Patience, balance: bool) -> Self {
        let loads = view.topics.loads().0.iter().zip(racks(view));
        let hosts = loads.map(|((&node, load), rack)| {
            let is_open = view.is_active(node) && health.of(node) == Condition::Up;
            let (replicas, leaders) = (load.total.replicas.into(), load.total.leaders.into());
            (node, Host { rack, is_open, replicas, leaders, ..Host::default() })
        });
        let mut outlook =
            Self { view, health, patience, balance, hosts: hosts.collect(), moves: view.topics.move_count() };
        for partition in view.topics.moving() {
            partition.leaver().into_iter().for_each(|node| outlook.host(node).replicas -= 1);
            if let Some(node) = partition.joiner().filter(|_| !outlook.seems_stuck(partition)) {
                outlook.host(node).incoming += 1;
            }
            outlook.count_leader(partition.replicas[0].node, partition.preferred());
        }
        outlook
    }

    /// Counts the topic whose partitions come next.
    pub fn enter(&mut self, topic: &Topic) {
        self.hosts.values_mut().for_each(|host| (host.of_topic, host.leaders_of_topic) = (0, 0));
        for partition in &topic.partitions {
            partition.members().for_each(|replica| self.host(replica.node).of_topic += 1);
            self.host(partition.preferred()).leaders_of_topic += 1;
        }
    }

    pub fn has_room_for(&self, moving: Move) -> bool {
        self.moves < MOVES && moving.to.is_none_or(|node| self.hosts[&node].incoming < MOVES_PER_NODE)
    }

    pub fn count_move(&mut self, partition: &Partition, moving: Move) {
        self.moves += 1;
        for (node, change) in [(moving.from, -1), (moving.to, 1)] {
            let Some(host) = node.map(|node| self.host(node)) else { continue };
            host.replicas += change;
            host.of_topic += change;
            host.incoming += u32::from(change > 0);
        }
        if let Some(leader) = moving.from.filter(|node| *node == partition.preferred()) {
            self.count_leader(leader, moving.to.unwrap_or_else(|| partition.replicas[1].node));
        }
    }

    pub fn count_leader(&mut self, former: NodeId, next: NodeId) {
        for (node, change) in [(former, -1), (next, 1)] {
            let host = self.host(node);
            host.leaders += change;
            host.leaders_of_topic += change;
        }
    }

    /// A move that cannot end must not hold up others. Nothing tells a slow one from one whose partition has lost its
    /// majority with replaced disks, except that founders still have theirs.
    fn seems_stuck(&self, partition: &Partition) -> bool {
        let founders = partition.replicas.iter().filter(|it| it.founding && self.health.is_up(it.node)).count();
        let can_elect = founders * 2 > partition.settled_nodes().count();
        !self.health.has_majority(partition.settled_nodes()) || (!can_elect && self.patience.is_overdue(partition))
    }

    fn host(&mut self, node: NodeId) -> &mut Host {
        self.hosts.get_mut(&node).expect("replicas lie on known nodes")
    }
}
