//! The bytes on disk, as `docs/internals/storage.md` lays them out. Nothing here does I/O, and no decoder panics.

pub(crate) mod block;
pub(crate) mod checkpoint;
pub(crate) mod extent;
pub(crate) mod file;
mod index_entry;
pub(crate) mod lost;
pub(crate) mod manifest;
pub(crate) mod page;

use bytes::{BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

use crate::{Base, LogId, Snapshot};

#[cfg(test)]
mod tests;

/// [`corelog_runtime::SECTOR`], for arithmetic on positions.
pub(crate) const SECTOR_LEN: u64 = corelog_runtime::SECTOR as u64;

/// Stored indexes, positions and lengths are below this, so that adding a few of them cannot overflow.
pub(crate) const NUMBER_LIMIT: u64 = 1 << 60;

/// The largest index of a snapshot that is installed. As many entries again fit after it.
pub const MAX_INDEX: u64 = NUMBER_LIMIT / 2 - 1;

/// Rounds down to a multiple of the sector size.
pub(crate) fn whole_sectors(bytes: u64) -> u64 {
    bytes / SECTOR_LEN * SECTOR_LEN
}

/// The CRC-32C of the little-endian words of `seed` followed by `bytes`.
fn checksum(seed: &[u64], bytes: &[u8]) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    for word in seed {
        digest.update(&word.to_le_bytes());
    }
    digest.update(bytes);
    digest.finalize() as u32
}

/// Fills the last four of `bytes` with the checksum of the others.
fn sign(seed: &[u64], bytes: &mut [u8]) {
    let (body, sum) = bytes.split_last_chunk_mut().expect("there is room for a checksum");
    *sum = checksum(seed, body).to_le_bytes();
}

/// What precedes the checksum that [`sign`] left, if it still matches.
fn verify<'a>(seed: &[u64], bytes: &'a [u8]) -> Option<&'a [u8]> {
    let (body, sum) = bytes.split_last_chunk()?;
    (checksum(seed, body) == u32::from_le_bytes(*sum)).then_some(body)
}

fn put_log(out: &mut impl BufMut, log: LogId) {
    out.put_u64_le(log.group);
    out.put_u64_le(log.replica);
}

fn put_base(out: &mut impl BufMut, base: Base) {
    out.put_u64_le(base.index);
    out.put_u32_le(base.term);
}

fn put_count(out: &mut impl BufMut, count: usize) {
    out.put_u32_le(count.try_into().expect("a stored count fits in 32 bits"));
}

fn put_blob(out: &mut impl BufMut, blob: &[u8]) {
    put_count(out, blob.len());
    out.put_slice(blob);
}

/// Takes fields off the front of untrusted bytes.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    fn flag(&mut self) -> Option<bool> {
        self.u8().filter(|flag| *flag <= 1).map(|flag| flag == 1)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_le_bytes)
    }

    /// An index, a position or a length.
    fn number(&mut self) -> Option<u64> {
        self.u64().filter(|number| *number < NUMBER_LIMIT)
    }

    /// A copy, so that a small state does not pin the buffer it was read from.
    fn blob(&mut self) -> Option<Bytes> {
        let len = self.u32()?;
        self.take(len as usize).map(Bytes::copy_from_slice)
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items: Vec<T> = (0..self.u32()?).map(|_| item(self)).collect::<Option<_>>()?;
        items.shrink_to_fit();
        Some(items)
    }

    fn log(&mut self) -> Option<LogId> {
        Some(LogId { group: self.u64()?, replica: self.u64()? })
    }

    fn base(&mut self) -> Option<Base> {
        Some(Base { index: self.number()?, term: self.u32()? })
    }

    fn snapshot(&mut self) -> Option<Snapshot> {
        Some(Snapshot { index: self.u64()?, data: self.blob()? })
    }
}
