//! The links from this shard to the shards of other nodes that it can share a consensus group with.
//!
//! Liveness belongs to links, so idle groups need no timers. Between two resets a link is ordered and loses nothing.

pub(crate) mod dial;
mod heartbeat;
mod link;
pub(crate) mod probe;
pub(crate) mod proof;
mod roll_call;
mod table;
mod transfer;
mod wire;

use corelog_consensus::Message;
use corelog_protocol::frame::Frame;

pub(crate) use table::Links;
pub(crate) use transfer::Transfer;
pub(crate) use wire::{
    Ask, Caller, ChecksumAt, Comparison, Enclosed, Endpoint, Envelope, Greeting, Repair, Standing, Statement, Versions,
};

/// One connection of a link. An answer for an earlier connection is dropped, since its sender has given up on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Session {
    pub peer: Endpoint,
    number: u64,
}

/// What a link has for the loop.
pub(crate) enum Incoming {
    /// The link went down, came up, or both. Messages may have been lost either way.
    Reset(Endpoint),
    Consensus(Endpoint, Envelope<Message>),
    Repair(Endpoint, Envelope<Repair>),
    Transfer(Endpoint, Envelope<Transfer>),
    /// A forwarded request, or the answer to one.
    Operation(Session, Frame),
}
