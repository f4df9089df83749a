//! Measuring the file system of the data directory, without making the loop wait for it.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use corelog_protocol::messages::DiskUsage;
use corelog_protocol::{ErrorCode, Reply, ServerError};
use corelog_runtime::{Doorbell, Io};

use crate::context::{Answers, CallResult, Origin};

/// One measurement is under way at a time, and answers all who have asked meanwhile.
#[derive(Default)]
pub(super) struct DiskProbe {
    waiting: Vec<Origin>,
    outcome: Rc<Cell<Option<CallResult>>>,
}

impl DiskProbe {
    pub fn ask<I: Io>(&mut self, origin: Origin, directory: &Path, io: &I, bell: &Doorbell) {
        self.waiting.push(origin);
        if self.waiting.len() > 1 {
            return;
        }
        let (disk, directory, bell, outcome) = (io.clone(), directory.to_owned(), bell.clone(), self.outcome.clone());
        io.spawn(async move {
            outcome.set(Some(measure(&disk, &directory).await.map(Reply::DescribeDisk).map_err(|error| {
                let text = format!("the data directory's file system cannot be measured: {error}; check the disk");
                ServerError::new(ErrorCode::Unavailable, text)
            })));
            bell.ring();
        });
    }

    pub fn end_round(&mut self, answers: &mut Answers) {
        if !self.waiting.is_empty()
            && let Some(outcome) = self.outcome.take()
        {
            self.waiting.drain(..).for_each(|origin| answers.push(origin, outcome.clone()));
        }
    }
}

async fn measure(io: &impl Io, directory: &Path) -> io::Result<DiskUsage> {
    let (total_bytes, usable_bytes) = (io.total_space(directory).await?, io.free_space(directory).await?);
    Ok(DiskUsage { directory: std::path::absolute(directory)?.display().to_string(), total_bytes, usable_bytes })
}
