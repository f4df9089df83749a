//! Consecutive entries of one log and one term, under one checksum.

use bytes::{BufMut, Bytes};
use corelog_runtime::AlignedBuf;

use super::{Reader, checksum, put_count};
use crate::index_entry::{IndexEntry, Summary};
use crate::{Entry, KIND_LOST, LogId, MAX_PAYLOAD, Records};

const ENTRY_HEADER_LEN: usize = 33;

/// Only an extent of one entry is longer. It bounds what a read of one small entry costs, and what one bad bit hides.
const TARGET_LEN: usize = 64 << 10;

/// The longest extent.
pub(super) const MAX_EXTENT: usize = ENTRY_HEADER_LEN + MAX_PAYLOAD;

/// The bytes that `entry` takes in an extent.
pub(crate) fn stored_len(entry: &Entry) -> usize {
    ENTRY_HEADER_LEN + entry.payload.len()
}

/// The bounds of one entry.
pub(crate) fn summary(entry: &Entry) -> Summary {
    let lost = entry.kind == KIND_LOST;
    entry.records.map_or(Summary { bare: true, lost, ..Summary::default() }, |records| Summary {
        first_offset: records.first_offset,
        end_offset: records.first_offset.saturating_add(records.count.into()),
        max_logged_at: entry.logged_at,
        max_time: records.max_time,
        record_bytes: entry.payload.len() as u64,
        bare: false,
        lost,
    })
}

/// Takes one extent's entries off the front of `entries`. The index entry has no position and no checksum yet.
pub(crate) fn split_off<'a>(entries: &mut &'a [Entry]) -> Option<(IndexEntry, &'a [Entry])> {
    let first = entries.first()?;
    let mut row = IndexEntry { first_index: first.index, term: first.term, ..IndexEntry::default() };
    let mut count = 0;
    for entry in *entries {
        if count > 0 && (entry.term != row.term || row.len as usize + stored_len(entry) > TARGET_LEN) {
            break;
        }
        row.last_index = entry.index;
        row.summary = row.summary.merge(summary(entry));
        row.len += stored_len(entry) as u64;
        count += 1;
    }
    Some((row, entries.split_off(..count)?))
}

/// Appends the extent to `out`, and returns its checksum.
pub(crate) fn encode(out: &mut AlignedBuf, salt: u64, log: LogId, entries: &[Entry]) -> u32 {
    let start = out.len();
    for entry in entries {
        let records = entry.records.unwrap_or(Records { first_offset: 0, count: 0, max_time: 0 });
        let mut header = [0; ENTRY_HEADER_LEN];
        let mut fields = &mut header[..];
        put_count(&mut fields, entry.payload.len());
        fields.put_u8(entry.kind);
        fields.put_i64_le(entry.logged_at);
        fields.put_u64_le(records.first_offset);
        fields.put_u32_le(records.count);
        fields.put_i64_le(records.max_time);
        out.extend_from_slice(&header);
        out.extend_from_slice(&entry.payload);
    }
    checksum(&[salt, log.group, log.replica, entries[0].index], &out[start..])
}

/// The checksum for a copy of a damaged extent in a file with another salt.
///
/// A CRC is linear, so the copy fails it just as the original did, and the right bytes would pass it.
pub(super) fn resalted(bytes: &[u8], log: LogId, row: &IndexEntry, old_salt: u64, new_salt: u64) -> u32 {
    let under = |salt| checksum(&[salt, log.group, log.replica, row.first_index], bytes);
    row.checksum ^ under(old_salt) ^ under(new_salt)
}

/// The entries that `row` shows, with payloads that share `bytes`. `None` if the extent is damaged.
pub(crate) fn decode(bytes: &Bytes, salt: u64, log: LogId, row: &IndexEntry) -> Option<Vec<Entry>> {
    if checksum(&[salt, log.group, log.replica, row.first_index], bytes) != row.checksum {
        return None;
    }
    let mut reader = Reader(bytes);
    let entry = |index| {
        let (len, kind, logged_at) = (reader.u32()?, reader.u8()?, reader.i64()?);
        let records = Records { first_offset: reader.u64()?, count: reader.u32()?, max_time: reader.i64()? };
        let payload = bytes.slice_ref(reader.take(len as usize)?);
        Some(Entry { index, term: row.term, kind, logged_at, records: (records.count > 0).then_some(records), payload })
    };
    (row.first_index..=row.last_index).map(entry).collect()
}
