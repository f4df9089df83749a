//! The contents of the manifest: what the newest files must be at least.

use std::collections::BTreeMap;

use bytes::BufMut;
use corelog_runtime::{AlignedBuf, SECTOR};

use super::{Reader, put_count, sign, verify};

/// Marks in the blocks of the newest log files vouch for the older ones.
pub(crate) const MOST_FILES: usize = 16;

const MAGIC: [u8; 8] = *b"MANIFEST";
/// The unit that every drive writes atomically.
const RECORD_LEN: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Contents {
    /// Every block through this one was durable.
    pub mark: u64,
    /// The number of the last checkpoint, or 0.
    pub checkpoint: u32,
    /// At most [`MOST_FILES`] log files, by number.
    pub files: BTreeMap<u32, Listed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Listed {
    pub salt: u64,
    /// The file is at least this long, and no block that counts lies beyond.
    pub len: u64,
}

impl Contents {
    /// One copy.
    pub fn encode(&self) -> AlignedBuf {
        let mut sector = AlignedBuf::zeroed(SECTOR);
        let mut out = &mut sector[..RECORD_LEN - 4];
        out.put_slice(&MAGIC);
        out.put_u64_le(self.mark);
        out.put_u32_le(self.checkpoint);
        put_count(&mut out, self.files.len());
        for (number, file) in &self.files {
            out.put_u32_le(*number);
            out.put_u64_le(file.salt);
            out.put_u64_le(file.len);
        }
        sign(&[], &mut sector[..RECORD_LEN]);
        sector
    }

    pub fn decode(sector: &[u8]) -> Option<Self> {
        let mut reader = Reader(verify(&[], sector.get(..RECORD_LEN)?)?.strip_prefix(&MAGIC)?);
        let (mark, checkpoint) = (reader.number()?, reader.u32()?);
        let files =
            reader.list(|reader| Some((reader.u32()?, Listed { salt: reader.u64()?, len: reader.number()? })))?;
        Some(Self { mark, checkpoint, files: files.into_iter().collect() })
    }
}
