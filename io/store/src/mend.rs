//! Rewriting the bad copy of something that is stored twice.

use corelog_runtime::{AlignedBuf, File, Io, SECTOR};

use crate::context::Context;
use crate::disk::Handle;
use crate::format::file::{FileHeader, Name};
use crate::format::{SECTOR_LEN, page};
use crate::row::Row;
use crate::{LogId, StoreError, Structure};

/// One sector as it should be. Bytes that it shares with entries are those that were read, so it may be torn anywhere.
pub(crate) struct Mend {
    pub file: Name,
    pub position: u64,
    pub structure: Structure,
    pub sector: AlignedBuf,
    /// The extents in it that were refused or misread. They may yet come back, so it stays while they are needed.
    pub unread: Vec<(LogId, Row)>,
}

impl Mend {
    fn copy(file: Name, position: u64, structure: Structure, good: &[u8]) -> Self {
        let mut sector = AlignedBuf::new();
        sector.extend_from_slice(good);
        Self { file, position, structure, sector, unread: Vec::new() }
    }

    /// For each copy of a file's header that is bad. If both are, the handle's own stands in.
    pub async fn of_header<I: Io>(handle: &Handle<I>) -> Vec<Self> {
        let (mut header, mut bad) = (handle.header, Vec::new());
        for position in [0, SECTOR_LEN] {
            match FileHeader::decode(&handle.file.read_at(position, SECTOR).await.unwrap_or_default()) {
                Ok(found) if (found.name, found.salt) == (header.name, header.salt) => header = found,
                _ => bad.push(position),
            }
        }
        let copy = |position| Self::copy(header.name, position, Structure::Header, &header.encode()[..SECTOR]);
        bad.into_iter().map(copy).collect()
    }

    /// The contents of the page with these `copies`, and what mends a bad one. `None` if neither is good.
    pub fn of_page<'a>(file: &FileHeader, position: u64, copies: &'a [u8]) -> Option<(&'a [u8], Option<Self>)> {
        let (first, second) = copies.split_at_checked(SECTOR)?;
        let mend = |position, good| Some(Self::copy(file.name, position, Structure::Page, good));
        match [first, second].map(|copy| page::contents(copy, file.salt, position)) {
            [Some(contents), Some(_)] => Some((contents, None)),
            // A file that has lost its end would need space.
            [Some(contents), None] if second.is_empty() => Some((contents, None)),
            [Some(contents), None] => Some((contents, mend(position + SECTOR_LEN, first))),
            [None, Some(contents)] => Some((contents, mend(position, second))),
            [None, None] => None,
        }
    }

    /// Writes the sector, and returns whether that was safe to do.
    pub async fn apply<I: Io>(self, ctx: &Context<I>, handle: &Handle<I>) -> Result<bool, StoreError> {
        if ctx.is_stopped() || self.unread.iter().any(|(log, row)| ctx.logs.borrow().needs(*log, row)) {
            return Ok(false);
        }
        ctx.write(handle, self.position, self.sector).await?;
        tracing::debug!(target: "branch", "bad copy mended");
        tracing::warn!(path = %handle.path.display(), self.position, "mended a damaged copy of a {}", self.structure);
        ctx.stats.borrow_mut().mended_sectors += 1;
        Ok(true)
    }
}
