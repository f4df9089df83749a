//! Running the system's tools.

use std::process::Command;

use crate::Result;

/// Runs a command to its end. A failure carries what it has printed.
pub(crate) fn execute(command: &mut Command) -> Result {
    match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => fail!("{command:?} failed: {}; it needs root", String::from_utf8_lossy(&output.stderr).trim()),
        Err(error) => fail!("cannot run {command:?}: {error}; install it"),
    }
}

/// For clean-ups, which have nobody to return an error to.
pub(crate) fn warn_of(outcome: Result) {
    if let Err(failure) = outcome {
        eprintln!("warning: {failure}");
    }
}
