//! A simulated process's open files.

use std::io;
use std::sync::Arc;

use super::SimIo;
use super::contents::Inode;
use super::disk::{Operation, Write};
use super::process::ended;
use crate::aligned::check_alignment;
use crate::reply::reply;
use crate::{AlignedBuf, File};

/// An open file on a simulated disk.
pub struct SimFile {
    pub(super) io: SimIo,
    pub(super) inode: Inode,
    pub(super) writable: bool,
}

impl SimFile {
    fn check_writable(&self) -> io::Result<()> {
        if self.writable { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EBADF)) }
    }
}

/// The lock on a simulated directory.
#[derive(Debug)]
pub struct SimLock {
    pub(super) _held: Arc<()>,
}

impl File for SimFile {
    async fn read_at(&self, position: u64, len: usize) -> io::Result<AlignedBuf> {
        check_alignment(position, len)?;
        self.io.world()?.timeline.stats.disk_reads += 1;
        let inode = self.inode.clone();
        let read = self.io.on_disk(move |_, timeline| {
            let contents = inode.borrow();
            if contents.is_unreadable(position, len) {
                timeline.stats.reads_failed += 1;
                return Err(io::Error::from_raw_os_error(libc::EIO));
            }
            Ok(contents.read(position, len))
        });
        read.await
    }

    async fn write_at(&self, position: u64, buffer: AlignedBuf) -> (io::Result<()>, AlignedBuf) {
        match check_alignment(position, buffer.len()).and(self.check_writable()).and_then(|()| self.io.world()) {
            Ok(mut world) => {
                world.timeline.stats.disk_writes += 1;
                world.timeline.stats.bytes_written += buffer.len() as u64;
            }
            Err(error) => return (Err(error), buffer),
        }
        let (reply, answer) = reply();
        self.io.submit(Operation::Write(Write { inode: self.inode.clone(), position, buffer, reply }));
        answer.await.unwrap_or_else(|| (Err(ended()), AlignedBuf::new()))
    }

    async fn allocate(&self, len: u64) -> io::Result<()> {
        self.check_writable()?;
        let inode = self.inode.clone();
        let allocated = self.io.on_disk(move |disk, timeline| {
            disk.check_health(timeline)?;
            disk.check_room(&inode, len, timeline)?;
            let mut contents = inode.borrow_mut();
            contents.len = contents.len.max(len);
            Ok(())
        });
        allocated.await
    }

    async fn truncate(&self, len: u64) -> io::Result<()> {
        self.check_writable()?;
        let inode = self.inode.clone();
        let truncate = move |()| inode.borrow_mut().set_len(len);
        self.io.on_disk(|disk, timeline| disk.check_health(timeline).map(truncate)).await
    }

    async fn size(&self) -> io::Result<u64> {
        let inode = self.inode.clone();
        self.io.on_disk(move |_, _| Ok(inode.borrow().len)).await
    }
}
