//! A running checksum of the entries that a replica has applied.

use crc_fast::crc32_iscsi;
use serde::{Deserialize, Serialize};

use crate::Index;

/// Two replicas at one index with one origin have equal checksums, unless they have applied different entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogChecksum {
    /// The checksum covers the entries after this index. It is 0, unless the log began in format 1 or has lost entries.
    pub origin: Index,
    value: u32,
}

impl LogChecksum {
    /// Covers nothing yet.
    pub fn after(origin: Index) -> Self {
        Self { origin, value: 0 }
    }

    /// Also covers the next entry, which is given in parts.
    pub fn extended(self, parts: &[&[u8]]) -> Self {
        // One call on a copy costs far less than a digest that is fed small parts.
        let mut bytes = Vec::with_capacity(128);
        [&self.value.to_le_bytes()[..]].iter().chain(parts).for_each(|part| bytes.extend_from_slice(part));
        Self { value: crc32_iscsi(&bytes), ..self }
    }
}
