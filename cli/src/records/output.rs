//! Standard output, and how much of it has reached its reader.
//!
//! A pipe takes 64 KiB whether or not anybody will read them. So each message is held, which keeps it from being
//! committed, until its line has left the pipe.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use corelog_client::Message;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::time::sleep;

use crate::failure::{Context, Failure, Result};
use crate::terminal;

/// No event tells that a pipe has been read, so it is asked this often while it holds lines.
const PIPE_CHECK: Duration = Duration::from_millis(10);

pub struct Output {
    /// A file has no buffer, so what is written is flushed.
    file: Arc<File>,
    /// Whether lines count only once they have left a pipe.
    watches_pipe: bool,
    /// The bytes of the writes that have ended.
    written: u64,
    /// The messages that have not reached the reader, each with the place where its line ends.
    unread: VecDeque<(u64, Message)>,
}

impl Output {
    /// Only a command that `commits` cares what becomes of its lines.
    pub fn open(commits: bool) -> Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(Failure::of_output)?);
        let watches_pipe = commits && file.metadata().map_err(Failure::of_output)?.file_type().is_fifo();
        Ok(Self { file: Arc::new(file), watches_pipe, written: 0, unread: VecDeque::new() })
    }

    /// Writes a line for each message. If this fails or is cancelled, the messages stay held.
    pub async fn print(&mut self, messages: Vec<Message>, render: impl Fn(&Message, &mut Vec<u8>)) -> Result {
        let mut text =
            Vec::with_capacity(messages.iter().map(|it| it.value.as_ref().map_or(0, |it| it.len()) + 1).sum());
        for message in messages {
            render(&message, &mut text);
            text.push(b'\n');
            self.unread.push_back((self.written + text.len() as u64, message));
        }
        let (file, length) = (self.file.clone(), text.len() as u64);
        let write = tokio::task::spawn_blocking(move || (&*file).write_all(&text));
        self.during(write).await.context("cannot print")?.map_err(Failure::of_output)?;
        self.written += length;
        self.release_read();
        Ok(())
    }

    /// Keeps up with the reader while it waits for `work`.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                () = sleep(PIPE_CHECK), if self.watches_pipe && !self.unread.is_empty() => self.release_read(),
            }
        }
    }

    /// Waits until the reader has taken every line, has gone, or has taken none for `patience`.
    pub async fn drain(&mut self, patience: Duration) {
        let (mut left, mut since) = (self.unread.len(), Instant::now());
        while self.watches_pipe {
            // In this order, so that what the reader took just before it went still counts.
            let is_closed = self.is_closed();
            self.release_read();
            if is_closed || self.unread.is_empty() {
                return;
            }
            if self.unread.len() < left {
                (left, since) = (self.unread.len(), Instant::now());
            } else if since.elapsed() >= patience {
                return terminal::note(format_args!(
                    "warning: {left} records still wait in the pipe, so they are not committed and will be delivered \
                     again; read the output, or raise --timeout"
                ));
            }
            sleep(PIPE_CHECK).await;
        }
    }

    /// Drops the messages whose lines have been read. A write under way, or another writer, only makes it drop fewer.
    fn release_read(&mut self) {
        let in_pipe = if self.watches_pipe { rustix::io::ioctl_fionread(&*self.file).unwrap_or(u64::MAX) } else { 0 };
        let read = self.written.saturating_sub(in_pipe);
        self.unread.drain(..self.unread.partition_point(|(end, _)| *end <= read));
    }

    fn is_closed(&self) -> bool {
        let mut pipe = [PollFd::new(&*self.file, PollFlags::empty())];
        poll(&mut pipe, Some(&Timespec::default())).is_ok() && pipe[0].revents().contains(PollFlags::ERR)
    }
}
