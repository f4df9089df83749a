//! One write to a log file: header, directory, extents, padding, and the directory and header again.

use bytes::{BufMut, Bytes};
use corelog_runtime::{AlignedBuf, SECTOR};

use super::index_entry::INDEX_ENTRY_LEN;
use super::{Reader, SECTOR_LEN, checksum, extent, put_base, put_blob, put_log, sign, verify};
use crate::index_entry::IndexEntry;
use crate::{Base, Entry, LogId, Snapshot};

const HEADER_LEN: usize = 56;
/// A log id and a tag.
const RECORD_HEADER_LEN: usize = 17;
/// What an extent adds to the two directories of its block.
pub(crate) const EXTENT_OVERHEAD: u64 = 2 * (RECORD_HEADER_LEN + INDEX_ENTRY_LEN) as u64;

/// One record of a block's directory, which changes one log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    Remove,
    State(Bytes),
    Install(Base, Snapshot),
    Truncate(u64),
    Extent(IndexEntry),
    /// An extent that takes the place of damaged entries.
    Patch(IndexEntry),
}

impl Record {
    pub fn row(&self) -> Option<&IndexEntry> {
        if let Self::Extent(row) | Self::Patch(row) = self { Some(row) } else { None }
    }

    fn len(&self) -> usize {
        let body = match self {
            Self::Remove => 0,
            Self::State(state) => 4 + state.len(),
            Self::Install(_, snapshot) => 24 + snapshot.data.len(),
            Self::Truncate(_) => 8,
            Self::Extent(_) | Self::Patch(_) => INDEX_ENTRY_LEN,
        };
        RECORD_HEADER_LEN + body
    }

    fn encode(&self, out: &mut impl BufMut) {
        match self {
            Self::Remove => out.put_u8(1),
            Self::State(state) => {
                out.put_u8(2);
                put_blob(out, state);
            }
            Self::Install(base, snapshot) => {
                out.put_u8(3);
                put_base(out, *base);
                out.put_u64_le(snapshot.index);
                put_blob(out, &snapshot.data);
            }
            Self::Truncate(from_index) => {
                out.put_u8(4);
                out.put_u64_le(*from_index);
            }
            Self::Extent(row) => {
                out.put_u8(5);
                row.encode(out);
            }
            Self::Patch(row) => {
                out.put_u8(6);
                row.encode(out);
            }
        }
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        match reader.u8()? {
            1 => Some(Self::Remove),
            2 => Some(Self::State(reader.blob()?)),
            3 => Some(Self::Install(reader.base()?, reader.snapshot()?)),
            4 => Some(Self::Truncate(reader.number()?)),
            5 => IndexEntry::decode(reader).filter(IndexEntry::is_extent).map(Self::Extent),
            6 => IndexEntry::decode(reader).filter(IndexEntry::is_extent).map(Self::Patch),
            _ => None,
        }
    }
}

/// A block's position in its file and in the sequence of blocks, and the mark that it carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockLocation {
    pub salt: u64,
    pub position: u64,
    /// Blocks count from 1, across all log files.
    pub sequence: u64,
    /// The mark: every block through this one was durable when this block was written.
    pub durable: u64,
}

/// The first and last bytes of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockHeader {
    pub location: BlockLocation,
    pub len: u64,
    directory_len: u64,
    directory_checksum: u32,
}

impl BlockHeader {
    /// The header of a block that starts or ends with the sector at `position`.
    pub fn find(sector: &[u8], salt: u64, position: u64) -> Option<Self> {
        let starts = |header: &Self| header.location.position == position;
        let ends = |header: &Self| header.location.position + header.len == position + SECTOR_LEN;
        let front = Self::decode(sector.first_chunk()?, salt).filter(starts);
        front.or_else(|| Self::decode(sector.last_chunk()?, salt).filter(ends))
    }

    /// The first copy of the directory in `block` that is intact.
    fn intact_directory<'a>(&self, block: &'a [u8]) -> Option<&'a [u8]> {
        let len = self.directory_len as usize;
        let starts = [HEADER_LEN, self.len as usize - HEADER_LEN - len];
        let intact = |copy: &&[u8]| checksum(&[self.location.salt], copy) == self.directory_checksum;
        starts.into_iter().filter_map(|start| block.get(start..start + len)).find(intact)
    }

    /// The sectors of `block` in which a copy of the header or the directory is bad: where each starts in the block,
    /// and what it should hold.
    pub fn fixed_sectors(&self, block: &[u8]) -> Vec<(usize, AlignedBuf)> {
        let whole = block.len() as u64 == self.len;
        let Some(directory) = self.intact_directory(block).filter(|_| whole) else { return Vec::new() };
        let (header, copy_len) = (self.encode(), HEADER_LEN + directory.len());
        let copies = [(0, [&header, directory].concat()), (block.len() - copy_len, [directory, &header].concat())];
        let mut fixed = Vec::new();
        for (start, copy) in copies {
            for sector in (start / SECTOR * SECTOR..start + copy_len).step_by(SECTOR) {
                let (from, to) = (start.max(sector), (start + copy_len).min(sector + SECTOR));
                let right = &copy[from - start..to - start];
                if block[from..to] != *right {
                    let mut bytes = AlignedBuf::from(&block[sector..sector + SECTOR]);
                    bytes[from - sector..to - sector].copy_from_slice(right);
                    fixed.push((sector, bytes));
                }
            }
        }
        fixed
    }

    /// The records of `block`, if a copy of its directory is intact.
    pub fn directory(&self, block: &[u8]) -> Option<Vec<(LogId, Record)>> {
        let mut reader = Reader(self.intact_directory(block)?);
        let mut records = Vec::new();
        while !reader.0.is_empty() {
            records.push((reader.log()?, Record::decode(&mut reader)?));
        }
        Some(records)
    }

    fn encode(&self) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        let mut out = &mut bytes[..];
        let BlockLocation { salt, position, sequence, durable } = self.location;
        for word in [salt, position, sequence, durable, self.len, self.directory_len] {
            out.put_u64_le(word);
        }
        out.put_u32_le(self.directory_checksum);
        sign(&[], &mut bytes);
        bytes
    }

    fn decode(bytes: &[u8; HEADER_LEN], salt: u64) -> Option<Self> {
        if !bytes.starts_with(&salt.to_le_bytes()) {
            return None;
        }
        let mut reader = Reader(&verify(&[], bytes)?[8..]);
        let location =
            BlockLocation { salt, position: reader.number()?, sequence: reader.number()?, durable: reader.number()? };
        let header = Self {
            location,
            len: reader.number()?,
            directory_len: reader.number()?,
            directory_checksum: reader.u32()?,
        };
        let sound = location.durable < location.sequence
            && header.len.is_multiple_of(SECTOR_LEN)
            && header.len >= 2 * (HEADER_LEN as u64 + header.directory_len);
        sound.then_some(header)
    }
}

/// The contents of a block that has no location yet. An empty block only carries a mark.
#[derive(Default)]
pub(crate) struct BlockBuilder<'a> {
    records: Vec<(LogId, Record, Body<'a>)>,
    directory_len: usize,
    extents_len: usize,
}

enum Body<'a> {
    Entries(&'a [Entry]),
    /// The bytes of a damaged extent, and the salt of its old file.
    Damaged(&'a [u8], u64),
}

impl<'a> BlockBuilder<'a> {
    pub fn record(&mut self, log: LogId, record: Record) {
        self.push(log, record, Body::Entries(&[]));
    }

    /// Adds consecutive entries, with one `record` for each extent.
    pub fn entries(&mut self, log: LogId, mut entries: &'a [Entry], record: fn(IndexEntry) -> Record) {
        while let Some((row, extent)) = extent::split_off(&mut entries) {
            self.push(log, record(row), Body::Entries(extent));
        }
    }

    /// Adds an extent that fails its checksum, in such a way that it still does.
    pub fn damaged(&mut self, log: LogId, row: IndexEntry, bytes: &'a [u8], salt: u64) {
        self.push(log, Record::Extent(row), Body::Damaged(bytes, salt));
    }

    pub fn extent_bytes(&self) -> u64 {
        self.extents_len as u64
    }

    /// The bytes that are neither extents nor their index entries.
    pub fn padding(&self) -> u64 {
        let extents = self.records.iter().filter(|line| line.1.row().is_some()).count() as u64;
        self.len() as u64 - self.extent_bytes() - extents * EXTENT_OVERHEAD
    }

    fn push(&mut self, log: LogId, record: Record, body: Body<'a>) {
        self.directory_len += record.len();
        self.extents_len += record.row().map_or(0, |row| row.len as usize);
        self.records.push((log, record, body));
    }

    /// The fewest sectors that hold the block without the two copies sharing one.
    pub fn len(&self) -> usize {
        let copy = HEADER_LEN + self.directory_len;
        (2 * copy + self.extents_len).next_multiple_of(SECTOR).max(2 * copy.next_multiple_of(SECTOR))
    }

    /// Replaces the contents of `out` with the block, and passes the finished record of each extent to `placed`.
    pub fn encode(
        self,
        file: u32,
        location: BlockLocation,
        out: &mut AlignedBuf,
        mut placed: impl FnMut(LogId, &Record),
    ) {
        let (len, directory_len) = (self.len(), self.directory_len);
        let directory = HEADER_LEN..HEADER_LEN + directory_len;
        out.clear();
        out.reserve(len);
        out.resize(directory.end);
        let mut line = directory.start;
        for (log, mut record, body) in self.records {
            if let Record::Extent(row) | Record::Patch(row) = &mut record {
                (row.file, row.position) = (file, location.position + out.len() as u64);
                row.checksum = match body {
                    Body::Entries(entries) => extent::encode(out, location.salt, log, entries),
                    Body::Damaged(bytes, salt) => {
                        out.extend_from_slice(bytes);
                        extent::resalted(bytes, log, row, salt, location.salt)
                    }
                };
                placed(log, &record);
            }
            let mut room = &mut out[line..line + record.len()];
            put_log(&mut room, log);
            record.encode(&mut room);
            line += record.len();
        }
        let directory_checksum = checksum(&[location.salt], &out[directory.clone()]);
        let header = BlockHeader { location, len: len as u64, directory_len: directory_len as u64, directory_checksum };
        let header = header.encode();
        out.resize(len - HEADER_LEN);
        out.copy_within(directory, len - HEADER_LEN - directory_len);
        out.extend_from_slice(&header);
        out[..HEADER_LEN].copy_from_slice(&header);
    }
}
