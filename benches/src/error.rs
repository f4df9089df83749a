//! Why a benchmark gave no figures.

use std::io;
use std::path::PathBuf;

/// Why a benchmark gave no figures.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options make no sense together.
    #[error("{0}")]
    Options(String),
    /// The cluster could not be reached, or refused.
    #[error(transparent)]
    Client(#[from] corelog_client::Error),
    /// The disk could not be written.
    #[error("cannot write in {}: {source}; name a writable directory with room for --size", dir.display())]
    Disk {
        /// The directory under test.
        dir: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The cluster did not reach the state that the benchmark waited for.
    #[error("{0}")]
    Stalled(String),
    /// The caller asked to stop.
    #[error("interrupted before the benchmark ended")]
    Interrupted,
}
