//! What the nodes that are gone take with them.

use std::collections::{BTreeMap, BTreeSet};

use corelog_metadata::View;
use corelog_protocol::{NodeId, QualifiedName};

/// What a cluster may lose if only some of its nodes are left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// The other nodes.
    pub nodes: Vec<NodeId>,
    /// Whether they could have committed changes of the metadata that no survivor has.
    pub metadata_at_risk: bool,
    /// How many partitions have every committed entry on some survivor.
    pub intact: u64,
    /// By topic, the partitions whose other replicas could have committed entries that no survivor has.
    pub at_risk: BTreeMap<QualifiedName, Vec<u32>>,
    /// By topic, the partitions that have no replica on a survivor.
    pub emptied: BTreeMap<QualifiedName, Vec<u32>>,
}

impl Losses {
    pub(super) fn of(view: &View, survivors: &BTreeSet<NodeId>) -> Self {
        let is_lost = |node: &NodeId| !survivors.contains(node);
        let voters = view.metadata_members().0;
        let mut losses = Self {
            nodes: view.nodes().map(|node| node.registration.id).filter(is_lost).collect(),
            metadata_at_risk: voters.iter().filter(|(node, _)| is_lost(node)).count() * 2 > voters.len(),
            ..Self::default()
        };
        for topic in view.topics() {
            for (number, partition) in (0..).zip(&topic.partitions) {
                let placed = partition.replicas.len();
                let list = match partition.replicas.iter().filter(|replica| is_lost(&replica.node)).count() {
                    lost if lost == placed => &mut losses.emptied,
                    lost if lost * 2 > placed => &mut losses.at_risk,
                    _ => {
                        losses.intact += 1;
                        continue;
                    }
                };
                list.entry(topic.name.clone()).or_default().push(number);
            }
        }
        losses
    }
}
