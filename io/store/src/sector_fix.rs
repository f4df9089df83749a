//! Rewriting the bad copy of something that is stored twice.

use corelog_runtime::{AlignedBuf, File, Io, SECTOR};

use crate::context::Context;
use crate::disk::Handle;
use crate::format::file::{FileHeader, Name};
use crate::format::{SECTOR_LEN, page};
use crate::index_entry::IndexEntry;
use crate::{LogId, Result, Structure};

/// The correct contents of one sector. Bytes of extents in it are unchanged, so its write may tear anywhere.
pub(crate) struct SectorFix {
    pub file: Name,
    pub position: u64,
    pub structure: Structure,
    pub sector: AlignedBuf,
    /// The extents in the sector that could not be read. A later read may succeed, so the sector is not overwritten
    /// while a log needs them.
    pub unread: Vec<(LogId, IndexEntry)>,
}

impl SectorFix {
    fn copy(file: Name, position: u64, structure: Structure, good: &[u8]) -> Self {
        Self { file, position, structure, sector: good.into(), unread: Vec::new() }
    }

    /// A fix for each bad copy of a file's header. If both are bad, the header in `handle` is written.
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

    /// The contents of the page with these `copies`, and a fix if one copy is bad. `None` if both are.
    pub fn of_page<'a>(file: &FileHeader, position: u64, copies: &'a [u8]) -> Option<(&'a [u8], Option<Self>)> {
        let (first, second) = copies.split_at_checked(SECTOR)?;
        let fix = |position, good| Some(Self::copy(file.name, position, Structure::Page, good));
        match [first, second].map(|copy| page::contents(copy, file.salt, position)) {
            [Some(contents), Some(_)] => Some((contents, None)),
            // A file that has lost its end would need space.
            [Some(contents), None] if second.is_empty() => Some((contents, None)),
            [Some(contents), None] => Some((contents, fix(position + SECTOR_LEN, first))),
            [None, Some(contents)] => Some((contents, fix(position, second))),
            [None, None] => None,
        }
    }

    /// Writes the sector, and returns whether that was safe to do.
    pub async fn apply<I: Io>(self, ctx: &Context<I>, handle: &Handle<I>) -> Result<bool> {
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
