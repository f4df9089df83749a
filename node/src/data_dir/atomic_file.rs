//! Small files that are replaced whole, by renaming.
//!
//! One holds two equal copies, each padded to whole sectors: the magic, then as little-endian `u32`s the format, the
//! length of the body and the CRC-32C of all else in the copy, then the body. This is the same in every format.

use std::io::ErrorKind;
use std::path::Path;

use corelog_runtime::{AlignedBuf, File, Io};
use corelog_shard::NodeError;

/// A kind of such file in a data directory.
pub(crate) struct AtomicFile {
    pub name: &'static str,
    pub magic: &'static [u8; 8],
    /// The largest body.
    pub limit: usize,
}

pub(crate) struct FileContents {
    pub format: u32,
    pub body: Vec<u8>,
    /// Whether one of the two copies is damaged.
    pub bad_copy: bool,
}

/// More than the head of a copy and its padding.
const OVERHEAD: usize = 8192;

impl AtomicFile {
    pub async fn read<I: Io>(&self, io: &I, dir: &Path) -> Result<Option<FileContents>, NodeError> {
        let path = dir.join(self.name);
        let file = match io.open_read_only(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(NodeError::directory("open", &path))?,
        };
        let read = async {
            let len = file.size().await?.min(2 * (self.limit + OVERHEAD) as u64) as usize;
            file.read_at(0, (len + 1).next_multiple_of(corelog_runtime::SECTOR)).await
        };
        let bytes = read.await.map_err(NodeError::directory("read", &path))?;
        let (first, second) = bytes.split_at(bytes.len() / 2);
        let (first, second) = (self.checked(first), self.checked(second));
        match first.or(second) {
            Some((format, body)) => Ok(Some(FileContents { format, body: body.to_vec(), bad_copy: first != second })),
            None => Err(NodeError::Incomplete { path, fault: "is damaged in both its copies" }),
        }
    }

    pub async fn write<I: Io>(&self, io: &I, dir: &Path, format: u16, body: &[u8]) -> Result<(), NodeError> {
        let (draft, path) = (dir.join(format!("{}.new", self.name)), dir.join(self.name));
        let head = [&self.magic[..], &u32::from(format).to_le_bytes(), &(body.len() as u32).to_le_bytes()].concat();
        let (checksum, mut bytes) = (checksum(&head, body).to_le_bytes(), AlignedBuf::new());
        for _ in 0..2 {
            [&head, &checksum[..], body].into_iter().for_each(|part| bytes.extend_from_slice(part));
            bytes.pad_to_sector();
        }
        let written = async {
            io.create(&draft).await?.write_at(0, bytes).await.0?;
            io.rename(&draft, &path).await?;
            io.sync_dir(dir).await
        };
        written.await.map_err(NodeError::directory("write", &path))
    }

    /// The format and the body of one copy, if it is intact.
    fn checked<'a>(&self, copy: &'a [u8]) -> Option<(u32, &'a [u8])> {
        let (head, rest) = copy.split_first_chunk::<16>()?;
        let (stated, rest) = rest.split_first_chunk()?;
        let (&[_, _, format, length], _) = head.as_chunks() else { return None };
        let body = rest.get(..u32::from_le_bytes(length) as usize)?;
        let intact = head.starts_with(self.magic) && u32::from_le_bytes(*stated) == checksum(head, body);
        intact.then_some((u32::from_le_bytes(format), body))
    }
}

fn checksum(head: &[u8], body: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&[head, body].concat())
}
