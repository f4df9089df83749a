//! Which writes are durable. Votes and acknowledgements can be built only here, so none can precede its write.

use corelog_protocol::Index;
use serde::{Deserialize, Serialize};

/// Stands for one write, and all the replica's writes before it. So the host may return only the last of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    serial: u64,
    /// Where the log ends after this write.
    last: Index,
}

/// A vote that will survive a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Grant(());

/// A follower's report to its leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Ack {
    held: Index,
    /// How far its log equals the leader's, durably or not.
    pub verified: Index,
    pub commit: Index,
}

impl Ack {
    /// How far the follower's disk equals the leader's log.
    pub fn held(self) -> Index {
        self.held
    }
}

/// Issues a ticket for each write, and tracks which have come back. Writes are numbered from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Durability {
    issued: u64,
    redeemed: u64,
    /// The last write that changed the term or the vote.
    term_and_vote: u64,
    /// The last write that dropped entries. Earlier tickets refer to a log that no longer exists.
    truncation: u64,
    durable: Index,
}

impl Durability {
    pub fn recovered(durable: Index) -> Self {
        Self { durable, ..Self::default() }
    }

    pub fn issue(&mut self, last: Index) -> Ticket {
        self.issued += 1;
        Ticket { serial: self.issued, last }
    }

    /// For a write of a new term or vote.
    pub fn issue_term_and_vote(&mut self, last: Index) -> Ticket {
        self.term_and_vote = self.issued + 1;
        self.issue(last)
    }

    /// For a write that replaces everything after `kept`.
    pub fn issue_truncation(&mut self, kept: Index, last: Index) -> Ticket {
        self.truncation = self.issued + 1;
        self.durable = self.durable.min(kept);
        self.issue(last)
    }

    pub fn redeem(&mut self, ticket: Ticket) {
        assert!((self.redeemed..=self.issued).contains(&ticket.serial), "a ticket came back out of order");
        self.redeemed = ticket.serial;
        if ticket.serial >= self.truncation {
            self.durable = ticket.last;
        }
    }

    pub fn durable(&self) -> Index {
        self.durable
    }

    /// Whether the term and the vote are on the disk.
    pub fn has_term_and_vote(&self) -> bool {
        self.redeemed >= self.term_and_vote
    }

    pub fn grant(&self) -> Option<Grant> {
        self.has_term_and_vote().then_some(Grant(()))
    }

    pub fn ack(&self, verified: Index, commit: Index) -> Option<Ack> {
        self.has_term_and_vote().then(|| Ack { held: verified.min(self.durable), verified, commit })
    }
}
