//! A store without a shard's loop: each call waits for the disk.

use std::path::Path;
use std::time::Duration;

use corelog_runtime::{Doorbell, Io};
use corelog_shard::config::Tuning;
use corelog_store::{Config, Entry, Event, LogId, Read, ReadError, ReadFrom, RecoveredLog, Store, StoreError};

/// How much one read takes.
const READ_BYTES: usize = 4 << 20;
/// The memory for the indexes of all open stores.
const INDEX_BYTES: usize = 64 << 20;
/// The longest wait before the store is looked at again.
const PAUSE: Duration = Duration::from_secs(1);

type Entries = Result<Vec<Entry>, ReadError>;

pub(crate) struct OpenStore<I: Io> {
    io: I,
    bell: Doorbell,
    pub store: Store<I>,
    /// As they were when it was opened.
    pub logs: Vec<RecoveredLog>,
    /// The end of the one read that can be pending.
    read: Option<Entries>,
}

/// The settings for one of `stores` stores that are open together, and whose entries are read once.
pub(crate) fn low_memory_config(tuning: &Tuning, stores: u16) -> Config {
    let index_cache_bytes = tuning.store.index_cache_bytes.min(INDEX_BYTES / usize::from(stores));
    Config { cache_bytes: 0, index_cache_bytes, backlog_bytes: 0, scrub_bytes_per_second: 0, ..tuning.store.clone() }
}

impl<I: Io> OpenStore<I> {
    pub async fn open(io: &I, dir: &Path, config: Config) -> Result<Self, StoreError> {
        let bell = Doorbell::new();
        let (store, logs) = Store::open(io.clone(), dir, config, bell.clone()).await?;
        Ok(Self { io: io.clone(), bell, store, logs, read: None })
    }

    /// At least one entry from `index`, which is in the log.
    pub async fn read(&mut self, log: LogId, index: u64, through: u64) -> Result<Entries, StoreError> {
        match self.store.read(log, ReadFrom::Index(index), through, READ_BYTES) {
            Read::Ready(entries) => Ok(entries),
            Read::Pending(_) => {
                self.work_until(|open| open.read.is_some()).await?;
                Ok(self.read.take().expect("the read has ended"))
            }
        }
    }

    /// Writes what is staged, and whatever else the store has to do, until `done`.
    pub async fn work_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<(), StoreError> {
        loop {
            while let Some(event) = self.store.poll() {
                match event {
                    Event::Read { result, .. } => self.read = Some(result),
                    Event::CheckpointDue => self.store.checkpoint(),
                    Event::Failed(error) => return Err(error),
                    _ => {}
                }
            }
            self.store.flush(self.io.now());
            if done(self) {
                return Ok(());
            }
            self.io.yield_now().await;
            let deadline = self.store.deadline().unwrap_or(self.io.now() + PAUSE);
            self.bell.wait_until(&self.io, deadline).await;
        }
    }

    /// Closes a store that was only read. On a full disk its own work may never end, and nothing depends on that.
    pub async fn close(mut self) -> Result<(), StoreError> {
        self.work_until(|open| open.store.is_idle() || !open.store.has_room()).await
    }
}
