//! The format that a node writes in, which follows the cluster's once the identity file names it.

use std::sync::atomic::{AtomicU16, Ordering};

use corelog_runtime::Doorbell;

/// The recorded format of a node, and the one that it has to record next.
pub struct FormatSwitch {
    /// What the identity file says.
    recorded: AtomicU16,
    /// What the cluster is known to have switched to.
    wanted: AtomicU16,
    bell: Doorbell,
}

impl FormatSwitch {
    pub(super) fn new(format: u16) -> Self {
        Self { recorded: format.into(), wanted: format.into(), bell: Doorbell::new() }
    }

    pub(super) fn recorded(&self) -> u16 {
        self.recorded.load(Ordering::Acquire)
    }

    pub(super) fn request(&self, format: u16) {
        if self.wanted.fetch_max(format, Ordering::AcqRel) < format {
            self.bell.ring();
        }
    }

    /// Waits until the cluster uses a newer format than the recorded one, and returns it.
    pub async fn next_format(&self) -> u16 {
        loop {
            match self.wanted.load(Ordering::Acquire) {
                wanted if wanted > self.recorded() => return wanted,
                _ => self.bell.wait().await,
            }
        }
    }

    /// Notes that the identity file now names `format`.
    pub fn note_recorded(&self, format: u16) {
        self.wanted.fetch_max(format, Ordering::AcqRel);
        self.recorded.store(format, Ordering::Release);
    }
}
