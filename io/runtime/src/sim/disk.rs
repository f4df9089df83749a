//! A simulated disk: operations in flight, and what a crash does to them.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem;
use std::path::PathBuf;
use std::sync::Weak;
use std::time::Duration;

use super::contents::Inode;
use super::names::Names;
use super::world::Timeline;
use crate::AlignedBuf;
use crate::reply::Reply;

/// The unit that a drive writes atomically.
const ATOMIC_WRITE: usize = 512;

pub(super) struct Write {
    pub inode: Inode,
    pub position: u64,
    pub buffer: AlignedBuf,
    pub reply: Reply<(io::Result<()>, AlignedBuf)>,
}

impl Write {
    fn end(&self) -> u64 {
        self.position + self.buffer.len() as u64
    }

    fn land(&self) {
        self.inode.borrow_mut().write(self.position, &self.buffer);
    }

    fn tear(&self, timeline: &mut Timeline) {
        let mut contents = self.inode.borrow_mut();
        // The share varies, so that a large write also loses just one sector, or keeps just one.
        let share = timeline.rng.u8(..);
        for (position, sector) in (self.position..).step_by(ATOMIC_WRITE).zip(self.buffer.chunks(ATOMIC_WRITE)) {
            if timeline.rng.u8(..) < share {
                contents.write(position, sector);
                contents.len = contents.len.max(self.end());
            }
        }
    }
}

type Action = Box<dyn FnOnce(&mut Disk, &mut Timeline)>;

/// A disk operation. It takes effect when it completes, whether or not a task still waits for it.
pub(super) enum Operation {
    Write(Write),
    Atomic(Action),
}

#[derive(Default)]
pub(super) struct Disk {
    pub names: Names,
    pub capacity: u64,
    pub failing: bool,
    /// Added to the time of each operation.
    pub delay: Duration,
    pub out_of_descriptors: bool,
    pub locks: BTreeMap<PathBuf, Weak<()>>,
    pub in_flight: BTreeMap<u64, Operation>,
    /// While the disk hangs, the operations that came due meanwhile.
    overdue: Option<Vec<u64>>,
}

impl Disk {
    pub fn new() -> Self {
        Self { capacity: 1 << 40, ..Self::default() }
    }

    pub fn complete(&mut self, id: u64, timeline: &mut Timeline) {
        if let Some(overdue) = &mut self.overdue {
            return overdue.push(id);
        }
        match self.in_flight.remove(&id) {
            Some(Operation::Write(write)) => {
                let result = self.write(&write, timeline);
                write.reply.send((result, write.buffer));
            }
            Some(Operation::Atomic(action)) => action(self, timeline),
            None => {}
        }
    }

    fn write(&self, write: &Write, timeline: &mut Timeline) -> io::Result<()> {
        self.check_room(&write.inode, write.end(), timeline)?;
        self.check_health(timeline).inspect_err(|_| write.tear(timeline))?;
        write.land();
        Ok(())
    }

    pub fn free_space(&self) -> u64 {
        self.capacity.saturating_sub(self.names.used())
    }

    /// Fails unless the file can be `len` bytes long.
    pub fn check_room(&self, inode: &Inode, len: u64, timeline: &mut Timeline) -> io::Result<()> {
        let growth = len.saturating_sub(inode.borrow().len);
        if growth > 0 && growth > self.free_space() {
            timeline.stats.out_of_space += 1;
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        Ok(())
    }

    pub fn check_health(&self, timeline: &mut Timeline) -> io::Result<()> {
        timeline.stats.writes_failed += u64::from(self.failing);
        if self.failing { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    }

    pub fn check_descriptors(&self) -> io::Result<()> {
        if self.out_of_descriptors { Err(io::Error::from_raw_os_error(libc::EMFILE)) } else { Ok(()) }
    }

    pub fn lock(&mut self, path: PathBuf, holder: Weak<()>) -> io::Result<()> {
        self.names.check_directory(&path)?;
        if self.locks.get(&path).is_some_and(|holder| holder.strong_count() > 0) {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.locks.insert(path, holder);
        Ok(())
    }

    pub fn set_hung(&mut self, hung: bool, timeline: &mut Timeline) {
        if hung {
            timeline.stats.disk_hangs += u64::from(self.overdue.is_none());
            self.overdue.get_or_insert_default();
        } else {
            self.overdue.take().into_iter().flatten().for_each(|id| self.complete(id, timeline));
        }
    }

    pub fn end_process(&mut self, timeline: &mut Timeline) {
        self.crash(false, timeline);
    }

    pub fn cut_power(&mut self, timeline: &mut Timeline) {
        timeline.stats.power_cuts += 1;
        self.crash(true, timeline);
        self.names.cut_power(timeline);
    }

    fn crash(&mut self, tearing: bool, timeline: &mut Timeline) {
        self.locks.clear();
        let mut operations: Vec<_> = mem::take(&mut self.in_flight).into_values().collect();
        timeline.rng.shuffle(&mut operations);
        for operation in operations {
            match operation {
                Operation::Write(write) => self.interrupt(&write, tearing, timeline),
                Operation::Atomic(action) if timeline.rng.bool() => action(self, timeline),
                Operation::Atomic(_) => {}
            }
        }
    }

    fn interrupt(&self, write: &Write, tearing: bool, timeline: &mut Timeline) {
        let fate = timeline.rng.u8(0..if tearing { 3 } else { 2 });
        if fate == 0 || self.check_room(&write.inode, write.end(), timeline).is_err() {
            timeline.stats.writes_dropped += 1;
        } else if fate == 1 {
            timeline.stats.writes_kept += 1;
            write.land();
        } else {
            timeline.stats.writes_torn += 1;
            write.tear(timeline);
        }
    }
}
