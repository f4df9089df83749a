//! What passes between a replica and its host.

use std::time::Duration;

use corelog_protocol::{Index, NodeId, Timestamp};

use crate::{Entry, HardState, Member, Message, Position, Snapshot, Ticket, Timing};

/// The world as one call sees it.
pub struct Context<'a> {
    /// Monotonic time, from any fixed origin.
    pub now: Duration,
    /// The time to log with new entries.
    pub wall: Timestamp,
    /// Delays and limits.
    pub timing: &'a Timing,
    /// Whether the link to another node is up right now.
    pub linked: &'a dyn Fn(NodeId) -> bool,
    /// Random bits, which spread retries. Calls to different replicas may share them.
    pub random: u64,
    /// Whether the cluster has switched to format 2, so that every peer reads its messages.
    pub has_format_2: bool,
    /// Receives what the host must do, in order.
    pub out: &'a mut Vec<Effect>,
}

/// Something the host must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Send a message at once. It need not wait for any write.
    Send {
        /// The replica that must get it. Another replica of the group on the same node must not.
        to: Member,
        /// What to send.
        message: Message,
    },
    /// Change the stored state. Reads must see the change at once, before it is durable.
    Write {
        /// Goes to [`Replica::handle_durable`](crate::Replica::handle_durable) when the write is durable.
        ticket: Ticket,
        /// The change.
        write: Write,
    },
}

/// A change to a replica's stored state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// Replace the hard state.
    State(HardState),
    /// Add entries at the end of the log.
    Append {
        /// The index of the first one, which follows the log's last.
        first: Index,
        /// At least one entry.
        entries: Vec<Entry>,
    },
    /// Drop the end of the log. None of it is committed.
    Truncate {
        /// The first index to drop.
        from: Index,
    },
    /// Drop the whole log and replace the state machine. Entries from after `base` follow; those up to the
    /// snapshot's index are stored but not applied.
    Install {
        /// The position just before the new, empty log.
        base: Position,
        /// The new state, taken at or after `base`.
        snapshot: Snapshot,
    },
}

/// Replication work that a leader has for its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    /// Read entries and pass them to [`Replica::send_entries`](crate::Replica::send_entries).
    Entries {
        /// The follower.
        to: Member,
        /// The first index it needs.
        from: Index,
        /// The room in its window. Send one entry even if that is larger.
        max_bytes: usize,
    },
    /// Pass the applied state to [`Replica::send_snapshot`](crate::Replica::send_snapshot).
    Snapshot {
        /// The follower, which is behind the log's base.
        to: Member,
    },
}
