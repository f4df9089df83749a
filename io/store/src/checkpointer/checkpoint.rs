//! Writing a checkpoint while appends go on.

use std::cell::RefCell;
use std::rc::Rc;

use corelog_runtime::Io;

use super::{SLICE_BYTES, SLICE_LOGS};
use crate::Result;
use crate::disk::Handle;
use crate::format::checkpoint::{BlockEnd, LAST, LiveFile, encode_log, encode_start};
use crate::format::file::{BODY, FileHeader};
use crate::format::page::Pages;
use crate::schedule::LatestCheckpoint;
use crate::space::{Purpose, Space};
use crate::writer::Writer;

/// Writes the capture that began at `end`. `None` if the store stops first.
pub(super) async fn write<I: Io>(
    space: &Rc<Space<I>>,
    writer: &RefCell<Writer<I>>,
    header: FileHeader,
    end: BlockEnd,
    files: &[LiveFile],
) -> Result<Option<LatestCheckpoint>> {
    let file = space.create_temp(Purpose::Checkpoint(BODY), header).await?;
    let mut stream = Stream { space, file, size: BODY, pages: Pages::new(header.name.number, header.salt), len: 0 };
    let mut encoded = Vec::new();
    encode_start(&mut encoded, end, files);
    stream.put(&encoded).await?;
    let mut cursor = None;
    let mut next_slice = || space.ctx.logs.borrow_mut().capture(&mut cursor, SLICE_LOGS);
    while !space.ctx.is_stopped()
        && let Some(images) = next_slice()
    {
        for (id, log) in images {
            encoded.clear();
            let snapshot = encode_log(&mut encoded, id, &log);
            stream.put(&encoded).await?;
            stream.put(snapshot).await?;
        }
        space.ctx.disk.io.yield_now().await;
    }
    if space.ctx.is_stopped() {
        return Ok(None);
    }
    stream.put(&LAST).await?;
    stream.pages.close_page();
    stream.write_pages().await?;

    // Recovery trusts a checkpoint's index entries unseen, so it gets its name only when their blocks are durable.
    if space.ctx.wait_for(|| (writer.borrow().durable.sequence >= end.sequence).then_some(())).await.is_none() {
        return Ok(None);
    }
    space.publish(Purpose::Checkpoint(stream.size), &stream.file).await?;
    tracing::debug!(target: "branch", "checkpoint");
    Ok(Some(LatestCheckpoint { file: stream.file.live(stream.size), stream_len: stream.len, end }))
}

struct Stream<'a, I: Io> {
    space: &'a Rc<Space<I>>,
    /// The length of the file so far.
    size: u64,
    file: Handle<I>,
    pages: Pages,
    len: usize,
}

impl<I: Io> Stream<'_, I> {
    async fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len();
        for slice in bytes.chunks(SLICE_BYTES / 2) {
            self.pages.put(slice);
            if self.pages.ready() >= SLICE_BYTES {
                self.write_pages().await?;
            }
        }
        Ok(())
    }

    async fn write_pages(&mut self) -> Result<()> {
        let (position, buffer) = self.pages.take();
        if !buffer.is_empty() {
            let claim = Purpose::Checkpoint(position + buffer.len() as u64);
            self.size = self.space.append(claim, &self.file, position, buffer).await?;
        }
        Ok(())
    }
}
