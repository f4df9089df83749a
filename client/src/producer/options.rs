//! The settings of a producer.

use corelog_protocol::limits;

use crate::Compression;

/// A request takes no further batch beyond this size, so the node starts on the first while the rest is on the wire.
pub(super) const REQUEST_BYTES: usize = 1 << 20;

/// How a [`Producer`](crate::Producer) batches.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerOptions {
    pub(super) compression: Compression,
    pub(super) batch_bytes: usize,
    pub(super) buffer_bytes: usize,
    pub(super) request_bytes: usize,
    pub(super) in_flight: usize,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            compression: Compression::None,
            batch_bytes: 1 << 20,
            buffer_bytes: 32 << 20,
            request_bytes: REQUEST_BYTES,
            in_flight: limits::PRODUCER_WINDOW,
        }
    }
}

impl ProducerOptions {
    /// How batches are compressed. The default is not at all.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// The size at which a batch takes no more records, before compression. The default is 1 MiB, the most 8 MiB.
    pub fn batch_bytes(self, bytes: usize) -> Self {
        Self { batch_bytes: bytes.min(limits::BATCH_BYTES), ..self }
    }

    /// The bytes of unanswered records at which sending waits. The default is 32 MiB.
    pub fn buffer_bytes(self, bytes: usize) -> Self {
        Self { buffer_bytes: bytes.max(1), ..self }
    }

    /// The size at which a request takes no more batches. The default, and the most, is 1 MiB. With 0, each batch
    /// has a request of its own.
    pub fn request_bytes(self, bytes: usize) -> Self {
        Self { request_bytes: bytes.min(REQUEST_BYTES), ..self }
    }

    /// The unanswered batches that a partition may have, from 1 to 5. The default is 5.
    pub fn in_flight(self, batches: usize) -> Self {
        Self { in_flight: batches.clamp(1, limits::PRODUCER_WINDOW), ..self }
    }
}
