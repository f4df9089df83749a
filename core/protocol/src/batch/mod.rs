//! Record batches, in the layout of Kafka's record batch v2. The same bytes serve the wire and the disk.

mod builder;
mod compression;
mod compressor;
mod header;
mod records;
mod rules;
mod scan;
mod snappy;
mod sparse;
mod varint;

pub use builder::BatchBuilder;
pub use compression::Compression;
pub use compressor::Compressor;
pub use header::{
    BATCH_HEADER_BYTES, BatchHeader, ProducerStamp, mark_oldest, restate_latest, seal, sequence_after, stamp,
};
pub use records::{Record, RecordHeader, Records};
pub use rules::Rules;
pub use scan::{find_time, validate, validate_within};
pub use sparse::{BatchOrigin, MAX_SPAN, SparseBuilder, StoredRecord, empty_batch, for_each_record};

use crate::{ErrorCode, ServerError, Timestamp};

/// Why a batch cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// It passes [`limits::BATCH_BYTES`](crate::limits::BATCH_BYTES).
    #[error("the batch is {0} bytes, but the limit is 8 MiB; send smaller batches or smaller records")]
    TooLarge(usize),
    /// It passes its topic's limit.
    #[error(
        "the batch is {size} bytes, but its topic allows {limit}; send smaller batches, or raise max.message.bytes"
    )]
    TooLargeForTopic {
        /// Its bytes.
        size: usize,
        /// The limit.
        limit: u32,
    },
    /// Once decompressed, a record passes its topic's limit of this many bytes.
    #[error(
        "a record decompresses to more than the {0} bytes that its topic allows; send smaller records, or raise \
         max.decompressed.message.bytes"
    )]
    RecordTooLarge(u32),
    /// Some of its records are dated too far from the leader's time.
    #[error(
        "a record's timestamp is not between {} and {}; check the producer's clock, or raise the topic's \
         message.timestamp.before.max.ms or message.timestamp.after.max.ms",
        .earliest.0, .latest.0
    )]
    Untimely {
        /// The earliest timestamp allowed.
        earliest: Timestamp,
        /// The latest.
        latest: Timestamp,
        /// Where the first such records are in the batch.
        positions: Vec<u32>,
    },
    /// Some of its records have no key, and its topic is compacted. These are the first of them in the batch.
    #[error("a record has no key, but its topic is compacted and keeps the latest record of each key; give it one")]
    Keyless(Vec<u32>),
    /// Its producer has marked its timestamps as the leader's.
    #[error("the batch claims a log append time, which only its leader may give it; send it with create times")]
    ClaimsAppendTime,
    /// It passes [`limits::DECOMPRESSED_BYTES`](crate::limits::DECOMPRESSED_BYTES).
    #[error("the batch decompresses to more than the limit of 64 MiB; send smaller batches")]
    ExpandsTooFar,
    /// Its codec would have to keep more than this many bytes of its records at once.
    #[error(
        "the batch takes more than the {} MiB that this node has for decompressing; send smaller batches, \
         choose a lower level or another codec, or raise the node's --memory",
        .0 >> 20
    )]
    NeedsMemory(usize),
    /// Its bytes do not match its checksum.
    #[error(
        "the batch's checksum is {stated:#010x}, but its bytes give {actual:#010x}; it was damaged, so send it again"
    )]
    Checksum {
        /// The checksum in its header.
        stated: u32,
        /// The checksum of its bytes.
        actual: u32,
    },
    /// It uses a part of Kafka's format that Corelog does not offer.
    #[error(
        "the batch uses {0}, which is not supported; send plain batches with no compression, gzip, snappy, lz4 or zstd"
    )]
    Unsupported(&'static str),
    /// It is sound, but its header does not give this, the latest timestamp of its records. See [`restate_latest`].
    #[error("the batch's latest timestamp is not the one that it states; state that of its latest record")]
    Misstated(Timestamp),
    /// It does not parse.
    #[error("the batch is malformed: {0}; encode it as a Kafka record batch v2")]
    Malformed(&'static str),
}

impl From<BatchError> for ServerError {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::TooLarge(_)
            | BatchError::TooLargeForTopic { .. }
            | BatchError::RecordTooLarge(_)
            | BatchError::ExpandsTooFar
            | BatchError::NeedsMemory(_) => ErrorCode::LimitExceeded,
            BatchError::Keyless(_) => ErrorCode::InvalidArgument,
            _ => ErrorCode::InvalidBatch,
        };
        Self::new(code, error)
    }
}
