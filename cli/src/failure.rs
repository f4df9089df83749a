//! How a command fails, and the exit code that tells it.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use corelog_client::ErrorCode;

use crate::terminal::printable;

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// Why a command ended early.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The command line or the configuration is wrong.
    #[error("{0}")]
    Usage(String),
    /// The command was right, and did not succeed.
    #[error("{0}")]
    Failed(String),
    /// A node has stopped, and would do so again if it were restarted as it is.
    #[error("{0}")]
    Permanent(String),
    /// What was looked for is not there. As with `grep`, only the exit code says so.
    #[error("nothing was found")]
    NoMatch,
    /// The reader of standard output has seen enough, as `head` does. That is no error.
    #[error("standard output was closed")]
    ClosedPipe,
}

impl Failure {
    /// The failure of a write to standard output.
    pub fn of_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Failed(format!("cannot write to standard output: {error}")),
        }
    }

    /// Tells the user, and gives the exit code.
    pub fn report(self) -> ExitCode {
        let code = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::NoMatch => return ExitCode::FAILURE,
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::Permanent(_) => 3,
        };
        // With standard error gone too, the exit code is all that is left.
        let _ = writeln!(io::stderr(), "error: {self}");
        ExitCode::from(code)
    }
}

impl From<corelog_client::Error> for Failure {
    fn from(error: corelog_client::Error) -> Self {
        match error.code() {
            Some(ErrorCode::LoginRequired) => {
                Self::Failed(format!("{error} (CORELOG_USER with CORELOG_PASSWORD, or CORELOG_TOKEN)"))
            }
            _ => Self::Failed(printable(&error.to_string())),
        }
    }
}

/// Says what was being done when an error came.
pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Failure::Failed(format!("{doing}: {error}")))
    }
}
