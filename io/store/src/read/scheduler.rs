//! The queue of all disk requests for extents. It merges adjacent requests, and bounds what is in flight.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use corelog_runtime::{Doorbell, File, Io};

use crate::format::SECTOR_LEN;
use crate::read::Reads;

/// Requests are joined up to this length.
pub(super) const MAX_REQUEST: u64 = 256 << 10;
/// The most requests in flight.
const DEPTH: u64 = 64;
/// The most bytes in flight.
const WINDOW: u64 = 2 << 20;
/// The bytes in flight while the log is being written. It is lower because a block may wait behind all of them.
const WINDOW_BESIDE_WRITES: u64 = 512 << 10;
/// For how long after a write the log counts as being written.
const WRITING: Duration = Duration::from_millis(50);

/// A file, a position in it, and a number that tells equal ones apart.
type Key = (u32, u64, u64);

#[derive(Default)]
pub(super) struct ReadScheduler {
    waiting: BTreeMap<Key, Rc<QueuedRead>>,
    /// In order of arrival. A request that was merged into an earlier one stays here, but has left `waiting`.
    queue: VecDeque<Key>,
    asked: u64,
    requests: u64,
    bytes: u64,
}

struct QueuedRead {
    sectors: Range<u64>,
    outcome: Cell<Option<Dispatch>>,
    bell: Doorbell,
}

enum Dispatch {
    /// Read these sectors, and hand the merged requests their parts.
    Lead(Range<u64>, Vec<Rc<QueuedRead>>),
    /// `None` if the joint request failed.
    Served(Option<Bytes>),
}

impl QueuedRead {
    fn give(&self, outcome: Dispatch) {
        self.outcome.set(Some(outcome));
        self.bell.ring();
    }

    /// A copy, so that no read pins the bytes of the others.
    fn share(&self, start: u64, bytes: Option<&Bytes>) -> Option<Bytes> {
        let part = (self.sectors.start - start) as usize..(self.sectors.end - start) as usize;
        bytes?.get(part).map(Bytes::copy_from_slice)
    }
}

impl ReadScheduler {
    fn dispatch(&mut self, window: u64) {
        while self.requests < DEPTH
            && self.bytes < window
            && let Some(key) = self.queue.pop_front()
        {
            let Some(leader) = self.waiting.remove(&key) else { continue };
            let (mut sectors, mut others) = (leader.sectors.clone(), Vec::new());
            while let Some(queued) = self.take_neighbour(key, &sectors) {
                sectors = sectors.start.min(queued.sectors.start)..sectors.end.max(queued.sectors.end);
                others.push(queued);
            }
            self.requests += 1;
            self.bytes += sectors.end - sectors.start;
            leader.give(Dispatch::Lead(sectors, others));
        }
    }

    fn take_neighbour(&mut self, key: Key, sectors: &Range<u64>) -> Option<Rc<QueuedRead>> {
        let joins = |(other, queued): &(&Key, &Rc<QueuedRead>)| {
            let Range { start, end } = queued.sectors;
            let is_near = start <= sectors.end + SECTOR_LEN && sectors.start <= end + SECTOR_LEN;
            other.0 == key.0 && is_near && end.max(sectors.end) - start.min(sectors.start) <= MAX_REQUEST
        };
        let nearest = [self.waiting.range(key..).next(), self.waiting.range(..key).next_back()];
        let found = *nearest.into_iter().flatten().find(joins)?.0;
        self.waiting.remove(&found)
    }
}

/// Reads whole sectors of a live file. `None` if the disk refuses, and an error if the file cannot be opened.
///
/// An urgent request goes to the front of the queue. Do not cancel the call: merged requests may be waiting for it.
pub(super) async fn read<I: Io>(
    reads: &Reads<I>,
    file: u32,
    sectors: Range<u64>,
    is_urgent: bool,
) -> io::Result<Option<Bytes>> {
    let queued = Rc::new(QueuedRead { sectors: sectors.clone(), outcome: Cell::new(None), bell: Doorbell::new() });
    {
        let scheduler = &mut reads.state.borrow_mut().scheduler;
        scheduler.asked += 1;
        let key = (file, sectors.start, scheduler.asked);
        scheduler.waiting.insert(key, queued.clone());
        if is_urgent { scheduler.queue.push_front(key) } else { scheduler.queue.push_back(key) }
    }
    // Lets the host's other reads of this round join the queue, so that they can be merged.
    reads.ctx.disk.io.yield_now().await;
    dispatch(reads);
    queued.bell.wait().await;
    let share = match queued.outcome.take().expect("the bell rings for a turn") {
        Dispatch::Served(share) => share,
        Dispatch::Lead(all, others) => {
            let result = request(reads, file, &all).await;
            {
                let scheduler = &mut reads.state.borrow_mut().scheduler;
                scheduler.requests -= 1;
                scheduler.bytes -= all.end - all.start;
            }
            dispatch(reads);
            if others.is_empty() {
                return result;
            }
            let bytes = result.ok().flatten();
            others.iter().for_each(|other| other.give(Dispatch::Served(other.share(all.start, bytes.as_ref()))));
            queued.share(all.start, bytes.as_ref())
        }
    };
    // One bad sector fails the whole request, but must not take its neighbours with it.
    if share.is_some() { Ok(share) } else { request(reads, file, &sectors).await }
}

fn dispatch<I: Io>(reads: &Reads<I>) {
    let is_writing = reads.writer.borrow().has_written_since(reads.ctx.disk.io.now().saturating_sub(WRITING));
    let gives_way = is_writing && !reads.ctx.reclaim.is_lagging.get();
    reads.state.borrow_mut().scheduler.dispatch(if gives_way { WINDOW_BESIDE_WRITES } else { WINDOW });
}

async fn request<I: Io>(reads: &Reads<I>, number: u32, sectors: &Range<u64>) -> io::Result<Option<Bytes>> {
    let file = reads.ctx.disk.readable(number).await?;
    let len = (sectors.end - sectors.start) as usize;
    reads.ctx.stats.borrow_mut().count_read(len);
    let read = file.read_at(sectors.start, len).await.inspect_err(|_| reads.ctx.spares.rule_out(number));
    Ok(read.ok().map(|buffer| buffer.into_bytes()))
}
