//! Runs real Corelog nodes under load and faults, and checks through the public client that nothing acknowledged is
//! lost. `docs/internals/testing.md` lists the faults and the checks.

/// Returns a [`Failure`] with this text.
macro_rules! fail {
    ($($text:tt)*) => {
        return Err($crate::Failure::from(format!($($text)*)))
    };
}

mod cluster;
mod fault;
mod files;
mod injector;
mod ledger;
mod load;
mod network;
mod options;
mod report;
mod rot;
mod runner;
mod security;
mod small_disk;
mod tool;

use std::thread;

use tokio::signal::unix::{SignalKind, signal};

pub use fault::Fault;
pub use options::Options;
pub use report::{RecordCounts, Report};

/// A check that has failed, or what kept the run from going on.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;
type Result<T = ()> = std::result::Result<T, Failure>;

/// Carries out one run, and stops all that it has started. A failed run keeps its folder, and names it.
pub fn run(options: &Options) -> Result<Report> {
    let root = tempfile::Builder::new().prefix("corelog-faults-").tempdir()?;
    let work = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            tokio::select! {
                report = runner::run(options, root.path()) => report,
                // Namespaces and mounts would outlive a process that a signal ends.
                caught = interrupted(), if options.netns || options.small_disk.is_some() => Err(caught?.into()),
            }
        })
    };
    // A thread of its own, since it may move into another network namespace.
    let outcome = thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|_| fail!("the runner panicked"));
    outcome.or_else(|failure| {
        fail!("{failure}\nthe seed was {}; the nodes' logs and data are in {}", options.seed, root.keep().display())
    })
}

async fn interrupted() -> Result<&'static str> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok("the run was interrupted"),
        _ = terminate.recv() => Ok("the run was terminated"),
    }
}
