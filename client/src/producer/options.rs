//! The settings of a producer.

use corelog_protocol::limits;

use crate::Compression;

/// How a [`Producer`](crate::Producer) batches.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerOptions {
    pub(super) compression: Compression,
    pub(super) batch_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) in_flight: usize,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        let in_flight = limits::PRODUCER_WINDOW;
        Self { compression: Compression::None, batch_bytes: 1 << 20, buffer_bytes: 32 << 20, in_flight }
    }
}

impl ProducerOptions {
    /// How batches are compressed. The default is not at all.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// The size at which a batch takes no more records, before compression. The default is 1 MiB, the most 8 MiB.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.batch_bytes = bytes.min(limits::BATCH_BYTES);
        self
    }

    /// The bytes of unanswered records at which sending waits. The default is 32 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = bytes.max(1);
        self
    }

    /// The unanswered batches that a partition may have, from 1 to 5. The default is 5.
    pub fn in_flight(mut self, batches: usize) -> Self {
        self.in_flight = batches.clamp(1, limits::PRODUCER_WINDOW);
        self
    }
}
