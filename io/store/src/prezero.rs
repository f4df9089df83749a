//! Writing zeros ahead of a run of small blocks.
//!
//! The first write to an allocated sector also commits the file system's journal, which takes as long again. Large
//! blocks hardly notice that, and would pay with twice the bytes, so only small ones get their sectors written before, and
//! only while they follow each other so closely that someone is waiting for each.

use std::ops::Range;
use std::time::Duration;

use crate::format::whole_sectors;

const SMALL_BLOCK: u64 = 32 << 10;
/// How many small blocks in a row make more of them likely.
const RUN: u32 = 32;
/// A longer pause between two blocks ends a run.
const PAUSE: Duration = Duration::from_millis(5);

/// Tracks the pre-zeroing of one log file.
#[derive(Default)]
pub(crate) struct Prezeroer {
    run: u32,
    last_block_at: Duration,
    /// The end of the last zeros that were asked for.
    through: u64,
    /// Their start, while they are in flight.
    writing_from: Option<u64>,
}

impl Prezeroer {
    /// Whether a block that ends at `end` must wait, because zeros in flight could overwrite it.
    pub fn blocks(&self, end: u64) -> bool {
        self.writing_from.is_some_and(|from| from < end)
    }

    /// Counts a block, and returns a range of up to `most` bytes to zero now.
    pub fn follow(&mut self, block: Range<u64>, allocated: u64, most: u64, now: Duration) -> Option<Range<u64>> {
        let pause = now.saturating_sub(std::mem::replace(&mut self.last_block_at, now));
        self.run =
            if block.end - block.start <= SMALL_BLOCK && pause <= PAUSE { self.run.saturating_add(1) } else { 0 };
        // Blocks can be written to this gap while the zeros are in flight.
        let near = block.end + whole_sectors(most / 8);
        let from = self.through.max(near);
        let until = allocated.min(from + most);
        if self.run < RUN || self.writing_from.is_some() || self.through > near + most / 8 || from >= until {
            return None;
        }
        (self.writing_from, self.through) = (Some(from), until);
        Some(from..until)
    }

    pub fn finish(&mut self) {
        self.writing_from = None;
    }
}
