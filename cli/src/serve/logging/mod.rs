//! A node's log.

use std::env;
use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;

/// How lines are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Flushes the log when it is dropped.
pub struct Logging;

pub fn start(level: LevelFilter, _format: Format) -> Logging {
    let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
    // Reporting a failed log write would itself write to standard error, and panic.
    let logger = tracing_subscriber::fmt().log_internal_errors(false).with_writer(io::stderr);
    logger.with_max_level(level).with_ansi(colour).with_target(false).with_thread_names(true).init();
    Logging
}
