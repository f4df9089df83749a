//! Raft without I/O, for many mostly idle groups.
//!
//! A [`Replica`] is one member of one replicated log. It has pre-vote, check-quorum, leader transfer, learners and
//! one membership change at a time. It holds the log's shape and never a payload: its host stores the entries,
//! applies them up to [`Replica::commit`], and moves the messages.
//!
//! # A round of the host's loop
//!
//! 1. Feed the replica: the `handle_*` methods, [`Replica::propose`], [`Replica::reconfigure`].
//! 2. Carry out the [`Effect`]s in order. The writes of one call reach the disk together or not at all, and their
//!    [`Ticket`]s come back in order through [`Replica::handle_durable`].
//! 3. Answer [`Replica::wants`] where a link has room, then call [`Replica::flush`].
//! 4. Apply what is committed, and note [`Replica::deadline`].
//!
//! # Liveness belongs to links
//!
//! An idle group has no timer and sends nothing. A follower trusts its leader for as long as the link between their
//! nodes stays up, so the host must report every loss through [`Replica::handle_link_reset`], and call
//! [`Replica::sweep`] now and then as a backstop. Safety depends on neither: messages may be lost, repeated or
//! reordered, and one that makes no sense is ignored.
//!
//! # A disk that loses its last write
//!
//! Recovery drops a last write that it cannot read, which may have been acknowledged. The host records that as a
//! [`Doubt`]. The replica then acknowledges only what it has, but votes as if it might have had the rest: such a vote
//! elects a candidate that lacks those entries only if every voter takes part. That leader's first entry keeps their
//! offsets from being used again.

mod candidate;
mod context;
mod durability;
mod entry;
mod follower;
mod hard_state;
mod leader;
mod local;
mod log_shape;
mod membership;
mod message;
mod progress;
mod quorum;
mod read_index;
mod reconfiguration;
mod replica;
mod resignation;
mod start;
#[cfg(test)]
mod tests;
mod timing;
mod voter;
mod votes;

pub use context::{Context, Effect, Want, Write};
pub use durability::Ticket;
pub use entry::{Entry, MAX_INDEX, Position, Snapshot};
pub use hard_state::{HardState, StateError};
pub use membership::{Member, Membership};
pub use message::Message;
pub use read_index::{ReadIndex, ReadStatus};
pub use replica::{Refusal, Replica};
pub use start::Restored;
pub use timing::Timing;
pub use votes::Doubt;
