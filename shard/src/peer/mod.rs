//! The links from this shard to the shards of other nodes that it can share a consensus group with.
//!
//! Liveness belongs to links, so idle groups need no timers. Between two resets a link is ordered and loses nothing.

pub mod authentication;
mod delay_report;
pub mod dial;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gossip;
mod heartbeat;
mod link;
mod links;
mod notice;
mod rotation;
mod startup_barrier;
mod transfer;
mod wire;

use corelog_consensus::Message;
use corelog_protocol::frame::Frame;

pub(crate) use self::delay_report::DelayReport;
pub(crate) use self::gossip::Gossip;
pub(crate) use self::links::Links;
pub use self::notice::ClusterNotice;
pub(crate) use self::transfer::Transfer;
#[cfg(test)]
pub(crate) use self::wire::tests::frame;
pub use self::wire::{BootstrapStatus, Dialer, Endpoint, PeerFrame, PeerHello, SurvivorReply, Versions};
pub(crate) use self::wire::{ChecksumAt, Comparison, Envelope, PeerMessage, RepairMessage, RepairRequest};

/// One connection of a link. An answer for an earlier connection is dropped, since its sender has given up on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PeerConnectionId {
    pub peer: Endpoint,
    number: u64,
}

/// What a link has for the loop.
pub(crate) enum Incoming {
    /// The link went down, came up, or both. Messages may have been lost either way.
    Reset(Endpoint),
    Consensus(Endpoint, Envelope<Message>),
    Repair(Endpoint, Envelope<RepairMessage>),
    Transfer(Endpoint, Envelope<Transfer>),
    Gossip(PeerConnectionId, Gossip),
    Delays(PeerConnectionId, DelayReport),
    /// A forwarded request, or the answer to one.
    Operation(PeerConnectionId, Frame),
}
