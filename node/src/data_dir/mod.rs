//! The files and folders of a data directory, apart from the stores themselves.

mod atomic_file;
mod identity;
pub(crate) mod layout;
pub(crate) mod progress;

pub(crate) use self::atomic_file::AtomicFile;
pub(crate) use self::identity::{Identity, PendingChange};
pub use self::identity::{IdentityReport, inspect_identity};
