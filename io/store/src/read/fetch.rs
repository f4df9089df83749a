//! Getting the extents of a span from the disk, and verifying them.

use std::io;

use bytes::Bytes;
use corelog_runtime::Io;

use super::plan::Span;
use super::scheduler;
use crate::format::extent;
use crate::index_entry::IndexEntry;
use crate::read::Reads;
use crate::{Entry, LogId};

/// The entries of an extent. `Ok(None)` if it is damaged, and an error if its file cannot be opened.
type Fetched = io::Result<Option<Vec<Entry>>>;

/// One result for each extent of `span`.
pub(super) async fn fetch_span<I: Io>(reads: &Reads<I>, log: LogId, span: &Span) -> Vec<Fetched> {
    let decode = |bytes: Option<Bytes>, row| extent::decode(&bytes?, reads.ctx.disk.live(span.file)?.salt, log, row);
    match scheduler::read(reads, span.file, span.start..span.end, false).await {
        Ok(Some(buffer)) => {
            let is_dense = span.is_dense();
            span.extents.iter().map(|row| Ok(decode(cut_out(&buffer, span, row, is_dense), row))).collect()
        }
        Ok(None) => {
            // One bad sector fails the whole request, but must not take its neighbours with it.
            tracing::debug!(target: "branch", "disk refused a read");
            let mut fetched = Vec::new();
            for row in &span.extents {
                fetched.push(extent_bytes(reads, row).await.map(|bytes| decode(bytes, row)));
            }
            fetched
        }
        Err(error) => span.extents.iter().map(|_| Err(io::Error::new(error.kind(), error.to_string()))).collect(),
    }
}

/// The bytes of one extent, not verified. `None` if the disk does not give them.
///
/// The request is urgent, so that a scan of old records cannot keep space from being reclaimed.
pub(crate) async fn extent_bytes<I: Io>(reads: &Reads<I>, row: &IndexEntry) -> io::Result<Option<Bytes>> {
    let span = Span::of(*row);
    let buffer = scheduler::read(reads, span.file, span.start..span.end, true).await?;
    Ok(buffer.and_then(|buffer| cut_out(&buffer, &span, row, span.is_dense())))
}

fn cut_out(buffer: &Bytes, span: &Span, row: &IndexEntry, is_dense: bool) -> Option<Bytes> {
    let start = (row.position - span.start) as usize;
    let bytes = buffer.get(start..start + row.len as usize)?;
    // A small payload must not pin a buffer that is mostly other logs' entries.
    Some(if is_dense { buffer.slice_ref(bytes) } else { Bytes::copy_from_slice(bytes) })
}
