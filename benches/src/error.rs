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
    /// A Kafka broker could not be reached, or refused.
    #[error("{text}")]
    Kafka {
        /// librdkafka's name for the cause.
        code: String,
        /// What it said.
        text: String,
    },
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
    pub(crate) fn no_kafka() -> Self {
        Self::Options(
            "this build has no Kafka client; in a checkout of Corelog, run `cargo install --locked --path cli \
             --features kafka-bench`, which needs a C compiler, make, pkg-config and OpenSSL's headers"
                .to_owned(),
        )
    }

    /// The name under which a report counts it: its code, or its kind if that says more.
    pub(crate) fn kind(&self) -> String {
        let name = match self {
            Self::Client(error) => {
                let code = error.code().filter(|_| error.kind() != corelog_client::ErrorKind::TimedOut);
                code.map_or_else(|| format!("{:?}", error.kind()), |code| format!("{code:?}"))
            }
            Self::Kafka { code, .. } => code.clone(),
            _ => "Failed".to_owned(),
        };
        let words = name.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()));
        words.skip(1).collect()
    }

    /// Whether a write that failed so may be stored all the same.
    pub(crate) fn outcome_unknown(&self) -> bool {
        !matches!(self, Self::Client(error) if !error.outcome_unknown())
    }

    /// For `map_err`, to say what was being done.
    pub(crate) fn doing<E: Into<io::Error>>(doing: impl Display) -> impl FnOnce(E) -> Self {
        move |source| Self::System { doing: doing.to_string(), source: source.into() }
    }
}
