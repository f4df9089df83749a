//! Doubts: entries that a replica may have acknowledged, but whose write was unreadable after a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use corelog_consensus::{Doubt, HardState, Member, Position, Replica};
use corelog_metadata::View;
use corelog_protocol::messages::{FORMAT_2, NodeState};
use corelog_protocol::{ConsensusGroupId, Index, NodeId, Offset, Slot, Term};
use corelog_runtime::Io;
use corelog_store::{DoubtfulTail, RecoveredLog, Store};

use super::groups::RaftGroups;
use crate::context::ShardContext;

const REPORT_INTERVAL: Duration = Duration::from_secs(30);
/// How long a request to replace a node's data directory counts. The new directory repeats it many times within this.
const REPLACEMENT_TIME: Duration = Duration::from_secs(5);
/// A node that is being removed may only be restarting, so its copy is given up once it has been away this long.
const REMOVAL_GRACE: Duration = Duration::from_secs(10);

/// Writes each doubtful tail into its replica's state. Call it after opening a store and before its first flush, which
/// makes the truncation durable.
pub fn record_doubts<I: Io>(store: &mut Store<I>, logs: &mut [RecoveredLog], format: u16) {
    let mut doubtful = 0;
    for log in logs {
        let Some(DoubtfulTail { last_index, last_term, end_offset }) = log.doubtful.take() else { continue };
        // A state that does not parse is reported when its replica starts.
        let Ok(mut state) = HardState::decode(&log.state) else { continue };
        let last = Position { index: Index(last_index), term: Term(last_term) };
        state.drop_tail(Index(log.last_index), last.index);
        if format >= FORMAT_2 {
            // The metadata gives out revisions where a partition gives out offsets.
            let is_metadata = log.id.group == ConsensusGroupId::METADATA.0;
            state.add_doubt(Doubt { last, end_offset: Offset(if is_metadata { last_index + 1 } else { end_offset }) });
        }
        log.state = state.encode();
        store.set_state(log.id, log.state.clone());
        doubtful += 1;
    }
    if doubtful > 0 {
        tracing::warn!(
            "the last write before this start is torn or has rotted, in {doubtful} of this shard's logs; they take \
             those entries from other replicas if any has them"
        );
    }
}

/// The groups whose elections wait for a voter that may hold the last copy of some entries.
#[derive(Default)]
pub(crate) struct BlockedElections {
    groups: BTreeSet<ConsensusGroupId>,
    /// The nodes for which a new data directory asks to be admitted, and until when that counts.
    replaced: BTreeMap<NodeId, Duration>,
    /// Since when each awaited node that is being removed has had no link, and a slot on that link.
    absent_since: BTreeMap<NodeId, (Duration, Slot)>,
    report_at: Duration,
}

impl BlockedElections {
    /// Call it whenever the group is processed.
    pub(super) fn note(&mut self, group: ConsensusGroupId, raft: &Replica) {
        if !raft.awaited_voters().is_empty() && self.groups.insert(group) {
            tracing::debug!(target: "branch", group = group.0, "an election waits because of doubts");
        }
    }

    pub fn note_replacement(&mut self, node: NodeId, now: Duration) {
        self.replaced.insert(node, now + REPLACEMENT_TIME);
    }

    /// The awaited voters whose disks the operator has given up. Warns periodically of other absent voters.
    pub(super) fn lost_voters<I: Io, M>(
        &mut self,
        groups: &RaftGroups<M>,
        view: &View,
        ctx: &ShardContext<I>,
    ) -> Vec<(ConsensusGroupId, Member)> {
        self.replaced.retain(|_, until| *until > ctx.now);
        self.absent_since.retain(|node, (_, slot)| ctx.links.connected(*node, *slot).is_none());
        let (mut lost, mut absent) = (Vec::new(), BTreeSet::new());
        for (group, hosted) in take(&mut self.groups).into_iter().filter_map(|id| Some((id, groups.get(id)?))) {
            for voter in hosted.raft.awaited_voters() {
                let is_linked = ctx.links.connected(voter.node, hosted.slot).is_some();
                let is_removed = view.node(voter.node).is_some_and(|node| node.state == NodeState::Removing)
                    && !is_linked
                    && self.absent_since.entry(voter.node).or_insert((ctx.now, hosted.slot)).0 + REMOVAL_GRACE
                        <= ctx.now;
                let is_leaving = is_removed || self.replaced.contains_key(&voter.node);
                if view.topics.is_retired(voter.replica) || (is_leaving && !is_linked) {
                    lost.push((group, voter));
                } else if !is_linked {
                    absent.insert(voter.node.0);
                }
            }
        }
        if !absent.is_empty() && ctx.now >= self.report_at {
            self.report_at = ctx.now + REPORT_INTERVAL;
            tracing::warn!(
                "elections wait for the nodes {absent:?}, which may hold the last copy of entries that are unreadable \
                 here; start them, or if they are gone for good, replace their disks or remove them"
            );
        }
        lost
    }
}
