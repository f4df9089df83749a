//! Corelog's [`Io`] trait and its back ends: [`Monoio`] for real machines, and [`sim`] for deterministic tests.
//!
//! Code that is generic over [`Io`] runs unchanged on both. Files take [`AlignedBuf`]s, and a [`Doorbell`] wakes a task.

mod aligned;
mod doorbell;
mod io;
mod machine;
mod native;
mod reply;
pub mod sim;
mod tasks;
mod timers;

pub use aligned::{AlignedBuf, SECTOR};
pub use doorbell::Doorbell;
pub use io::{File, Io, Listener, Stream, is_out_of_descriptors};
pub use machine::{Allowance, NumaNode, allowed_cpus, pin_thread};
pub use native::{DirectoryLock, Driver, Monoio, MonoioFile, MonoioListener, MonoioStream, Options};
