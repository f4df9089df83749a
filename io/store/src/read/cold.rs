//! One read from the disk: walk the index to a plan, fetch it, verify it. Nothing read here enters a tail.

use std::io;

use bytes::Bytes;
use corelog_runtime::{File, Io};
use futures_util::future::join_all;

use super::plan::{Plan, Span};
use super::query::{Batch, Query, Source};
use super::{Request, index};
use crate::format::extent;
use crate::format::row::Row;
use crate::shared::Shared;
use crate::{Entry, LogId, ReadError};

/// The most rows copied out of a log for one pass.
const PASS_ROWS: usize = 512;

/// The entries of an extent. `Ok(None)` if it is damaged, and an error if its file cannot be opened.
type Fetched = io::Result<Option<Vec<Entry>>>;

pub(super) async fn read<I: Io>(shared: &Shared<I>, request: &Request) -> Result<Vec<Entry>, ReadError> {
    let query = &request.query;
    let mut cursor = 0;
    // A row's summary also counts entries that have been cut off either end, so a pass may find nothing.
    loop {
        let mut pass = {
            let logs = shared.logs.borrow();
            let log = logs.get(query.log).filter(|log| log.epoch == request.epoch).ok_or(ReadError::Changed)?;
            match query.locate(log, cursor) {
                Source::Memory(result) => return result,
                Source::Disk { rows, first_index, last_index } => Pass::new(query, rows, first_index, last_index),
            }
        };
        let plan = pass.plan(shared).await?;
        let entries = pass.fetch(shared, &plan).await?;
        if !entries.is_empty() {
            return Ok(entries);
        }
        cursor = pass.visited + 1;
    }
}

struct Pass<'a> {
    query: &'a Query,
    first_index: u64,
    /// The rows still to visit, the next one last.
    stack: Vec<Row>,
    /// Every entry through this one has been planned or ruled out.
    visited: u64,
}

impl<'a> Pass<'a> {
    fn new(query: &'a Query, rows: &[Row], first_index: u64, last_index: u64) -> Self {
        let mut pass = Self { query, first_index, stack: Vec::new(), visited: first_index };
        pass.descend(&rows[..rows.len().min(PASS_ROWS)], last_index);
        pass
    }

    fn descend(&mut self, rows: &[Row], last_index: u64) {
        let shown = rows.iter().rev().filter(|row| row.first_index <= last_index && row.last_index >= self.first_index);
        self.stack.extend(shown.map(|row| Row { last_index: row.last_index.min(last_index), ..*row }));
    }

    async fn plan<I: Io>(&mut self, shared: &Shared<I>) -> Result<Plan, ReadError> {
        let mut plan = Plan::default();
        while !plan.is_full(self.query.max_bytes)
            && let Some(row) = self.stack.pop()
        {
            let started = !plan.spans.is_empty();
            if !self.query.wants(&row.summary, started) {
                self.visited = row.last_index;
            } else if row.is_extent() {
                self.visited = row.last_index;
                plan.push(row);
            } else {
                match index::children(shared, self.query.log, &row).await {
                    Ok(Some(rows)) => self.descend(&rows, row.last_index),
                    _ if started => break,
                    failure => return Err(self.unreadable(shared, &row, failure.err())),
                }
            }
        }
        Ok(plan)
    }

    async fn fetch<I: Io>(&self, shared: &Shared<I>, plan: &Plan) -> Result<Vec<Entry>, ReadError> {
        let granted = shared.reads.borrow_mut().budget.ask(plan.buffer_bytes());
        granted.wait().await;
        let fetched = join_all(plan.spans.iter().map(|span| fetch_span(shared, self.query.log, span))).await;
        shared.reads.borrow_mut().budget.release(plan.buffer_bytes());

        let mut batch = Batch::new(self.query);
        for (row, entries) in plan.spans.iter().flat_map(|span| &span.extents).zip(fetched.into_iter().flatten()) {
            match entries {
                Ok(Some(entries)) => {
                    if !batch.fill(entries.iter().skip_while(|entry| entry.index < self.first_index)) {
                        break;
                    }
                }
                // What precedes the damage is served, and the next read reports it.
                _ if batch.is_started() => break,
                _ if !self.query.wants(&row.summary, false) => {}
                failure => return Err(self.unreadable(shared, row, failure.err())),
            }
        }
        Ok(batch.entries)
    }

    fn unreadable<I: Io>(&self, shared: &Shared<I>, row: &Row, refusal: Option<io::Error>) -> ReadError {
        if let Some(refusal) = refusal.filter(|refusal| refusal.kind() != io::ErrorKind::NotFound) {
            return ReadError::Unavailable(refusal.to_string());
        }
        let (dir, log) = (shared.disk.dir.display(), self.query.log);
        tracing::error!(%dir, ?log, row.file, row.position, row.first_index, row.last_index, "entries are damaged");
        ReadError::Damaged {
            first_index: row.first_index.max(self.first_index),
            last_index: row.last_index,
            first_offset: row.summary.first_offset,
            end_offset: row.summary.end_offset,
        }
    }
}

/// One result for each extent of `span`.
async fn fetch_span<I: Io>(shared: &Shared<I>, log: LogId, span: &Span) -> Vec<Fetched> {
    let (file, salt) = match shared.disk.readable(span.file).await {
        Ok(readable) => readable,
        Err(error) => {
            return span.extents.iter().map(|_| Err(io::Error::new(error.kind(), error.to_string()))).collect();
        }
    };
    if let Ok(buffer) = file.read_at(span.start, span.len()).await {
        let buffer = buffer.into_bytes();
        return span.extents.iter().map(|row| Ok(decode(&buffer, span, salt, log, row))).collect();
    }
    // One bad sector fails the whole request, but must not take its neighbours with it.
    let mut fetched = Vec::new();
    for row in &span.extents {
        let alone = Span::of(*row);
        let buffer = file.read_at(alone.start, alone.len()).await.unwrap_or_default().into_bytes();
        fetched.push(Ok(decode(&buffer, &alone, salt, log, row)));
    }
    fetched
}

fn decode(buffer: &Bytes, span: &Span, salt: u64, log: LogId, row: &Row) -> Option<Vec<Entry>> {
    let start = (row.position - span.start) as usize;
    let bytes = buffer.get(start..start + row.len as usize)?;
    // A small payload must not pin a buffer that is mostly other logs' entries.
    let bytes = if span.is_dense() { buffer.slice_ref(bytes) } else { Bytes::copy_from_slice(bytes) };
    extent::decode(&bytes, salt, log, row)
}
