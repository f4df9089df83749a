//! What the clients have been told, kept plainly. Each method panics on news that contradicts it.

mod deletions;
mod groups;
mod kafka_groups;
mod records;
mod table;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use deletions::{Limit, Purge};
pub(super) use groups::{Groups, Ownership};
pub(super) use kafka_groups::{KafkaGroups, Tenure};
pub(super) use records::{Records, TopicKey, records_in};
use table::TableModel;

#[derive(Default)]
pub(super) struct Model {
    pub records: Records,
    pub table: TableModel,
    pub groups: Groups,
    pub kafka_groups: KafkaGroups,
    /// The topic and the partition of each consensus group.
    consensus_groups: BTreeMap<u64, (TopicKey, u32)>,
    ids: BTreeSet<(&'static str, u128)>,
}

impl Model {
    /// The cluster has given out an id.
    pub fn issued(&mut self, kind: &'static str, id: impl Into<u128>) {
        let id = id.into();
        assert!(self.ids.insert((kind, id)), "{kind} id {id} was given twice");
    }

    /// A partition was described as this consensus group.
    pub fn placed(&mut self, topic: TopicKey, partition: u32, group: u64) {
        let first = *self.consensus_groups.entry(group).or_insert((topic, partition));
        assert_eq!(first, (topic, partition), "consensus group {group} was given twice");
        self.records.placed(topic, partition, group);
    }
}
