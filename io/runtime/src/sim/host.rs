//! One simulated machine, and the faults that it can suffer.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use super::contents::Contents;
use super::world::{HostId, Machine, Shared, Timeline};
use super::{SimIo, Throttle};

/// A machine with an address, a clock and a disk, which runs one process at a time. Clones are cheap.
#[derive(Clone)]
pub struct Host {
    pub(super) shared: Rc<Shared>,
    pub(super) id: HostId,
}

impl Host {
    /// Its address.
    pub fn ip(&self) -> IpAddr {
        self.with(|machine, _| machine.ip)
    }

    /// The [`Io`](crate::Io) of the current process. After a power cut, this call brings the host back.
    ///
    /// Once that process has ended, its sockets and files fail and it spawns nothing.
    pub fn io(&self) -> SimIo {
        let world = &mut *self.shared.world.borrow_mut();
        if world.network.unpowered.remove(&self.id).is_some() {
            world.network.retransmit(&mut world.timeline);
        }
        SimIo { shared: self.shared.clone(), host: self.id, incarnation: world.machines[self.id].incarnation }
    }

    /// Ends the process as SIGKILL does: tasks are dropped, sockets reset and locks released.
    ///
    /// Each disk operation in flight takes effect now or never.
    pub fn kill(&self) {
        self.with(|machine, timeline| machine.disk.end_process(timeline));
        self.end_process();
    }

    /// Cuts the power. Peers hear nothing until [`Host::io`] is next called or two minutes pass, and then a reset.
    ///
    /// Each write in flight is dropped, kept or torn by 512-byte sector. Names that were not synced may revert.
    pub fn cut_power(&self) {
        self.with(|machine, timeline| machine.disk.cut_power(timeline));
        self.shared.with_network(|network, timeline| network.cut_power(self.id, timeline));
        self.end_process();
    }

    fn end_process(&self) {
        self.with(|machine, _| (machine.incarnation, machine.paused) = (machine.incarnation + 1, None));
        self.shared.with_network(|network, timeline| network.end_process(self.id, timeline));
        // Last, so that no destructor can do what a dead process could not.
        self.shared.tasks.cancel(|owner| owner == self.id);
    }

    /// Stops the process as SIGSTOP does. Its kernel still accepts connections, takes in bytes and finishes writes.
    pub fn pause(&self) {
        self.with(|machine, timeline| {
            timeline.stats.pauses += u64::from(machine.paused.is_none());
            machine.paused.get_or_insert_default();
        });
    }

    /// Lets a paused process go on.
    pub fn resume(&self) {
        self.with(|machine, _| machine.paused.take()).into_iter().flatten().for_each(Waker::wake);
    }

    /// Lets this and later processes run only for a part of the time, or with `None` all the time again.
    pub fn throttle(&self, throttle: Option<Throttle>) {
        self.with(|machine, _| machine.throttle = throttle);
    }

    /// Adds `delay` to each disk operation that starts from now on, in place of any earlier delay.
    pub fn delay_disk(&self, delay: Duration) {
        self.with(|machine, _| machine.disk.delay = delay);
    }

    /// Moves the wall clock by `millis`, forward or back. Monotonic time is not affected.
    pub fn jump_clock(&self, millis: i64) {
        self.with(|machine, _| machine.clock_offset = machine.clock_offset.saturating_add(millis));
    }

    /// Removes every file and directory.
    pub fn wipe_disk(&self) {
        self.with(|machine, timeline| {
            timeline.stats.disks_wiped += 1;
            machine.disk.names = Default::default();
        });
    }

    /// While true, no disk operation completes.
    pub fn hang_disk(&self, hung: bool) {
        self.with(|machine, timeline| machine.disk.set_hung(hung, timeline));
    }

    /// While true, whatever would make something durable fails. A write that fails may have landed in part.
    pub fn fail_writes(&self, failing: bool) {
        self.with(|machine, _| machine.disk.failing = failing);
    }

    /// While true, opening or creating a file and syncing a directory fail with EMFILE.
    pub fn exhaust_descriptors(&self, exhausted: bool) {
        self.with(|machine, _| machine.disk.out_of_descriptors = exhausted);
    }

    /// Limits the sum of the files' lengths. The default is 1 TiB.
    pub fn set_disk_capacity(&self, bytes: u64) {
        self.with(|machine, _| machine.disk.capacity = bytes);
    }

    /// The sum of the files' lengths.
    pub fn disk_usage(&self) -> u64 {
        self.with(|machine, _| machine.disk.names.used())
    }

    /// The paths of all files, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        self.with(|machine, _| machine.disk.names.paths())
    }

    /// The length of a file.
    pub fn file_size(&self, path: impl AsRef<Path>) -> io::Result<u64> {
        self.with_file(path.as_ref(), |contents, _| contents.len)
    }

    /// A whole file, holes included.
    pub fn read_file(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        self.read_file_at(path, 0, usize::MAX)
    }

    /// Up to `len` bytes of a file, with any alignment.
    pub fn read_file_at(&self, path: impl AsRef<Path>, position: u64, len: usize) -> io::Result<Vec<u8>> {
        self.with_file(path.as_ref(), |contents, _| contents.read(position, len).to_vec())
    }

    /// Overwrites part of a file at once and durably, with any alignment.
    pub fn overwrite_file(&self, path: impl AsRef<Path>, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.with_file(path.as_ref(), |contents, _| contents.write(position, bytes))
    }

    /// Flips one bit of the byte at `position`. Panics if the file is missing or ends before that.
    pub fn flip_bit(&self, path: impl AsRef<Path>, position: u64) {
        self.with_file(path.as_ref(), |contents, timeline| {
            let byte = *contents.read(position, 1).first().expect("the bit to flip lies within the file");
            contents.write(position, &[byte ^ (1 << timeline.rng.u8(0..8))]);
            timeline.stats.bits_flipped += 1;
        })
        .expect("the file to damage exists");
    }

    /// Makes every read of the sector that holds `position` fail with EIO, until the whole sector is written again.
    /// Panics if the file is missing or ends before that.
    pub fn fail_reads(&self, path: impl AsRef<Path>, position: u64) {
        self.with_file(path.as_ref(), |contents, timeline| {
            contents.make_unreadable(position);
            timeline.stats.sectors_spoiled += 1;
        })
        .expect("the file to damage exists");
    }

    fn with_file<T>(&self, path: &Path, act: impl FnOnce(&mut Contents, &mut Timeline) -> T) -> io::Result<T> {
        self.with(|machine, timeline| Ok(act(&mut machine.disk.names.open(path)?.borrow_mut(), timeline)))
    }

    fn with<T>(&self, act: impl FnOnce(&mut Machine, &mut Timeline) -> T) -> T {
        let world = &mut *self.shared.world.borrow_mut();
        act(&mut world.machines[self.id], &mut world.timeline)
    }
}
