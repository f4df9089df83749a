//! Following the cluster to a new format.
//!
//! The identity file comes first. Only once it names the format does the node write in it, or take a message that
//! was written in it. So a release that lacks a format never opens a directory that holds any of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use corelog_metadata::Metadata;
use corelog_runtime::{Doorbell, Io};

use super::Commons;
use super::identity::{ClusterSeat, Identity};
use crate::NodeError;

/// The pause after the identity file could not be written.
const RETRY: Duration = Duration::from_secs(5);

pub(super) struct Switch {
    /// What the identity file says.
    recorded: AtomicU16,
    /// What the cluster is known to have switched to.
    wanted: AtomicU16,
    bell: Doorbell,
}

impl Switch {
    pub fn new(format: u16) -> Self {
        Self { recorded: format.into(), wanted: format.into(), bell: Doorbell::new() }
    }
}

impl<I: Io> Commons<I> {
    /// The format to write in. It may lag behind the metadata's.
    pub fn format(&self) -> u16 {
        self.switch.recorded.load(Ordering::Acquire)
    }

    /// Notes that the cluster has switched to `format`. That stops a node which lacks it.
    pub fn adopt_format(&self, format: u16) {
        let newest = self.config.tuning.formats.newest;
        if format > newest {
            self.fail(NodeError::Outdated { format, newest });
        } else if self.switch.wanted.fetch_max(format, Ordering::AcqRel) < format {
            self.switch.bell.ring();
        }
    }

    /// Writes a new seat into the identity file, with the format that its cluster was founded in. So a cluster of new
    /// nodes never logs an entry in an older one.
    pub(super) async fn record_seat(&self, io: &I, seat: ClusterSeat) -> Result<(), NodeError> {
        let founded = Metadata::found(&seat.charter).view().format();
        let format = founded.min(self.config.tuning.formats.newest).max(self.format());
        self.record_identity(io, Identity { format, ..self.seated_identity(seat) }).await
    }

    /// Replaces the identity file before the shards have started, and takes on its format.
    pub async fn record_identity(&self, io: &I, identity: Identity) -> Result<(), NodeError> {
        identity.write(io, &self.config.data_dir).await?;
        self.switch.wanted.fetch_max(identity.format, Ordering::AcqRel);
        self.switch.recorded.store(identity.format, Ordering::Release);
        Ok(())
    }
}

/// Records each new format. From the moment it starts, nothing else writes the identity file.
pub(super) async fn keep_recorded<I: Io>(io: I, commons: Arc<Commons<I>>) {
    let Switch { recorded, wanted, bell } = &commons.switch;
    while !commons.is_stopping() {
        let format = wanted.load(Ordering::Acquire);
        if format == commons.format() {
            bell.wait().await;
            continue;
        }
        let identity = Identity { format, ..commons.seated_identity(commons.seat().clone()) };
        match identity.write(&io, &commons.config.data_dir).await {
            Ok(()) => {
                tracing::info!("this node has switched to format {format}, and cannot go back to a release without it");
                recorded.store(format, Ordering::Release);
                commons.ring_shards();
            }
            Err(error) => {
                tracing::warn!(
                    "this node takes nothing from its peers until it can switch to format {format}: {error}"
                );
                io.sleep_until(io.now() + RETRY).await;
            }
        }
    }
}
