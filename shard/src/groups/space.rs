//! What a group does when disks fill. Records stop first, and then commits and claims. What is left is for elections and
//! deletions, which no client can spend.

use corelog_consensus::Member;
use corelog_protocol::Index;
use corelog_runtime::Io;

use super::Hosted;
use crate::ports::Ports;

/// What clients add to a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    Records,
    /// Claims too.
    Commits,
}

/// Whether a leader may take more of a [`Load`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Enough,
    /// Its own disk is full, but a majority has room without it. This member should lead.
    Elsewhere(Member),
    /// A disk is full, and those that are not make no majority.
    Lacking,
}

impl<M> Hosted<M> {
    pub fn space<I: Io>(&self, load: Load, ports: &Ports<I>) -> Space {
        let (me, voters) = (self.raft.me(), &self.raft.membership().voters);
        let (mut roomy, mut full) = (0, 0);
        for voter in voters {
            match self.has_room_for(load, *voter, ports) {
                Some(true) => roomy += 1,
                Some(false) => full += 1,
                None => {}
            }
        }
        if full > 0 && roomy <= voters.len() / 2 {
            Space::Lacking
        } else if self.has_room_for(load, me, ports) == Some(true) {
            Space::Enough
        } else {
            let successor =
                self.raft.in_sync().find(|voter| *voter != me && self.has_room_for(load, *voter, ports) == Some(true));
            successor.map_or(Space::Lacking, Space::Elsewhere)
        }
    }

    /// Whether the entries from `from` on may go to a follower. One whose disk is full gets no records, except for
    /// those that were taken before it filled and cannot be committed without it. Once it has no room for commits
    /// either, it gets only what leads up to a deletion or cannot be committed without it.
    pub(super) fn may_send<I: Io>(&self, to: Member, from: Index, ports: &Ports<I>) -> bool {
        let lacks_room = |load| self.has_room_for(load, to, ports) == Some(false);
        let is_needed = |load| self.space(load, ports) == Space::Lacking;
        if from <= self.last_records {
            !lacks_room(Load::Records) || (from > self.raft.commit() && is_needed(Load::Records))
        } else {
            !lacks_room(Load::Commits) || from <= self.last_deletion || is_needed(Load::Commits)
        }
    }

    /// Whether a member has room for records. `None` if it is out of reach.
    pub fn has_room<I: Io>(&self, member: Member, ports: &Ports<I>) -> Option<bool> {
        self.has_room_for(Load::Records, member, ports)
    }

    fn has_room_for<I: Io>(&self, load: Load, member: Member, ports: &Ports<I>) -> Option<bool> {
        let peer = || ports.links.connected(member.node, self.slot).map(|link| link.peer);
        match (load, member == self.raft.me()) {
            (Load::Records, true) => Some(ports.store.has_room()),
            (Load::Commits, true) => Some(ports.store.has_room_for_commits()),
            (Load::Records, false) => peer().map(|peer| !ports.links.is_full(peer)),
            (Load::Commits, false) => peer().map(|peer| !ports.links.refuses_commits(peer)),
        }
    }
}
