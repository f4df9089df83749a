//! The state that a cluster goes on from when entries are lost: after a rebuild, or with the last write of every voter.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_protocol::messages::NodeState;
use corelog_protocol::{ConsensusGroupId, NodeId, ReplicaId, Revision};

use crate::counters::Counters;
use crate::{Metadata, Partition, Replica, Result, View};

/// More ids of one kind than lost entries can have given out. Producer ids have room for 191 such leaps.
pub(crate) const ID_LEAP: u64 = 1 << 32;
/// More entries than can have been lost. Epochs are revisions, so they leap too.
const REVISION_LEAP: u64 = 1 << 40;
/// What ids and revisions leap on top of that for each second, so that a later rebuild from the same state starts higher.
const PER_SECOND: u64 = 1 << 16;
/// The same for producer ids, which have only 40 bits.
const PRODUCERS_PER_SECOND: u64 = 1 << 7;
/// More producer ids than the writes in flight at a crash can have given out.
const PRODUCERS_IN_A_WRITE: u64 = 1 << 20;

impl Metadata {
    /// Goes on with the data of `survivors` alone, who must be nodes of the cluster. Equal states give equal results.
    ///
    /// Every other node is removed with its replicas, and no survivor is draining any more. A partition without a
    /// replica on a survivor gets one, all members leave their groups, and every counter leaps ahead: the
    /// further, the more `seconds` have passed since the last rebuild. No password or token is trusted any more.
    pub fn outlive(&mut self, survivors: &BTreeSet<NodeId>, seconds: u32) -> Result<()> {
        let view = &mut self.view;
        if survivors.is_empty() || !survivors.iter().all(|survivor| view.node(*survivor).is_some()) {
            refuse!(InvalidArgument, "a survivor is not a node of the cluster; check the ids");
        }
        let seconds = u64::from(seconds);
        view.revision.0 += REVISION_LEAP + seconds * PER_SECOND;
        let ids = ID_LEAP + seconds * PER_SECOND;
        view.leap(ids, ID_LEAP + seconds * PRODUCERS_PER_SECOND);
        view.raise_generations(|generation| generation + ids);
        view.access.distrust(view.revision);
        self.log_checksum = None;
        view.drop_lost_replicas(survivors);
        for (id, node) in Arc::make_mut(&mut view.nodes) {
            node.state = if survivors.contains(id) { NodeState::Active } else { NodeState::Removing };
        }
        // A survivor may have gone back to an older release since it registered.
        let format = view.format;
        for lost in view.emptied_nodes().collect::<Vec<_>>() {
            view.forget_node(lost)?;
        }
        view.format = format;
        // The survivors could not start from a state that passes a limit.
        Self::restore(&self.snapshot()).map(drop)
    }

    /// Passes the entry at `revision`, which says that those before `next` may have been committed and are lost. Nothing
    /// that they gave out is given out again, and commands are refused until the log has passed `next`.
    pub fn skip_lost(&mut self, revision: Revision, next: Revision) {
        self.skip(revision.max(next));
        self.view.leap(ID_LEAP, PRODUCERS_IN_A_WRITE);
        // No generation is ever above the revision, so those that were lost are below this one.
        let revision = self.view.revision;
        self.view.raise_generations(|_| revision.0);
        self.view.forget_changes();
    }
}

impl View {
    /// Whether a rebuild has gone back to before this replica was made. It never runs again, and is never retired.
    pub fn is_stranded(&self, group: ConsensusGroupId, replica: ReplicaId) -> bool {
        self.counters.replica.has_given(replica.0) && self.has_no_trace_of(group, replica)
    }

    /// Whether this is a partition's replica that is neither placed nor retired.
    pub fn has_no_trace_of(&self, group: ConsensusGroupId, replica: ReplicaId) -> bool {
        let is_placed = self.locate(group).is_some_and(|(topic, number)| {
            topic.partitions[number as usize].replicas.iter().any(|placed| placed.id == replica)
        });
        group != ConsensusGroupId::METADATA && !is_placed && !self.is_retired(replica)
    }

    /// The replica ids that are passed over are not retired. That would delete the logs that lost entries have made.
    fn leap(&mut self, ids: u64, producers: u64) {
        self.placement_revision = self.revision;
        let Counters { consensus_group, replica, topic, stream, consumer_group, member, producer } = &mut self.counters;
        for counter in [consensus_group, replica, topic, stream, consumer_group, member] {
            counter.skip(ids);
        }
        producer.skip(producers);
        // Lost entries may have raised fences past the epochs that members hold.
        for session in self.sessions().collect::<Vec<_>>() {
            self.leave(session, &mut Vec::new()).expect("a member can leave");
        }
        self.void_shared_epochs();
    }

    fn raise_generations(&mut self, raised: impl Fn(u64) -> u64) {
        for id in self.groups.iter().map(|group| group.id).collect::<Vec<_>>() {
            let group = self.groups.known_mut(id);
            group.generation = raised(group.generation);
        }
    }

    /// A partition that loses a replica gives up its move. One that loses all gets a new one, on each survivor in turn.
    fn drop_lost_replicas(&mut self, survivors: &BTreeSet<NodeId>) {
        let is_left = |replica: &Replica| survivors.contains(&replica.node);
        let is_hit = |partition: &Partition| !partition.replicas.iter().all(is_left);
        let affected = self.topics().filter(|topic| topic.partitions.iter().any(is_hit)).map(|topic| topic.id);
        let (mut homes, mut lost) = (survivors.iter().copied().cycle(), Vec::new());
        for id in affected.collect::<Vec<_>>() {
            let mut topic = Arc::unwrap_or_clone(self.topics.remove(id));
            topic.changed = self.revision;
            for partition in topic.partitions.iter_mut().filter(|partition| is_hit(partition)) {
                let (mut left, gone): (Vec<_>, Vec<_>) = partition.replicas.iter().copied().partition(is_left);
                if left.is_empty() {
                    let id = ReplicaId(self.counters.replica.take());
                    left.extend(homes.next().map(|node| Replica { node, id, founding: false }));
                }
                lost.extend(gone.iter().map(|replica| replica.id));
                (partition.replicas, partition.moving, partition.revised) = (left.into(), None, self.revision);
            }
            self.topics.insert(Arc::new(topic));
        }
        self.retired.extend(lost);
    }
}
