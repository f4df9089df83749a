//! The back end for real machines. monoio moves the bytes; tasks and timers are our own, for the reasons in
//! `scheduler`.

mod buffers;
mod directory;
mod file;
mod helpers;
mod runtime;
mod scheduler;
mod socket;
mod startup;

pub use directory::DirectoryLock;
pub use file::MonoioFile;
pub use runtime::Monoio;
pub use socket::{MonoioListener, MonoioStream};
pub use startup::{Driver, Options};
