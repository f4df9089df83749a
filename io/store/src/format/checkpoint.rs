//! The stream in a checkpoint file: where replay starts, the live files, and every log.

use bytes::BufMut;

use super::file::{FileHeader, Kind, Name};
use super::{Reader, SECTOR_LEN, put_base, put_blob, put_count, put_log};
use crate::LogId;
use crate::index_entry::IndexEntry;
use crate::log_meta::LogMeta;
use crate::range_map::{Interval, RangeMap};

/// Follows the last log.
pub(crate) const LAST: [u8; 1] = [0];

/// The end of a block. All zeros before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BlockEnd {
    pub sequence: u64,
    pub file: u32,
    pub position: u64,
}

/// A file that index entries may point into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LiveFile {
    pub name: Name,
    pub salt: u64,
    /// Where its last block or page ends.
    pub len: u64,
    /// The bytes of its extents, live or not, less those that have been erased.
    pub unerased: u64,
}

impl LiveFile {
    pub fn new(header: &FileHeader, len: u64) -> Self {
        Self { name: header.name, salt: header.salt, len, unerased: 0 }
    }
}

/// The whole store as of the end of one block.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    pub end: BlockEnd,
    pub files: Vec<LiveFile>,
    pub logs: Vec<(LogId, LogMeta)>,
}

/// Starts the stream.
pub(crate) fn encode_start(out: &mut Vec<u8>, end: BlockEnd, files: &[LiveFile]) {
    out.put_u64_le(end.sequence);
    out.put_u32_le(end.file);
    out.put_u64_le(end.position);
    put_count(out, files.len());
    for file in files {
        out.put_u8(file.name.kind as u8);
        out.put_u32_le(file.name.number);
        out.put_u64_le(file.salt);
        out.put_u64_le(file.len);
        out.put_u64_le(file.unerased);
    }
}

/// Encodes a log, and returns its snapshot's data. The caller appends that, as it may be too long to copy at once.
pub(crate) fn encode_log<'a>(out: &mut Vec<u8>, id: LogId, log: &'a LogMeta) -> &'a [u8] {
    out.put_u8(1);
    put_log(out, id);
    put_blob(out, &log.state);
    put_base(out, log.base);
    out.put_u64_le(log.last_index);
    put_count(out, log.terms.len());
    for (first_index, term) in &log.terms {
        out.put_u64_le(*first_index);
        out.put_u32_le(*term);
    }
    put_count(out, log.rows.len());
    log.rows.iter().for_each(|row| row.encode(out));
    put_count(out, log.patches.all().len());
    for patch in log.patches.all() {
        out.put_u64_le(patch.first);
        out.put_u64_le(patch.last);
        patch.value.encode(out);
    }
    out.put_u8(log.snapshot.is_some().into());
    let Some(snapshot) = &log.snapshot else { return &[] };
    out.put_u64_le(snapshot.index);
    put_count(out, snapshot.data.len());
    &snapshot.data
}

impl Checkpoint {
    /// Also returns the length of the stream without its padding.
    pub fn decode(stream: &[u8]) -> Option<(Self, usize)> {
        let mut reader = Reader(stream);
        let end = BlockEnd { sequence: reader.number()?, file: reader.u32()?, position: reader.number()? };
        let files = reader.list(|reader| {
            let name = Name { kind: Kind::decode(reader.u8()?)?, number: reader.u32()? };
            Some(LiveFile { name, salt: reader.u64()?, len: reader.number()?, unerased: reader.number()? })
        })?;
        let mut logs = Vec::new();
        while reader.flag()? {
            logs.push((reader.log()?, decode_log(&mut reader)?));
        }
        end.position.is_multiple_of(SECTOR_LEN).then_some((Self { end, files, logs }, stream.len() - reader.0.len()))
    }
}

fn decode_log(reader: &mut Reader<'_>) -> Option<LogMeta> {
    let log = LogMeta {
        state: reader.blob()?,
        base: reader.base()?,
        last_index: reader.number()?,
        terms: reader.list(|reader| Some((reader.number()?, reader.u32()?)))?,
        rows: reader.list(IndexEntry::decode)?,
        patches: RangeMap::sorted(reader.list(|reader| {
            Some(Interval { first: reader.number()?, last: reader.number()?, value: IndexEntry::decode(reader)? })
        })?)?,
        snapshot: if reader.flag()? { Some(reader.snapshot()?) } else { None },
    };
    log.is_sound().then_some(log)
}
