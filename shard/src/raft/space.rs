//! What a group does when disks fill. Records stop first, and then commits and claims. The rest is a reserve for
//! elections and deletions, which no client can spend.

use corelog_consensus::Member;
use corelog_protocol::Index;
use corelog_runtime::Io;

use super::replica::HostedReplica;
use crate::context::ShardContext;

/// What clients add to a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteKind {
    Records,
    /// Commits and claims of consumer groups.
    Commits,
}

/// Whether a leader may take more of a [`WriteKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Enough,
    /// The leader's disk is full, but a majority has room without it. This member should lead.
    Elsewhere(Member),
    /// A disk is full, and the disks with room make no majority.
    Lacking,
}

impl<M> HostedReplica<M> {
    /// Whether this leader may accept a write of `kind`.
    pub fn space<I: Io>(&self, kind: WriteKind, ctx: &ShardContext<I>) -> Space {
        let (me, voters) = (self.raft.me(), &self.raft.membership().voters);
        let count = |room| voters.iter().filter(|voter| self.has_room_for(kind, **voter, ctx) == Some(room)).count();
        if count(false) > 0 && count(true) <= voters.len() / 2 {
            Space::Lacking
        } else if self.has_room_for(kind, me, ctx) == Some(true) {
            Space::Enough
        } else {
            let successor =
                self.raft.in_sync().find(|voter| *voter != me && self.has_room_for(kind, *voter, ctx) == Some(true));
            successor.map_or(Space::Lacking, Space::Elsewhere)
        }
    }

    /// Whether the entries from `from` on may go to a follower. A follower whose disk is full gets only the records
    /// that were accepted before it filled and cannot be committed without it. Once it has no room for commits either,
    /// it gets only what leads up to a deletion or cannot be committed without it, and no committed chunks.
    pub(super) fn may_send<I: Io>(&self, to: Member, from: Index, ctx: &ShardContext<I>) -> bool {
        let lacks_room = |kind| self.has_room_for(kind, to, ctx) == Some(false);
        let is_needed = |kind| self.space(kind, ctx) == Space::Lacking;
        if from <= self.last_records {
            !lacks_room(WriteKind::Records) || (from > self.raft.commit() && is_needed(WriteKind::Records))
        } else {
            !lacks_room(WriteKind::Commits)
                || (self.last_chunk < from && (from <= self.last_deletion || is_needed(WriteKind::Commits)))
        }
    }

    /// Whether a member has room for writes of `kind`. `None` if it is out of reach.
    pub fn has_room_for<I: Io>(&self, kind: WriteKind, member: Member, ctx: &ShardContext<I>) -> Option<bool> {
        let peer = || ctx.links.connected(member.node, self.slot).map(|link| link.peer);
        match (kind, member == self.raft.me()) {
            (WriteKind::Records, true) => Some(ctx.store.has_room()),
            (WriteKind::Commits, true) => Some(ctx.store.has_room_for_commits()),
            (WriteKind::Records, false) => peer().map(|peer| !ctx.links.is_full(peer)),
            (WriteKind::Commits, false) => peer().map(|peer| !ctx.links.refuses_commits(peer)),
        }
    }
}
