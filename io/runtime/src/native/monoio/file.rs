//! Transfers straight from and to the caller's buffer.

use std::{fs, io};

use super::buffers::{Spare, Unwritten};
use crate::AlignedBuf;
use crate::native::library::{Mode, Moved, RingFile};
use crate::native::runtime::Thread;

pub struct MonoioFile(monoio::fs::File);

impl RingFile for MonoioFile {
    /// Under epoll, monoio's file I/O would block the thread.
    async fn adopt(thread: &Thread, file: &fs::File, _: Mode) -> io::Result<Option<Self>> {
        thread.has_ring().then(|| monoio::fs::File::from_std(file.try_clone()?).map(Self)).transpose()
    }

    async fn read(&self, thread: &Thread, position: u64, buffer: AlignedBuf, limit: usize) -> Moved {
        let (result, spare) = self.0.read_at(Spare { buffer, limit, _in_flight: thread.in_flight() }, position).await;
        (result, spare.buffer)
    }

    async fn write(&self, thread: &Thread, position: u64, buffer: AlignedBuf, written: usize) -> Moved {
        let unwritten = Unwritten { buffer, written, _in_flight: thread.in_flight() };
        let (result, rest) = self.0.write_at(unwritten, position).await;
        (result, rest.buffer)
    }
}
