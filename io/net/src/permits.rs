//! Counting the sockets of one port that are open and not yet admitted.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts the sockets of one port that are not yet admitted. Only one task takes permits.
pub struct DescriptorPermits(Arc<AtomicUsize>);

/// One socket's part of that count. Any thread may drop it.
pub struct DescriptorPermit(Arc<AtomicUsize>);

impl DescriptorPermits {
    /// Starts with `count` free permits.
    pub fn new(count: usize) -> Self {
        Self(Arc::new(count.into()))
    }

    /// `None` if all are in use.
    pub fn take(&self) -> Option<DescriptorPermit> {
        (self.0.load(Ordering::Relaxed) > 0).then(|| {
            self.0.fetch_sub(1, Ordering::Relaxed);
            DescriptorPermit(self.0.clone())
        })
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}
