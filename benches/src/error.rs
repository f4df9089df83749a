//! Why a benchmark gave no figures.

use std::fmt::Display;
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
    /// A file or a process could not be handled.
    #[error("cannot {doing}: {source}")]
    System {
        /// What was being done.
        doing: String,
        /// What the system said.
        source: io::Error,
    },
    /// A file does not hold a result that can be compared.
    #[error("{}: {fault}; save one with `corelog bench produce|consume|e2e|disk|suite --json`", path.display())]
    NotAResult {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        fault: String,
    },
    /// The cluster did not reach the state that the benchmark waited for.
    #[error("{0}")]
    Stalled(String),
    /// The caller asked to stop.
    #[error("interrupted before the benchmark ended")]
    Interrupted,
}

impl Error {
    /// For `map_err`, to say what was being done.
    pub(crate) fn doing<E: Into<io::Error>>(doing: impl Display) -> impl FnOnce(E) -> Self {
        move |source| Self::System { doing: doing.to_string(), source: source.into() }
    }
}
