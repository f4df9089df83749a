//! What a partition's leader tells the cluster: that it serves, who is in sync, and that it has resigned.

use corelog_consensus::Replica;
use corelog_protocol::{ConsensusGroupId, NodeId, Term};

use crate::shared::Announcement;

/// What a leader last announced in its term.
#[derive(Default)]
pub(super) struct Announcer {
    version: u32,
    in_sync: Box<[NodeId]>,
}

impl Announcer {
    /// The news since the last call, if there is any.
    pub fn review(&mut self, group: ConsensusGroupId, raft: &Replica) -> Option<Announcement> {
        let in_sync = || raft.in_sync().map(|member| member.node);
        if in_sync().eq(self.in_sync.iter().copied()) {
            return None;
        }
        (self.version, self.in_sync) = (self.version + 1, in_sync().collect());
        Some(Announcement { group, term: raft.term(), version: self.version, in_sync: self.in_sync.clone() })
    }

    pub fn resign(&self, group: ConsensusGroupId, term: Term) -> Announcement {
        Announcement { group, term, version: self.version + 1, in_sync: Box::default() }
    }
}
