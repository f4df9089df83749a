//! Whole Corelog clusters on the simulated runtime.
//!
//! A [`World`] runs the real shards, store and client on one thread, in virtual time. A [`Wire`] speaks the protocol
//! without the client. [`seeded`] runs worlds under faults. `docs/testing.md` says how to use them.

mod applied;
mod caller;
mod driver;
mod job;
pub mod seeded;
pub mod tls;
mod trace;
mod wire;
mod world;

pub use caller::Caller;
pub use job::{Job, sleep, within};
pub use trace::{branches, forget_history, keep_warnings, take_audit_lines, warnings};
pub use wire::{Answer, Wire, batch};
pub use world::{Application, DATA_DIR, World, password_of, privileges};
