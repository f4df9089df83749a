//! Waiting for the cluster to finish what a command has started.

use std::time::{Duration, Instant};

use corelog_client::ErrorKind;

use crate::failure::{Failure, Result};
use crate::terminal::note;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The least time between two lines of progress.
const LINE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Waiting {
    /// Return at once. The cluster carries on by itself
    #[arg(long)]
    no_wait: bool,
}

impl Waiting {
    /// Asks until `look` has nothing left to tell, and shows what it tells.
    pub async fn until_done(&self, mut look: impl AsyncFnMut() -> Result<Option<String>>) -> Result {
        let mut lines = ProgressLines::default();
        while let Some(line) = look().await? {
            if self.no_wait {
                break;
            }
            lines.show(line);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

/// Shows progress when it has changed, and not too often.
#[derive(Default)]
pub struct ProgressLines(Option<(String, Instant)>);

impl ProgressLines {
    pub fn show(&mut self, line: String) {
        if self.0.as_ref().is_none_or(|(last, at)| *last != line && at.elapsed() >= LINE_INTERVAL) {
            note(&line);
            self.0 = Some((line, Instant::now()));
        }
    }
}

/// A failure to ask about progress, which does not stop the work.
pub fn lost_sight(error: corelog_client::Error) -> Failure {
    match error.kind() {
        ErrorKind::NotFound => error.into(),
        _ => Failure::Failed(format!("{error}; the cluster carries on, so run this command again to follow it")),
    }
}
