//! How many replicas and preferred leaders each shard holds.

use std::collections::BTreeMap;

use corelog_protocol::limits::REPLICAS_PER_SHARD;
use corelog_protocol::{NodeId, Slot};

use super::Partition;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count {
    pub replicas: u32,
    pub leaders: u32,
}

/// What one node holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Load {
    pub total: Count,
    pub shards: Vec<Count>,
}

impl Load {
    pub fn new(shards: u16) -> Self {
        Self { total: Count::default(), shards: vec![Count::default(); shards.into()] }
    }

    pub fn shard_count(&self) -> u16 {
        self.shards.len() as u16
    }

    pub fn add(&mut self, slot: Slot, leads: bool) {
        for count in self.counts(slot) {
            count.replicas += 1;
            count.leaders += u32::from(leads);
        }
    }

    fn subtract(&mut self, slot: Slot, leads: bool) {
        for count in self.counts(slot) {
            count.replicas -= 1;
            count.leaders -= u32::from(leads);
        }
    }

    /// How many more replicas the node can take.
    pub fn room(&self) -> u64 {
        (u64::from(self.shard_count()) * u64::from(REPLICAS_PER_SHARD)).saturating_sub(self.total.replicas.into())
    }

    pub fn has_room_in(&self, slot: Slot) -> bool {
        self.shards[usize::from(slot.shard(self.shard_count()).0)].replicas < REPLICAS_PER_SHARD
    }

    pub fn is_within_limit(&self) -> bool {
        self.shards.iter().all(|shard| shard.replicas <= REPLICAS_PER_SHARD)
    }

    fn counts(&mut self, slot: Slot) -> [&mut Count; 2] {
        let shard = slot.shard(self.shard_count());
        [&mut self.total, &mut self.shards[usize::from(shard.0)]]
    }
}

/// The load of every node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Loads(pub BTreeMap<NodeId, Load>);

impl Loads {
    /// The same nodes, holding nothing.
    pub fn emptied(&self) -> Self {
        Self(self.0.iter().map(|(node, load)| (*node, Load::new(load.shard_count()))).collect())
    }

    pub fn add(&mut self, partitions: &[Partition]) {
        self.update(partitions, Load::add);
    }

    pub fn subtract(&mut self, partitions: &[Partition]) {
        self.update(partitions, Load::subtract);
    }

    pub fn are_within_limit(&self) -> bool {
        self.0.values().all(Load::is_within_limit)
    }

    fn update(&mut self, partitions: &[Partition], change: impl Fn(&mut Load, Slot, bool)) {
        for partition in partitions {
            for (position, replica) in partition.replicas.iter().enumerate() {
                let load = self.0.get_mut(&replica.node).expect("replicas lie on known nodes");
                change(load, partition.slot, position == 0);
            }
        }
    }
}
