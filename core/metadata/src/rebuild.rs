//! The state that a cluster goes on from when entries are lost: after a rebuild, or with the last write of every voter.

use std::collections::BTreeSet;
use std::sync::Arc;

use corelog_protocol::messages::NodeState;
use corelog_protocol::{NodeId, ReplicaId, Revision, UserId};

use crate::consumer_groups::{unread, void_shared_epochs};
use crate::counters::Counters;
use crate::{ConsumerGroups, Metadata, Partition, Replica, Result, Topics, View};

/// How far id counters leap: more than lost entries can have given out. Producer ids have room for 191 leaps.
pub(crate) const ID_LEAP: u64 = 1 << 32;
/// How far the revision leaps: more entries than can have been lost. Epochs are revisions, so they leap too.
const REVISION_LEAP: u64 = 1 << 40;
/// The extra leap of ids and revisions for each second, so that a later rebuild from the same state starts higher.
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
    pub fn rebuild_from(&mut self, survivors: &BTreeSet<NodeId>, seconds: u32) -> Result<()> {
        let view = &mut self.view;
        if survivors.is_empty() || !survivors.iter().all(|survivor| view.node(*survivor).is_some()) {
            refuse!(InvalidArgument, "a survivor is not a node of the cluster; check the ids");
        }
        let seconds = u64::from(seconds);
        view.revision.0 += REVISION_LEAP + seconds * PER_SECOND;
        let ids = ID_LEAP + seconds * PER_SECOND;
        leap(view, ids, ID_LEAP + seconds * PRODUCERS_PER_SECOND);
        raise_generations(&mut view.consumer_groups, |generation| generation + ids);
        view.access.distrust(view.revision);
        self.log_checksum = None;
        drop_lost_replicas(&mut view.topics, view.revision, survivors);
        for id in view.nodes().map(|node| node.registration.id).collect::<Vec<_>>() {
            view.nodes.set_state(id, if survivors.contains(&id) { NodeState::Active } else { NodeState::Removing });
        }
        // A survivor may have gone back to an older release since it registered.
        let format = view.nodes.format;
        for lost in view.emptied_nodes().collect::<Vec<_>>() {
            view.nodes.forget(&mut view.topics, view.revision, lost)?;
        }
        view.nodes.format = format;
        // The survivors could not start from a state that passes a limit.
        Self::restore(&self.snapshot()).map(drop)
    }

    /// Passes the entry at `revision`, which says that those before `next` may have been committed and are lost.
    /// Nothing that they gave out is given out again, and commands are refused until the log has passed `next`.
    pub fn skip_lost(&mut self, revision: Revision, next: Revision) {
        self.skip(revision.max(next));
        leap(&mut self.view, ID_LEAP, PRODUCERS_IN_A_WRITE);
        // No generation is ever above the revision, so those that were lost are below this one.
        let revision = self.view.revision;
        raise_generations(&mut self.view.consumer_groups, |_| revision.0);
        self.view.reset_journals();
    }

    /// Switches without waiting for the nodes' enrolments. Only for a rebuild, whose survivors all have `format`.
    pub fn switch_format(&mut self, format: u16) {
        self.view.nodes.format = self.view.nodes.format.max(format);
    }
}

/// The replica ids that are passed over are not retired. That would delete the logs that lost entries have made.
fn leap(view: &mut View, ids: u64, producers: u64) {
    view.topics.placement_revision = view.revision;
    let mut counters = Counters::of(view);
    let Counters { consensus_group, replica, topic, stream, consumer_group, member, producer } = &mut counters;
    [consensus_group, replica, topic, stream, consumer_group, member].into_iter().for_each(|counter| counter.skip(ids));
    producer.skip(producers);
    counters.install(view);
    // Lost entries may have raised fences past the epochs that members hold.
    let (groups, ctx) = view.consumer_groups_mut(UserId::NODE);
    for session in groups.sessions().collect::<Vec<_>>() {
        groups.leave(ctx, session).expect("a member can leave");
    }
    groups.changes.0.clear();
    void_shared_epochs(groups, ctx);
    groups.unread.renew(ctx.revision);
    unread::settle((groups, ctx));
}

fn raise_generations(groups: &mut ConsumerGroups, raised: impl Fn(u64) -> u64) {
    for id in groups.iter().map(|group| group.id).collect::<Vec<_>>() {
        let group = groups.known_mut(id);
        group.generation = raised(group.generation);
    }
}

/// A partition that loses a replica gives up its move. One that loses all gets a new one, on each survivor in turn.
fn drop_lost_replicas(topics: &mut Topics, now: Revision, survivors: &BTreeSet<NodeId>) {
    let is_left = |replica: &Replica| survivors.contains(&replica.node);
    let is_hit = |partition: &Partition| !partition.replicas.iter().all(is_left);
    let affected = topics.iter().filter(|topic| topic.partitions.iter().any(is_hit)).map(|topic| topic.id);
    let (mut homes, mut lost) = (survivors.iter().copied().cycle(), Vec::new());
    for id in affected.collect::<Vec<_>>() {
        let mut topic = Arc::unwrap_or_clone(topics.remove(id));
        topic.changed = now;
        for partition in topic.partitions.iter_mut().filter(|partition| is_hit(partition)) {
            let (mut left, gone): (Vec<_>, Vec<_>) = partition.replicas.iter().copied().partition(is_left);
            if left.is_empty() {
                let id = ReplicaId(topics.counters.replica.take());
                left.extend(homes.next().map(|node| Replica { node, id, founding: false }));
            }
            lost.extend(gone.iter().map(|replica| replica.id));
            (partition.replicas, partition.moving, partition.revised) = (left.into(), None, now);
        }
        topics.insert(Arc::new(topic));
    }
    topics.retired.extend(lost);
}
