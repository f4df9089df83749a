//! Hearing every peer that is up after a start, before taking a message from any.
//!
//! A directory that was rolled back could otherwise win an election with a peer that knows no better, a moment before
//! its link to one that does is up.

use std::collections::BTreeSet;

use super::PeerConnectionId;
use super::wire::Endpoint;

pub(super) struct StartupBarrier {
    /// The heartbeats until the barrier lifts without the peers that neither answer nor refuse. 0 once it has lifted.
    beats_left: u64,
    /// A shard learns of the nodes that are no founders only in its first round.
    has_begun: bool,
    dialled: BTreeSet<Endpoint>,
    /// The connections whose messages wait.
    held: BTreeSet<PeerConnectionId>,
}

impl StartupBarrier {
    pub fn new(beats: u64) -> Self {
        Self { beats_left: beats, has_begun: false, dialled: BTreeSet::new(), held: BTreeSet::new() }
    }

    pub fn is_holding(&self) -> bool {
        self.beats_left > 0
    }

    pub fn beat(&mut self) {
        (self.beats_left, self.has_begun) = (self.beats_left.saturating_sub(1), true);
    }

    /// Whether this peer has yet to be dialled, in turn or not.
    pub fn awaits(&self, peer: Endpoint) -> bool {
        self.is_holding() && !self.dialled.contains(&peer)
    }

    /// Notes that a dial has ended, in a link or in a failure.
    pub fn note_dialled(&mut self, peer: Endpoint) {
        if self.is_holding() {
            self.dialled.insert(peer);
        }
    }

    /// Lifts the barrier if every peer is heard or out of reach. A linked peer comes with whether it has been heard.
    pub fn review(&mut self, mut peers: impl Iterator<Item = (Endpoint, Option<bool>)>) {
        if self.is_holding()
            && self.has_begun
            && peers.all(|(peer, heard)| heard.unwrap_or(self.dialled.contains(&peer)))
        {
            self.beats_left = 0;
        }
    }

    pub fn hold(&mut self, connection: PeerConnectionId) {
        self.held.insert(connection);
    }

    /// A connection that was held, once the barrier has lifted.
    pub fn release(&mut self) -> Option<PeerConnectionId> {
        if self.is_holding() { None } else { self.held.pop_first() }
    }
}
