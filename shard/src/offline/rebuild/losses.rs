//! What the nodes that are gone take with them.

use std::collections::{BTreeMap, BTreeSet};

use corelog_metadata::{Replica, View};
use corelog_protocol::{NodeId, QualifiedName};

use super::testimony::Testimony;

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
    /// By topic, the partitions of which no survivor has a copy.
    pub emptied: BTreeMap<QualifiedName, Vec<u32>>,
}

impl Losses {
    /// A survivor that is not among those `heard` is taken to have what is placed on it.
    pub(super) fn of(view: &View, survivors: &BTreeSet<NodeId>, heard: &[Testimony]) -> Self {
        let is_lost = |node: &NodeId| !survivors.contains(node);
        let unheard: BTreeSet<_> = survivors.iter().filter(|node| heard.iter().all(|it| it.node != **node)).collect();
        let whole = heard.iter().flat_map(|testimony| &testimony.logs).filter(|log| log.is_whole());
        let votes: BTreeMap<_, _> = whole.map(|log| (log.replica, log.voter)).collect();
        // Whether a replica is left and votes, or `None` if it is not left.
        let left =
            |copy: &Replica| if unheard.contains(&copy.node) { Some(true) } else { votes.get(&copy.id).copied() };

        let voters = view.metadata_members().0;
        let mut losses = Self {
            nodes: view.nodes().map(|node| node.registration.id).filter(is_lost).collect(),
            metadata_at_risk: is_majority(voters.iter().map(|(node, _)| is_lost(node))),
            ..Self::default()
        };
        for topic in view.topics() {
            for (number, partition) in (0..).zip(&topic.partitions) {
                // During a move, the members before it or those after it may have committed the last entries.
                let could_commit_without = |end| {
                    let members = partition.replicas.iter().filter(|copy| Some(copy.node) != end);
                    is_majority(members.map(|copy| left(copy) != Some(true)))
                };
                let list = if partition.replicas.iter().all(|copy| left(copy).is_none()) {
                    &mut losses.emptied
                } else if could_commit_without(partition.joiner()) || could_commit_without(partition.leaver()) {
                    &mut losses.at_risk
                } else {
                    losses.intact += 1;
                    continue;
                };
                list.entry(topic.name.clone()).or_default().push(number);
            }
        }
        losses
    }
}

fn is_majority(members: impl Iterator<Item = bool>) -> bool {
    members.map(|counts| if counts { 1 } else { -1 }).sum::<i32>() > 0
}
