//! The settings that the metadata holds for nodes, and that change while they run.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelog_protocol::NodeId;
use corelog_protocol::messages::SettingChange;

use super::Values::{self, Int, Long};
use super::{Declared, Definition, Pairs, setting_all};
use crate::limits::NODE_SETTING_VALUES;
use crate::{Nodes, Result};

const MOVE_RATE: &str = "leader.replication.throttled.rate";

const fn row(name: &'static str, values: Values, about: &'static str) -> Definition {
    Definition { name, values, default: None, about }
}

const fn threads(name: &'static str) -> Definition {
    row(name, Int(0, i32::MAX), "a hint: a node runs one thread for each shard")
}

/// In the order of their names. All are numbers.
pub const NODE_SETTINGS: &[Definition] = &[
    threads("background.threads"),
    row("follower.replication.throttled.rate", Long(0), "a hint: moves are limited at the nodes that send"),
    row(MOVE_RATE, Long(0), "the bytes a second that the node sends to replicas that move, if below --move-rate"),
    threads("log.cleaner.threads"),
    threads("num.io.threads"),
    threads("num.network.threads"),
    threads("num.recovery.threads.per.data.dir"),
    threads("num.replica.fetchers"),
    row("replica.alter.log.dirs.io.max.bytes.per.second", Long(0), "a hint: a node has one data directory"),
    row("sasl.kerberos.min.time.before.relogin", Long(i64::MIN), "it applies only to Kerberos"),
];

/// What has been declared for each node, and under `None` for all of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSettings(Arc<BTreeMap<Option<NodeId>, Declared>>);

impl NodeSettings {
    /// What has been declared for one node, or for all.
    pub fn of(&self, node: Option<NodeId>) -> Option<&Declared> {
        self.0.get(&node)
    }

    /// The most bytes a second that the node may send to replicas that move.
    pub fn move_rate(&self, node: NodeId) -> Option<u64> {
        [Some(node), None].into_iter().find_map(|node| self.of(node)?.number(MOVE_RATE)).map(|rate| rate as u64)
    }

    /// The settings of `nodes` after a change.
    pub fn changed(
        nodes: &Nodes,
        node: Option<NodeId>,
        replace: bool,
        changes: &[(String, SettingChange)],
    ) -> Result<Self> {
        if let Some(node) = node.filter(|node| nodes.get(*node).is_none()) {
            refuse!(NodeNotFound, "the cluster has no node {node}; check the id");
        }
        let mut all = (*nodes.settings.0).clone();
        let mut declared = all.remove(&node).filter(|_| !replace).unwrap_or_default();
        declared.change(NODE_SETTINGS, changes)?;
        all.extend((declared != Declared::default()).then_some((node, declared)));
        if all.values().map(|declared| declared.iter().len()).sum::<usize>() > NODE_SETTING_VALUES {
            refuse!(
                LimitExceeded,
                "the nodes would have over {NODE_SETTING_VALUES} settings; set them for all at once"
            );
        }
        Ok(Self(Arc::new(all)))
    }

    pub(crate) fn forget(&mut self, node: NodeId) {
        Arc::make_mut(&mut self.0).remove(&Some(node));
    }

    pub(crate) fn stored(&self) -> Vec<(Option<u32>, Pairs)> {
        self.0.iter().map(|(node, declared)| (node.map(|node| node.0), declared.pairs())).collect()
    }

    pub(crate) fn restore(nodes: &mut Nodes, stored: Vec<(Option<u32>, Pairs)>) -> Result<()> {
        for (node, pairs) in stored {
            nodes.settings = Self::changed(nodes, node.map(NodeId), true, &setting_all(&pairs))?;
        }
        Ok(())
    }
}
