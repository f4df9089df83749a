//! Small files that are replaced whole: by renaming, or else copy by copy.
//!
//! One holds two equal copies, each padded to whole sectors: the magic, then as little-endian `u32`s the format, the
//! length of the body and the CRC-32C of all else in the copy, then the body. This is the same in every format.

use std::io::ErrorKind;
use std::path::Path;

use corelog_runtime::{AlignedBuf, File, Io, SECTOR};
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
            file.read_at(0, (len + 1).next_multiple_of(SECTOR)).await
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
        let bytes = self.copy(format, body).repeat(2)[..].into();
        let written = async {
            io.create(&draft).await?.write_at(0, bytes).await.0?;
            io.rename(&draft, &path).await?;
            io.sync_dir(dir).await
        };
        written.await.map_err(NodeError::directory("write", &path))
    }

    /// Like [`Self::write`], for a file that changes often. A rename commits the file system's journal and frees
    /// blocks, and the log's writes wait for both. So a file of the right size is overwritten, one copy at a time, if
    /// both are intact: a power cut then leaves one.
    pub async fn update<I: Io>(&self, io: &I, dir: &Path, format: u16, body: &[u8]) -> Result<(), NodeError> {
        let copy = self.copy(format, body);
        let overwrite = async {
            let file = io.open(&dir.join(self.name)).await.ok()?;
            let old = file.read_at(0, 2 * copy.len() + SECTOR).await.ok()?;
            let is_intact = |old: &[u8]| old.len() == copy.len() && self.checked(old).is_some();
            old.split_at_checked(copy.len()).filter(|(first, second)| is_intact(first) && is_intact(second))?;
            for position in [0, copy.len() as u64] {
                file.write_at(position, copy[..].into()).await.0.ok()?;
            }
            // The file's name may stem from a write that failed before this step.
            io.sync_dir(dir).await.ok()
        };
        if overwrite.await.is_some() { Ok(()) } else { self.write(io, dir, format, body).await }
    }

    fn copy(&self, format: u16, body: &[u8]) -> AlignedBuf {
        let head = [&self.magic[..], &u32::from(format).to_le_bytes(), &(body.len() as u32).to_le_bytes()].concat();
        let mut bytes = AlignedBuf::from(&[&head, &checksum(&head, body).to_le_bytes()[..], body].concat()[..]);
        bytes.pad_to_sector();
        bytes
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use corelog_runtime::sim::Simulation;

    use super::*;

    const FILE: AtomicFile = AtomicFile { name: "file", magic: b"testfile", limit: 1 << 20 };

    #[test]
    fn a_power_cut_during_an_update_leaves_the_old_body_or_the_new() {
        let (dir, old) = (Path::new("/data"), vec![1; 5000]);
        for (new, rotten) in [(vec![2; 5000], None), (vec![2; 5000], Some(2 * SECTOR)), (vec![2; 9000], None)] {
            let mut found = Vec::new();
            for step in 0..200 {
                let sim = Simulation::new(step);
                sim.set_disk_latency(Duration::from_millis(1)..=Duration::from_millis(1));
                let host = sim.add_host([10, 0, 0, 1].into());
                let (io, body) = (host.io(), new.clone());
                sim.block_on(io.create_dir(dir)).unwrap();
                sim.block_on(FILE.update(&io, dir, 2, &old)).unwrap();
                rotten.inspect(|position| host.flip_bit(dir.join(FILE.name), *position as u64));
                host.io().spawn(async move { FILE.update(&io, dir, 2, &body).await.unwrap() });
                sim.run_for(Duration::from_micros(50 * step));
                host.cut_power();
                found.push(sim.block_on(FILE.read(&host.io(), dir)).unwrap().unwrap().body);
            }
            assert!(found.iter().all(|body| [&old, &new].contains(&body)));
            assert!(found[0] == old && found[199] == new);
        }
    }
}
