//! What the nodes that are gone take with them.

use std::collections::{BTreeMap, BTreeSet};

use corelog_metadata::{Replica, View};
use corelog_protocol::{ConsensusGroupId, NodeId, QualifiedName, ReplicaId};

use super::report::{LogSummary, SurvivorReport};

/// What a cluster may lose if only some of its nodes are left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// The other nodes.
    pub nodes: Vec<NodeId>,
    /// Whether they could have committed changes of the metadata that no survivor has.
    pub metadata_at_risk: bool,
    /// Whether the cluster has users. They lose their tokens and are locked, and root loses its password.
    pub logins_reset: bool,
    /// How many partitions have every committed entry on some survivor.
    pub intact: u64,
    /// By topic, the partitions whose other replicas could have committed entries that no survivor has.
    pub at_risk: BTreeMap<QualifiedName, Vec<u32>>,
    /// By topic, the partitions of which no survivor has a copy.
    pub emptied: BTreeMap<QualifiedName, Vec<u32>>,
    /// The groups of which a survivor has a log that the metadata does not know. It is not served, and stays on disk
    /// until it is [discarded](crate::Stranded).
    pub stranded: BTreeSet<ConsensusGroupId>,
}

impl Losses {
    /// Whether offsets of this partition may have been given out that no survivor has.
    pub(super) fn has_hit(&self, topic: &QualifiedName, partition: u32) -> bool {
        let mut lists = [&self.at_risk, &self.emptied].into_iter().filter_map(|list| list.get(topic));
        lists.any(|numbers| numbers.binary_search(&partition).is_ok())
    }

    /// A survivor that is not among those `heard` is taken to have what is placed on it.
    pub(super) fn of(view: &View, survivors: &BTreeSet<NodeId>, heard: &[SurvivorReport]) -> Self {
        let is_lost = |node: &NodeId| !survivors.contains(node);
        let unheard: BTreeSet<_> = survivors.iter().filter(|node| heard.iter().all(|it| it.node != **node)).collect();
        let logs = || heard.iter().flat_map(|report| &report.logs);
        let whole = || logs().filter(|log| log.is_whole());
        let doubtful: BTreeSet<_> = heard.iter().flat_map(|report| report.doubtful(heard)).collect();
        let votes: BTreeMap<_, _> =
            whole().map(|log| (log.replica, log.votes() && !doubtful.contains(&log.replica))).collect();
        // Whether a replica is left and votes, or `None` if it is not left.
        let left = |node: NodeId, replica: ReplicaId| {
            if unheard.contains(&node) { Some(true) } else { votes.get(&replica).copied() }
        };
        let mut latest = BTreeMap::<_, &LogSummary>::new();
        for log in whole() {
            let best = latest.entry(log.group).or_insert(log);
            if log.recency() > best.recency() {
                *best = log;
            }
        }
        // The metadata says who is meant to vote. A group's own log may not have got there yet.
        let was_outvoted = |group: ConsensusGroupId| {
            let voters = latest.get(&group).into_iter().flat_map(|log| &log.voters);
            is_majority(voters.map(|voter| left(voter.node, voter.replica) != Some(true)))
        };

        let meant = view.nodes.metadata_members().0;
        let mut losses = Self {
            nodes: view.nodes().map(|node| node.registration.id).filter(is_lost).collect(),
            metadata_at_risk: was_outvoted(ConsensusGroupId::METADATA)
                || is_majority(meant.iter().map(|&(node, replica)| left(node, replica) != Some(true))),
            logins_reset: view.access.requires_login(),
            stranded: logs()
                .filter(|log| view.topics.has_no_trace_of(log.group, log.replica))
                .map(|log| log.group)
                .collect(),
            ..Self::default()
        };
        let left = |copy: &Replica| left(copy.node, copy.id);
        for topic in view.topics() {
            for (number, partition) in (0..).zip(&topic.partitions) {
                // During a move, the members before it or those after it may have committed the last entries.
                let could_commit_without = |end| {
                    let members = partition.replicas.iter().filter(|copy| Some(copy.node) != end);
                    is_majority(members.map(|copy| left(copy) != Some(true)))
                };
                let list = if partition.replicas.iter().all(|copy| left(copy).is_none()) {
                    &mut losses.emptied
                } else if was_outvoted(partition.group)
                    || could_commit_without(partition.joiner())
                    || could_commit_without(partition.leaver())
                {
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

#[cfg(test)]
mod tests {
    use corelog_consensus::Member;
    use corelog_metadata::{BootstrapConfig, Metadata};
    use corelog_protocol::messages::{Formats, Registration};
    use corelog_protocol::{ClusterId, DirectoryId, Revision};

    use super::*;

    /// What node 5 of five reports if nodes 1 and 2 are lost, and its log names these voters.
    fn is_metadata_at_risk(voters: &[u32]) -> bool {
        let founder = |id| Registration {
            id: NodeId(id),
            directory: DirectoryId(id.into()),
            shards: 1,
            address: format!("node{id}:1"),
            peer_address: format!("node{id}:2"),
            kafka_address: None,
            rack: None,
            formats: Formats::CURRENT,
        };
        let metadata =
            Metadata::found(&BootstrapConfig { cluster: ClusterId(1), founders: (1..=5).map(founder).collect() });
        let log = LogSummary {
            group: ConsensusGroupId::METADATA,
            replica: ReplicaId(5),
            term: 1,
            voters: voters.iter().map(|&id| Member { replica: ReplicaId(id.into()), node: NodeId(id) }).collect(),
            voters_since: 0,
            base: (0, 0),
            terms: Vec::new(),
            last: 0,
            applied: 0,
        };
        let report = SurvivorReport {
            node: NodeId(5),
            directory: DirectoryId(5),
            incarnation: Default::default(),
            nonce: 0,
            time: 0,
            survivors: BTreeMap::new(),
            metadata_replica: log.replica,
            committed: Revision(0),
            revision: Revision(0),
            metadata: Vec::new(),
            logs: vec![log],
            uncertainty: None,
        };
        Losses::of(metadata.view(), &[3, 4, 5].map(NodeId).into(), &[report]).metadata_at_risk
    }

    #[test]
    fn voters_that_are_yet_to_be_promoted_do_not_count() {
        assert!(!is_metadata_at_risk(&[1, 2, 3, 4, 5]));
        assert!(is_metadata_at_risk(&[1, 2, 5]));
        assert!(is_metadata_at_risk(&[1, 2, 3]));
    }
}
