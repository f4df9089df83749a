//! The back ends for real machines. A library moves the bytes and puts the thread to sleep; `library` says what it
//! must offer. All else is shared, also tasks and timers, for the reasons in `scheduler`.

#[cfg(test)]
mod busy_ring;
mod directory;
mod file;
#[cfg(feature = "glommio")]
mod glommio;
mod helpers;
mod library;
mod monoio;
mod runtime;
mod scheduler;
mod socket;
mod startup;
mod unsent;

pub use self::directory::DirectoryLock;
#[cfg(feature = "glommio")]
pub use self::glommio::Glommio;
pub use self::library::BackEnd;
pub use self::monoio::Monoio;
pub use self::runtime::Native;
pub use self::startup::{Driver, Options, check_io_uring};
