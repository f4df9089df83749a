//! The name of a file, and the header in its first two sectors.

use bytes::BufMut;
use corelog_runtime::{AlignedBuf, SECTOR};

use super::{Reader, SECTOR_LEN, sign, verify};

/// The format that this build writes, and the latest that it reads.
pub(crate) const VERSION: u32 = 1;
/// Where the contents of every file start.
pub(crate) const BODY: u64 = 2 * SECTOR_LEN;
/// Ends the name of a file that is not yet part of the store.
pub(crate) const TEMPORARY: &str = ".tmp";
/// Ends the name of a log file that waits to be written over.
pub(crate) const SPARE: &str = ".spare";

const MAGIC: [u8; 8] = *b"CORELOG\0";

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Log = 1,
    Index = 2,
    Checkpoint = 3,
    /// Blocks of extents that were copied out of other files. They are never replayed.
    Rewritten = 4,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Log, Self::Index, Self::Checkpoint, Self::Rewritten];

    pub(super) fn decode(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| *kind as u8 == code)
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Index => "index",
            Self::Checkpoint => "checkpoint",
            Self::Rewritten => "rewritten",
        }
    }
}

/// Files of all kinds take their numbers, from 1, from one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    pub number: u32,
    pub kind: Kind,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let number = text.split_once('.')?.0.parse().ok().filter(|number| *number > 0)?;
        Kind::ALL.into_iter().map(|kind| Self { number, kind }).find(|name| name.text() == text)
    }

    pub fn text(self) -> String {
        format!("{:010}.{}", self.number, self.kind.extension())
    }
}

/// The identity of a file, and its link to the log file before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileHeader {
    pub name: Name,
    /// Seeds every checksum in the file, so that nothing the disk held before passes as part of it.
    pub salt: u64,
    /// The log file before this one, or 0.
    pub previous: u32,
    /// Set by recovery. Blocks through this one were kept, and later ones in earlier files are void.
    pub cut: Option<u64>,
    /// Whether the file was recycled, so that stale data follows its blocks.
    pub recycled: bool,
    /// Whether the store has a manifest, so that its loss shows. Only in log files, and only in format 2.
    pub has_manifest: bool,
}

/// Why a sector is not a header that this build can use.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BadHeader {
    Damaged,
    Newer(u32),
}

impl FileHeader {
    pub fn new(name: Name, salt: u64) -> Self {
        Self { name, salt, previous: 0, cut: None, recycled: false, has_manifest: false }
    }

    /// Both copies.
    pub fn encode(&self) -> AlignedBuf {
        let mut buffer = AlignedBuf::zeroed(2 * SECTOR);
        let mut out = &mut buffer[..];
        out.put_slice(&MAGIC);
        out.put_u32_le(VERSION);
        out.put_u8(self.name.kind as u8);
        out.put_u32_le(self.name.number);
        out.put_u64_le(self.salt);
        out.put_u32_le(self.previous);
        out.put_u64_le(self.cut.map_or(0, |cut| cut + 1));
        out.put_u8(self.recycled.into());
        out.put_u8(self.has_manifest.into());
        sign(&[], &mut buffer[..SECTOR]);
        buffer.copy_within(..SECTOR, SECTOR);
        buffer
    }

    /// Decodes one copy. The checksum comes first, so that a flipped bit is not taken for a newer version.
    pub fn decode(sector: &[u8]) -> Result<Self, BadHeader> {
        let body = verify(&[], sector).and_then(|body| body.strip_prefix(&MAGIC));
        let mut reader = Reader(body.ok_or(BadHeader::Damaged)?);
        match reader.u32() {
            Some(VERSION) => Self::decode_fields(&mut reader).ok_or(BadHeader::Damaged),
            Some(version) if version > VERSION => Err(BadHeader::Newer(version)),
            _ => Err(BadHeader::Damaged),
        }
    }

    fn decode_fields(reader: &mut Reader<'_>) -> Option<Self> {
        let name = Name { kind: Kind::decode(reader.u8()?)?, number: reader.u32()? };
        let (salt, previous, cut) = (reader.u64()?, reader.u32()?, reader.number()?.checked_sub(1));
        Some(Self { name, salt, previous, cut, recycled: reader.flag()?, has_manifest: reader.flag()? })
    }
}
