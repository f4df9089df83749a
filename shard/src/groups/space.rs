//! What a group does when disks fill. Records stop while control entries still fit, so that reading, committing and
//! deleting go on.

use corelog_consensus::Member;
use corelog_protocol::Index;
use corelog_runtime::Io;

use super::Hosted;
use crate::ports::Ports;

/// Whether a leader may take more records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Enough,
    /// Its own disk is full, but a majority has room without it. This member should lead.
    Elsewhere(Member),
    /// A disk is full, and those that are not make no majority.
    Lacking,
}

impl<M> Hosted<M> {
    pub fn space<I: Io>(&self, ports: &Ports<I>) -> Space {
        let (me, voters) = (self.raft.me(), &self.raft.membership().voters);
        let (mut roomy, mut full) = (0, 0);
        for voter in voters {
            match self.has_room(*voter, ports) {
                Some(true) => roomy += 1,
                Some(false) => full += 1,
                None => {}
            }
        }
        if full > 0 && roomy <= voters.len() / 2 {
            Space::Lacking
        } else if ports.store.has_room() {
            Space::Enough
        } else {
            let successor =
                self.raft.in_sync().find(|voter| *voter != me && self.has_room(*voter, ports) == Some(true));
            successor.map_or(Space::Lacking, Space::Elsewhere)
        }
    }

    /// Whether the entries from `from` on may go to a follower. One whose disk is full gets no records, except for
    /// those that were taken before it filled and cannot be committed without it.
    pub(super) fn may_send<I: Io>(&self, to: Member, from: Index, ports: &Ports<I>) -> bool {
        self.has_room(to, ports) != Some(false)
            || from > self.last_records
            || (from > self.raft.commit() && self.space(ports) == Space::Lacking)
    }

    /// `None` if the member is out of reach.
    pub fn has_room<I: Io>(&self, member: Member, ports: &Ports<I>) -> Option<bool> {
        if member == self.raft.me() {
            return Some(ports.store.has_room());
        }
        ports.links.connected(member.node, self.slot).map(|link| !ports.links.is_full(link.peer))
    }
}
