//! Corelog's [`Io`] trait and its back ends.

mod aligned;
mod doorbell;
mod io;
mod reply;
pub mod sim;
mod tasks;
mod timers;

pub use aligned::{AlignedBuf, SECTOR};
pub use doorbell::Doorbell;
pub use io::{File, Io, Listener, Stream};
