//! The encoding of an [`IndexEntry`], which directories, index files and checkpoints share.

use bytes::BufMut;

use super::Reader;
use super::extent::MAX_EXTENT;
use crate::index_entry::{IndexEntry, Summary};

/// The bytes of an encoded [`IndexEntry`].
pub(crate) const INDEX_ENTRY_LEN: usize = 96;

/// No tree grows this high: each level holds at least four times the extents of the one below.
const LEVEL_LIMIT: u8 = 32;

impl IndexEntry {
    pub(super) fn encode(&self, out: &mut impl BufMut) {
        out.put_u64_le(self.first_index);
        out.put_u64_le(self.last_index);
        out.put_u64_le(self.summary.first_offset);
        out.put_u64_le(self.summary.end_offset);
        out.put_i64_le(self.summary.max_logged_at);
        out.put_i64_le(self.summary.max_time);
        out.put_u64_le(self.position);
        out.put_u64_le(self.len);
        out.put_u32_le(self.file);
        out.put_u32_le(self.term);
        out.put_u32_le(if self.is_extent() { self.checksum } else { self.rows.into() });
        out.put_slice(&[self.level, self.summary.bare.into(), self.summary.lost.into(), self.truncated.into()]);
        out.put_u64_le(self.summary.record_bytes);
        out.put_u32_le(self.below.0);
        out.put_u32_le(self.below.1);
    }

    pub(super) fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let mut row = Self {
            first_index: reader.number()?,
            last_index: reader.number()?,
            summary: Summary {
                first_offset: reader.u64()?,
                end_offset: reader.u64()?,
                max_logged_at: reader.i64()?,
                max_time: reader.i64()?,
                ..Summary::default()
            },
            position: reader.number()?,
            len: reader.number()?,
            file: reader.u32()?,
            term: reader.u32()?,
            checksum: reader.u32()?,
            level: reader.u8()?,
            ..Self::default()
        };
        (row.summary.bare, row.summary.lost, row.truncated) = (reader.flag()?, reader.flag()?, reader.flag()?);
        (row.summary.record_bytes, row.below) = (reader.number()?, (reader.u32()?, reader.u32()?));
        if !row.is_extent() {
            row.rows = std::mem::take(&mut row.checksum).try_into().ok()?;
        }
        let bounded = if row.is_extent() { row.len <= MAX_EXTENT as u64 } else { row.level < LEVEL_LIMIT };
        (bounded && row.below.0 <= row.below.1 && row.first_index <= row.last_index).then_some(row)
    }
}
