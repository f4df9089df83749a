//! Corelog's [`Io`] trait and its back ends: [`Monoio`] for real machines, `Glommio` beside it under the feature
//! `glommio`, and the deterministic simulator under the feature `sim`.
//!
//! Code that is generic over [`Io`] runs unchanged on all. Files take [`AlignedBuf`]s, and a [`Doorbell`] wakes a task.

mod aligned;
mod doorbell;
mod io;
mod machine;
mod native;
mod ordered_map;
mod reply;
#[cfg(feature = "sim")]
pub mod sim;
mod tasks;
mod timers;

pub use aligned::{AlignedBuf, SECTOR};
pub use doorbell::Doorbell;
pub use io::{File, Io, Listener, Stream, is_out_of_descriptors};
pub use machine::{Allowance, NumaNode, Prefault, allowed_cpus, fit_allocator, give_way, pin_thread};
#[cfg(feature = "glommio")]
pub use native::Glommio;
pub use native::{BackEnd, DirectoryLock, Driver, Monoio, Native, Options, check_io_uring};
pub use ordered_map::OrderedMap;
