//! Finding the latest record of a key.
//!
//! The index cuts a partition's offsets into *spans*, each with a filter of its keys. A filter may say yes in vain, but
//! never no, so a lookup reads the spans that say yes from the newest on. Compaction only takes keys out of a span, which
//! leaves its filter right.

mod index;
mod indexer;

use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use corelog_protocol::Offset;
use corelog_protocol::batch::{self, BatchError, BatchHeader, BatchOrigin, Compression, Compressor, SparseBuilder};

pub use self::index::KeyIndex;
pub use self::indexer::{Indexer, Span};
use crate::Source;

/// A larger record is sent in the batch that it is stored in, where it may be compressed.
const EXTRACTED_BYTES: usize = 1 << 20;

/// SipHash under a secret, since producers choose the keys.
#[derive(Clone, Copy, Debug)]
pub struct KeyHasher(u64);

impl KeyHasher {
    /// The hash under this seed.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// The hash of a key.
    pub fn hash(self, key: &[u8]) -> u64 {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.0);
        hasher.write(key);
        hasher.finish()
    }
}

/// The last record of a key among some.
#[derive(Clone, Debug)]
pub struct Match {
    /// Its offset.
    pub offset: Offset,
    /// A batch that holds it, or `None` if it is a tombstone.
    pub batch: Option<Bytes>,
}

/// The last record of `key` that has one of these offsets.
pub fn find_last(sources: &[Source], key: &[u8], offsets: &Range<Offset>) -> Result<Option<Match>, BatchError> {
    for source in sources.iter().rev().filter(|source| source.offsets.start < offsets.end) {
        let Some(stored) = &source.batch else { continue };
        let mut found = None;
        batch::for_each_record(stored, |record| {
            if record.key == Some(key) && offsets.contains(&record.offset) {
                let mut alone = (record.size() <= EXTRACTED_BYTES).then(|| SparseBuilder::new(record.offset));
                alone.iter_mut().for_each(|alone| alone.push(&record));
                found = Some((record.offset, record.is_tombstone, alone));
            }
        })?;
        let Some((offset, is_tombstone, alone)) = found else { continue };
        let origin = BatchOrigin { term: source.term, has_append_time: BatchHeader::parse(stored)?.has_append_time };
        let batch = alone.map_or_else(
            || stored.clone(),
            |mut alone| {
                let mut batch = BytesMut::new();
                alone.finish(Offset(offset.0 + 1), origin, &mut Compressor::new(Compression::None), &mut batch);
                batch.freeze()
            },
        );
        return Ok(Some(Match { offset, batch: (!is_tombstone).then_some(batch) }));
    }
    Ok(None)
}
