//! The state of the log file being filled and of the one after it.

use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use crate::disk::Handle;
use crate::prezero::Prezeroer;

pub(crate) struct OpenFiles<I: Io> {
    /// `None` until the disk has had room for the first file.
    pub current: Option<Open<I>>,
    pub next: Next<I>,
    /// Since when a block has been waiting for a file or for space.
    pub stalled_since: Option<Duration>,
    /// Nothing has changed since that block last asked for space, so asking again is futile until the bell rings.
    pub blocked: bool,
    /// The next block goes to the next file, which is ready, though this one is not full.
    pub closing: bool,
}

pub(crate) struct Open<I: Io> {
    pub handle: Rc<Handle<I>>,
    pub position: u64,
    pub allocated: u64,
    /// The bytes of its blocks that are neither extents nor their index entries.
    pub padding: u64,
    pub growth: Growth,
    /// The file was recycled, and its allocated space still holds old blocks.
    pub stale: bool,
    pub prezeroer: Prezeroer,
}

/// Whether `len` bytes of blocks are mostly padding, as they are when small records come singly.
pub(crate) fn is_padded(len: u64, padding: u64) -> bool {
    padding > len / 4 * 3
}

#[derive(PartialEq, Eq)]
pub(crate) enum Growth {
    Possible,
    Running,
    /// The disk had nothing to spare, so the file grows only for a block that needs it.
    Refused,
}

pub(crate) enum Next<I: Io> {
    Unneeded,
    Preparing,
    Ready(Open<I>),
}

impl<I: Io> OpenFiles<I> {
    pub fn new() -> Self {
        Self { current: None, next: Next::Preparing, stalled_since: None, blocked: false, closing: false }
    }

    /// Lets blocks into the file that recovery made.
    pub fn resume(&mut self) {
        self.advance();
        self.blocked = false;
    }

    pub fn is_started(&self) -> bool {
        self.current.is_some()
    }

    /// The handles of the current file and the next.
    pub fn handles(&self) -> impl Iterator<Item = &Rc<Handle<I>>> {
        self.files().map(|open| &open.handle)
    }

    /// The largest block that needs no allocation.
    pub fn allocated_ahead(&self) -> u64 {
        self.files().map(|open| open.allocated - open.position).max().unwrap_or(0)
    }

    /// The bytes of the current file and the next that hold no block.
    pub fn unwritten_bytes(&self) -> u64 {
        self.files().map(|open| open.allocated - open.position).sum()
    }

    fn files(&self) -> impl Iterator<Item = &Open<I>> {
        let next = if let Next::Ready(next) = &self.next { Some(next) } else { None };
        self.current.iter().chain(next)
    }

    /// Moves on to the next file, if it is ready.
    pub fn advance(&mut self) -> bool {
        let Some(next) = self.take_next() else { return false };
        (self.current, self.next, self.closing) = (Some(next), Next::Unneeded, false);
        true
    }

    pub fn take_next(&mut self) -> Option<Open<I>> {
        if let Next::Ready(next) = std::mem::replace(&mut self.next, Next::Preparing) { Some(next) } else { None }
    }
}
