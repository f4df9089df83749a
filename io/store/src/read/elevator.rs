//! The one queue of requests for extents. It joins neighbours, whichever reads want them, and bounds what is in flight.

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
/// The bytes in flight.
const WINDOW: u64 = 2 << 20;
/// The same while the log is being written, because a block may have to wait for all of them.
const WINDOW_BESIDE_WRITES: u64 = 512 << 10;
/// For how long after a write the log counts as being written.
const WRITING: Duration = Duration::from_millis(50);

/// A file, a position in it, and a number that tells equal ones apart.
type Key = (u32, u64, u64);

#[derive(Default)]
pub(super) struct Elevator {
    waiting: BTreeMap<Key, Rc<Rider>>,
    /// In order of asking. Those that have ridden along with an earlier one are no longer `waiting`.
    line: VecDeque<Key>,
    asked: u64,
    requests: u64,
    bytes: u64,
}

struct Rider {
    sectors: Range<u64>,
    turn: Cell<Option<Turn>>,
    bell: Doorbell,
}

enum Turn {
    /// Read these sectors, for these others too.
    Lead(Range<u64>, Vec<Rc<Rider>>),
    /// `None` if the joint request failed.
    Served(Option<Bytes>),
}

impl Rider {
    fn give(&self, turn: Turn) {
        self.turn.set(Some(turn));
        self.bell.ring();
    }

    /// A copy, so that no read pins the bytes of the others.
    fn share(&self, start: u64, bytes: Option<&Bytes>) -> Option<Bytes> {
        let part = (self.sectors.start - start) as usize..(self.sectors.end - start) as usize;
        bytes?.get(part).map(Bytes::copy_from_slice)
    }
}

impl Elevator {
    fn dispatch(&mut self, window: u64) {
        while self.requests < DEPTH
            && self.bytes < window
            && let Some(key) = self.line.pop_front()
        {
            let Some(leader) = self.waiting.remove(&key) else { continue };
            let (mut sectors, mut others) = (leader.sectors.clone(), Vec::new());
            while let Some(rider) = self.take_neighbour(key, &sectors) {
                sectors = sectors.start.min(rider.sectors.start)..sectors.end.max(rider.sectors.end);
                others.push(rider);
            }
            self.requests += 1;
            self.bytes += sectors.end - sectors.start;
            leader.give(Turn::Lead(sectors, others));
        }
    }

    fn take_neighbour(&mut self, key: Key, sectors: &Range<u64>) -> Option<Rc<Rider>> {
        let joins = |(other, rider): &(&Key, &Rc<Rider>)| {
            let Range { start, end } = rider.sectors;
            let is_near = start <= sectors.end + SECTOR_LEN && sectors.start <= end + SECTOR_LEN;
            other.0 == key.0 && is_near && end.max(sectors.end) - start.min(sectors.start) <= MAX_REQUEST
        };
        let nearest = [self.waiting.range(key..).next(), self.waiting.range(..key).next_back()];
        let found = *nearest.into_iter().flatten().find(joins)?.0;
        self.waiting.remove(&found)
    }
}

/// ReadState whole sectors of a live file. `None` if the disk refuses, and an error if the file cannot be opened.
///
/// An urgent request passes those that wait. It must not be cancelled, since others may be waiting for it.
pub(super) async fn read<I: Io>(
    reads: &Reads<I>,
    file: u32,
    sectors: Range<u64>,
    is_urgent: bool,
) -> io::Result<Option<Bytes>> {
    let rider = Rc::new(Rider { sectors: sectors.clone(), turn: Cell::new(None), bell: Doorbell::new() });
    {
        let elevator = &mut reads.state.borrow_mut().elevator;
        elevator.asked += 1;
        let key = (file, sectors.start, elevator.asked);
        elevator.waiting.insert(key, rider.clone());
        if is_urgent { elevator.line.push_front(key) } else { elevator.line.push_back(key) }
    }
    // The reads that the host began in the same round ask meanwhile.
    reads.ctx.disk.io.yield_now().await;
    dispatch(reads);
    rider.bell.wait().await;
    let share = match rider.turn.take().expect("the bell rings for a turn") {
        Turn::Served(share) => share,
        Turn::Lead(all, others) => {
            let result = request(reads, file, &all).await;
            {
                let elevator = &mut reads.state.borrow_mut().elevator;
                elevator.requests -= 1;
                elevator.bytes -= all.end - all.start;
            }
            dispatch(reads);
            if others.is_empty() {
                return result;
            }
            let bytes = result.ok().flatten();
            others.iter().for_each(|other| other.give(Turn::Served(other.share(all.start, bytes.as_ref()))));
            rider.share(all.start, bytes.as_ref())
        }
    };
    // One bad sector fails the whole request, but must not take its neighbours with it.
    if share.is_some() { Ok(share) } else { request(reads, file, &sectors).await }
}

fn dispatch<I: Io>(reads: &Reads<I>) {
    let is_writing = reads.writer.borrow().has_written_since(reads.ctx.disk.io.now().saturating_sub(WRITING));
    let gives_way = is_writing && !reads.ctx.demand.is_lagging.get();
    reads.state.borrow_mut().elevator.dispatch(if gives_way { WINDOW_BESIDE_WRITES } else { WINDOW });
}

async fn request<I: Io>(reads: &Reads<I>, number: u32, sectors: &Range<u64>) -> io::Result<Option<Bytes>> {
    let file = reads.ctx.disk.readable(number).await?;
    let len = (sectors.end - sectors.start) as usize;
    reads.ctx.stats.borrow_mut().count_read(len);
    let read = file.read_at(sectors.start, len).await.inspect_err(|_| reads.ctx.spares.rule_out(number));
    Ok(read.ok().map(|buffer| buffer.into_bytes()))
}
