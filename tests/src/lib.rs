//! Whole Corelog clusters on the simulated runtime.
//!
//! A [`World`] runs the real shards, store and client on one thread, in virtual time. A [`Wire`] speaks the protocol
//! without the client. [`seeded`] runs worlds under faults. See `docs/internals/testing.md`.

mod applied;
mod caller;
mod driver;
mod job;
mod kafka_wire;
mod logs;
mod requests;
pub mod seeded;
pub mod tls;
mod trace;
mod wire;
mod world;

pub use caller::Caller;
pub use job::{Job, millis, secs, sleep, within};
pub use kafka_wire::KafkaWire;
pub use logs::read_entries;
pub use requests::{
    HELLO, assert_fails, assert_refused, encode, fetch, frames, join_request, name, new_topic, one, produce, unaltered,
};
pub use trace::{branches, forget_history, keep_warnings, take_audit_lines, warnings};
pub use wire::{Answer, Wire, batch};
pub use world::{Application, DATA_DIR, World, branch_count, password_of, privileges};
