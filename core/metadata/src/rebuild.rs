//! The state that a cluster goes on from when it is rebuilt from its survivors.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_protocol::messages::{EnrollNode, Registration};
use corelog_protocol::{DirectoryId, NodeId, ReplicaId};

use crate::counters::Counters;
use crate::{Metadata, Partition, Replica, Result, View};

/// More ids of one kind than lost entries can have given out. Producer ids have room for 255 such leaps.
const ID_LEAP: u64 = 1 << 32;
/// More entries than can have been lost. Epochs are revisions, so they leap too.
const REVISION_LEAP: u64 = 1 << 40;

impl Metadata {
    /// Goes on with the data of `survivors` alone, who must be nodes of the cluster. Equal states give equal results.
    ///
    /// Every other node stays, as if its disk had been replaced, until it comes back empty or is removed. A partition
    /// without a replica on a survivor gets one, all members leave their groups, and every counter leaps ahead.
    pub fn outlive(&mut self, survivors: &BTreeSet<NodeId>) -> Result<()> {
        let view = &mut self.view;
        if survivors.is_empty() || !survivors.iter().all(|survivor| view.node(*survivor).is_some()) {
            refuse!(InvalidArgument, "a survivor is not a node of the cluster; check the ids");
        }
        view.leap();
        for session in view.sessions().collect::<Vec<_>>() {
            view.leave(session, &mut Vec::new())?;
        }
        view.rehome(survivors);
        let lost = view.nodes().map(|node| &node.registration).filter(|node| !survivors.contains(&node.id));
        for node in lost.cloned().collect::<Vec<_>>() {
            // No disk has this id, since real ones are random.
            let directory = DirectoryId(u128::from(view.revision.0) << 32 | u128::from(node.id.0));
            view.enroll(EnrollNode { node: Registration { directory, ..node }, fresh: true })?;
        }
        // The survivors could not start from a state that passes a limit.
        Self::restore(&self.snapshot()).map(drop)
    }
}

impl View {
    fn leap(&mut self) {
        self.revision.0 += REVISION_LEAP;
        self.placement_revision = self.revision;
        let Counters { consensus_group, replica, topic, stream, consumer_group, member, producer } = &mut self.counters;
        for counter in [consensus_group, topic, stream, consumer_group, member, producer] {
            counter.skip(ID_LEAP);
        }
        self.retired.extend_ranges([replica.skip(ID_LEAP)]);
        for id in self.groups.iter().map(|group| group.id).collect::<Vec<_>>() {
            self.groups.known_mut(id).generation += ID_LEAP;
        }
    }

    /// Moves the first replica of each partition that has none on a survivor to one of those, in turn.
    fn rehome(&mut self, survivors: &BTreeSet<NodeId>) {
        let is_gone = |partition: &Partition| partition.replicas.iter().all(|copy| !survivors.contains(&copy.node));
        let affected = self.topics().filter(|topic| topic.partitions.iter().any(is_gone)).map(|topic| topic.id);
        let (mut homes, mut former) = (survivors.iter().copied().cycle(), Vec::new());
        for id in affected.collect::<Vec<_>>() {
            let mut topic = Arc::unwrap_or_clone(self.topics.remove(id));
            topic.changed = self.revision;
            for (partition, node) in topic.partitions.iter_mut().filter(|it| is_gone(it)).zip(&mut homes) {
                let (first, id) = (&mut partition.replicas[0], ReplicaId(self.counters.replica.take()));
                former.push(std::mem::replace(first, Replica { node, id, founding: false }).id);
            }
            self.topics.insert(Arc::new(topic));
        }
        self.retired.extend(former);
    }
}
