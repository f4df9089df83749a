//! Reading from followers. One serves what it has applied, and only while it can count on hearing of more. Whatever it
//! cannot serve, it leaves to the leader.

use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::FetchFrom;
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, NodeId, ServerError};
use corelog_runtime::Io;

use crate::partition::replica::HostedPartition;
use crate::partition::replicas::{Scope, hint};

/// How long a follower may take to apply what its leader has announced as committed.
const MAX_LAG: Duration = Duration::from_secs(1);

/// What a replica holds once it has been read as a follower.
#[derive(Default)]
pub(crate) struct FollowerState {
    /// A commit index of the leader, and since when the replica has had to reach it.
    goal: (Index, Duration),
    /// The entry whose commit it has last asked to hear of.
    awaited: Index,
}

pub(super) fn is_in_rack(node: NodeId, rack: &str, view: &View) -> bool {
    view.node(node).is_some_and(|node| node.registration.rack.as_deref() == Some(rack))
}

/// The replica, if it follows and a reader who waits at it would get the partition's next records.
pub(super) fn current<'a, I: Io>(group: ConsensusGroupId, scope: &'a mut Scope<I>) -> Option<&'a HostedPartition> {
    let (me, now) = (scope.replicas.me, scope.ctx.now);
    // A leader drops a removed replica without a word, so only current metadata can tell that it has not.
    let stays = !scope.replicas.is_cut_off && scope.view.partition(group)?.members().any(|member| member.node == me);
    let is_fit = stays && !scope.ctx.is_slow(me);
    let hosted = scope.replicas.groups.get_mut(group).filter(|hosted| is_fit && hosted.follows())?;
    let goal = &mut hosted.machine.follower.get_or_insert_default().goal;
    if hosted.applied >= goal.0 {
        *goal = (hosted.leader_commit, now);
    }
    (hosted.applied >= goal.0 || now < goal.1 + MAX_LAG).then_some(&*hosted)
}

/// Whether a current follower has records at this offset, or will have once they are committed.
pub(super) fn can_serve(hosted: &HostedPartition, from: FetchFrom) -> bool {
    let state = &hosted.machine.state;
    (state.start()..=state.end().max(hosted.appended_end)).contains(&from.offset)
        && state.gap_at(from.offset).is_none()
        && from.term <= Some(hosted.raft.term())
}

/// Call it when a reader waits at a replica. A follower with uncommitted entries asks to hear of the next commit at once.
pub(super) fn await_commit<I: Io>(group: ConsensusGroupId, scope: &mut Scope<I>) {
    let Some(hosted) = scope.replicas.groups.get_mut(group).filter(|hosted| hosted.follows()) else { return };
    let (commit, follower) = (hosted.raft.commit(), hosted.machine.follower.get_or_insert_default());
    if commit < hosted.raft.last() && follower.awaited <= commit {
        tracing::debug!(target: "branch", "a follower awaits a commit");
        follower.awaited = commit.next();
        scope.replicas.groups.step(group, scope.ctx, |raft, cx| raft.await_commit(cx));
    }
}

/// At a leader: the referral to a follower in `rack` that keeps up, is not slow and is there to stay, if there is one.
pub(super) fn referral<I: Io>(hosted: &HostedPartition, rack: &str, scope: &Scope<I>) -> Option<ServerError> {
    let view = scope.view;
    let partition = view.partition(hosted.group)?;
    let is_fit = |node: &NodeId| {
        is_in_rack(*node, rack, view) && view.nodes.is_active(*node) && partition.leaver() != Some(*node)
    };
    let fit = || hosted.raft.in_sync().map(|member| member.node).filter(is_fit).filter(|it| !scope.ctx.is_slow(*it));
    let node = fit().nth((hosted.group.0 as usize).checked_rem(fit().count())?)?;
    let text = format!("node {node} has a replica in the reader's rack; fetch there");
    let mut error = ServerError::new(ErrorCode::NearerReplica, text);
    error.leader = Some(hint(&view.node(node)?.registration, partition));
    Some(error)
}
