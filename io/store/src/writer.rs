//! Group commit: when a block is written, where it goes, and when it counts as durable.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::{AlignedBuf, Io};

use crate::format::block::BlockLocation;
use crate::format::checkpoint::BlockEnd;
use crate::log_files::LogFiles;
use crate::overlap::Overlap;
use crate::stage::Stage;

/// A larger buffer is freed after its write, so that one burst does not hold memory for ever.
const KEPT_BUFFER_LEN: usize = 16 << 20;
/// The time between blocks once commits have spent their share of the reserve, so their padding can be reclaimed.
const PAUSE_IN_RESERVE: Duration = Duration::from_millis(20);

pub(crate) struct Writer<I: Io> {
    log_files: Rc<LogFiles<I>>,
    /// The end of the last block that was submitted.
    pub end: BlockEnd,
    /// The end of the last durable block. All earlier blocks are durable too.
    pub durable: BlockEnd,
    /// The last submitted block that is more than a mark.
    pub last_round: u64,
    /// The last such block that is durable.
    pub durable_round: u64,
    /// A block is wanted even if there is nothing to write.
    pub mark_wanted: bool,
    /// The highest mark submitted.
    marked: u64,
    /// The highest mark that a durable block carries, or the cut of this opening.
    durable_mark: u64,
    /// The mark that blocks carry until the first of this opening is durable, if that one drops doubtful tails. A
    /// higher one in a torn block would turn them into damage.
    held_mark: Option<u64>,
    /// In order of sequence. A completed write stays until all earlier ones have completed.
    in_flight: VecDeque<Write>,
    last_completion: Duration,
    overlap: Overlap,
    buffers: Vec<AlignedBuf>,
}

struct Write {
    len: usize,
    end: BlockEnd,
    started: Duration,
    mark: u64,
    is_round: bool,
    began_alone: bool,
    completed: bool,
}

impl<I: Io> Writer<I> {
    /// Continues after `end`, which is durable.
    pub fn new(log_files: Rc<LogFiles<I>>, end: BlockEnd, needs_mark: bool, held_mark: Option<u64>) -> Self {
        Self {
            log_files,
            durable: end,
            end,
            last_round: end.sequence,
            durable_round: end.sequence,
            mark_wanted: false,
            marked: end.sequence - u64::from(needs_mark),
            durable_mark: end.sequence,
            held_mark,
            in_flight: VecDeque::new(),
            last_completion: Duration::ZERO,
            overlap: Overlap::default(),
            buffers: Vec::new(),
        }
    }

    /// When the next block may be written. `None` if there is none, or it waits for the disk.
    pub fn due(&self, stage: &Stage) -> Option<Duration> {
        let config = &self.log_files.ctx.config;
        if self.log_files.open.borrow().blocked {
            return None;
        }
        if stage.is_empty() && self.mark_wanted && self.in_flight.is_empty() {
            return Some(Duration::ZERO);
        }
        if stage.is_empty() {
            let wanted = self.in_flight.is_empty() && self.owes_mark();
            return wanted.then(|| self.last_completion.saturating_add(config.idle_mark_after));
        }
        let alone = self.in_flight.iter().all(|write| !write.is_round);
        if !self.log_files.space.has_room_for_commits() {
            return alone.then(|| self.last_completion.saturating_add(PAUSE_IN_RESERVE));
        }
        // Each block costs a flush, so blocks that overlap must not get ever smaller.
        let least = self.bytes_in_flight().clamp(config.large_block_bytes, config.large_block_bytes.saturating_mul(4));
        let is_small = |write: &Write| write.len < config.large_block_bytes;
        let depth = match stage.bytes() >= least {
            true => config.writes_in_flight,
            false if self.overlap.pays() && self.in_flight.iter().all(is_small) => config.writes_in_flight / 2,
            false => 0,
        };
        (alone || self.in_flight.len() < depth).then_some(Duration::ZERO)
    }

    /// A full disk has no room to spare for idle marks.
    pub fn owes_mark(&self) -> bool {
        self.marked < self.last_round && self.log_files.space.has_room()
    }

    /// The last round that a mark may cover now.
    pub fn round_mark(&self) -> u64 {
        self.held_mark.unwrap_or(self.durable_round)
    }

    /// Nothing is settled until the cut is recorded.
    pub fn settled(&self) -> u64 {
        if self.log_files.open.borrow().is_started() { self.durable_mark } else { 0 }
    }

    pub fn has_written_since(&self, time: Duration) -> bool {
        !self.in_flight.is_empty() || self.last_completion > time
    }

    pub fn bytes_in_flight(&self) -> usize {
        self.in_flight.iter().map(|write| write.len).sum()
    }

    pub fn writing_since(&self) -> Option<Duration> {
        self.in_flight.front().map(|write| write.started).or(self.log_files.open.borrow().stalled_since)
    }

    /// Writes the stage as one block, or a mark if it is empty. Returns false if the block must wait for space.
    pub fn submit(writer: &Rc<RefCell<Self>>, stage: &Stage, now: Duration) -> bool {
        let this = &mut *writer.borrow_mut();
        let ctx = &this.log_files.ctx;
        let builder = stage.builder();
        let len = builder.len();
        let Some((handle, position)) = this.log_files.claim(len as u64, builder.padding(), now) else {
            return false;
        };
        let (file, sequence) = (handle.header.name.number, this.end.sequence + 1);
        let mark = this.held_mark.unwrap_or(this.durable.sequence);
        let location = BlockLocation { salt: handle.header.salt, position, sequence, durable: mark };
        if stage.is_empty() {
            this.buffers.clear();
        }
        let mut buffer = this.buffers.pop().unwrap_or_default();
        let (extent_bytes, padding, mut rows) = (builder.extent_bytes(), builder.padding(), 0);
        let mut logs = ctx.logs.borrow_mut();
        builder.encode(file, location, &mut buffer, |log, record| {
            logs.add_location(log, record);
            rows += 1;
        });

        this.end = BlockEnd { sequence, file, position: position + len as u64 };
        (this.marked, this.mark_wanted) = (mark, false);
        if !stage.is_empty() {
            this.last_round = sequence;
        }
        let (end, is_round, began_alone) = (this.end, !stage.is_empty(), this.in_flight.is_empty());
        this.in_flight.push_back(Write { len, end, started: now, mark, is_round, began_alone, completed: false });
        ctx.disk.extend_live(handle.live(this.end.position), extent_bytes);
        ctx.reclaim.count_block(extent_bytes, padding);
        ctx.checkpoints.borrow_mut().count_rows(rows, &ctx.config);
        ctx.checkpoints.borrow_mut().count_written(len as u64);
        this.log_files.space.count_written(len as u64);
        ctx.stats.borrow_mut().count_write(len);
        let writer = writer.clone();
        ctx.spawn_job(async move {
            let buffer = handle.write(position, buffer).await?;
            writer.borrow_mut().complete(sequence, buffer);
            Ok(())
        });
        true
    }

    fn complete(&mut self, sequence: u64, buffer: AlignedBuf) {
        let ctx = &self.log_files.ctx;
        if ctx.is_stopped() {
            return;
        }
        self.last_completion = ctx.disk.io.now();
        let write = &mut self.in_flight[(sequence - self.durable.sequence - 1) as usize];
        write.completed = true;
        let time = self.last_completion.saturating_sub(write.started);
        ctx.stats.borrow_mut().write_latency.record(time);
        if write.len < ctx.config.large_block_bytes {
            self.overlap.count(time, write.began_alone);
        }
        while let Some(write) = self.in_flight.pop_front_if(|write| write.completed) {
            self.durable = write.end;
            self.held_mark = None;
            self.durable_mark = self.durable_mark.max(write.mark);
            if write.is_round {
                self.durable_round = self.durable.sequence;
            }
        }
        if buffer.capacity() <= KEPT_BUFFER_LEN {
            self.buffers.push(buffer);
        }
        ctx.logs.borrow_mut().damage.settle(self.durable.sequence);
        ctx.logs.borrow_mut().evict(ctx.config.cache_bytes, self.durable.sequence);
        ctx.wake.checkpointer.ring();
    }
}
