//! SIGINT and SIGTERM: the first asks a command to finish, and a later one ends the process.

use std::time::{Duration, Instant};
use std::{process, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::sync::watch;

use crate::failure::{Context, Result};
use crate::terminal;

/// `timeout` and some supervisors signal both the process and its group. That is one request, not two.
const ECHO: Duration = Duration::from_secs(1);

/// Signals that are caught, and kept until there is something to do about them.
pub struct Signals(signal_hook::iterator::Signals);

impl Signals {
    pub fn catch() -> Result<Self> {
        signal_hook::iterator::Signals::new([SIGINT, SIGTERM]).map(Self).context("cannot catch signals")
    }

    /// Calls `stop` on another thread at the first signal.
    pub fn on_first(mut self, stop: impl FnOnce() + Send + 'static) {
        thread::spawn(move || {
            let mut signals = self.0.forever();
            signals.next();
            let first = Instant::now();
            stop();
            signals.find(|_| first.elapsed() > ECHO);
            terminal::note("error: stopped by a second signal, without finishing");
            process::exit(1);
        });
    }
}

/// The first signal, for asynchronous commands.
pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let (sender, receiver) = watch::channel(false);
        Signals::catch()?.on_first(move || _ = sender.send(true));
        Ok(Self(receiver))
    }

    /// Ends once a signal has come, however long ago.
    pub async fn wait(&self) {
        let _ = self.0.clone().wait_for(|signalled| *signalled).await;
    }
}
