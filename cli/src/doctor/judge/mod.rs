//! From facts to findings. Nothing here touches the machine.

mod disk;
mod machine;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;

pub use self::disk::disk;
pub use self::machine::machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// A node runs, but slower or at a risk that cannot be proved from here.
    Warn,
    /// A node would stop, or lose acknowledged records.
    Fail,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ok => "ok",
            Self::Warn => "warn",
            Self::Fail => "FAIL",
        })
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub found: String,
    /// Present unless the status is `Ok`.
    pub remedy: Option<String>,
}

impl Finding {
    fn new(check: &'static str, found: impl Into<String>) -> Self {
        Self { check, status: Status::Ok, found: found.into(), remedy: None }
    }

    fn warn(self, remedy: impl Into<String>) -> Self {
        Self { status: Status::Warn, remedy: Some(remedy.into()), ..self }
    }

    fn fail(self, remedy: impl Into<String>) -> Self {
        Self { status: Status::Fail, remedy: Some(remedy.into()), ..self }
    }
}
