//! The [`Io`] of one simulated process.

use std::cell::RefMut;
use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::disk::{Disk, Operation};
use super::world::{Event, HostId, Shared, Timeline, World};
use super::{SimDetached, SimFile, SimListener, SimLock, SimStream};
use crate::Io;
use crate::reply::reply;

/// What a round of a busy loop takes.
const YIELD_TIME: RangeInclusive<Duration> = Duration::from_micros(5)..=Duration::from_micros(50);
/// What a long calculation takes.
const COMPUTE_TIME: Duration = Duration::from_millis(10);

/// The [`Io`] of one process on a [`Host`](super::Host). All its shards are tasks of that process.
#[derive(Clone)]
pub struct SimIo {
    pub(super) shared: Rc<Shared>,
    pub(super) host: HostId,
    pub(super) incarnation: u64,
}

pub(super) fn ended() -> io::Error {
    io::Error::other("this simulated process has ended; take a new Io from its host")
}

impl SimIo {
    /// The world, as long as this process is alive in it.
    pub(super) fn world(&self) -> io::Result<RefMut<'_, World>> {
        let world = self.shared.world.borrow_mut();
        if world.machines[self.host].incarnation == self.incarnation { Ok(world) } else { Err(ended()) }
    }

    /// Starts a disk operation. A process that has ended drops it, which its waiter sees.
    pub(super) fn submit(&self, operation: Operation) {
        if let Ok(world) = self.world().as_deref_mut() {
            let id = world.timeline.next_id();
            let latency = world.timeline.pick(&world.disk_latency) + world.machines[self.host].disk.delay;
            let due = world.timeline.now + latency;
            world.machines[self.host].disk.in_flight.insert(id, operation);
            world.timeline.schedule(due, Event::Completion(self.host, id));
        }
    }

    pub(super) async fn on_disk<T: 'static>(
        &self,
        action: impl FnOnce(&mut Disk, &mut Timeline) -> io::Result<T> + 'static,
    ) -> io::Result<T> {
        let (reply, answer) = reply();
        self.submit(Operation::Atomic(Box::new(|disk, timeline| reply.send(action(disk, timeline)))));
        answer.await.unwrap_or_else(|| Err(ended()))
    }
}

impl Io for SimIo {
    type Stream = SimStream;
    type Listener = SimListener;
    type Detached = SimDetached;
    type File = SimFile;
    type Lock = SimLock;

    fn now(&self) -> Duration {
        self.shared.now()
    }

    fn wall_clock(&self) -> Duration {
        let offset = self.shared.world.borrow().machines[self.host].clock_offset;
        let distance = Duration::from_millis(offset.unsigned_abs());
        if offset < 0 { self.now().saturating_sub(distance) } else { self.now().saturating_add(distance) }
    }

    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }

    fn random(&self) -> u64 {
        self.shared.world.borrow_mut().timeline.rng.u64(..)
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        if self.world().is_ok() {
            self.shared.tasks.spawn(self.host, task);
        }
    }

    async fn sleep_until(&self, deadline: Duration) {
        self.shared.timers.sleep_until(deadline, || self.now()).await;
    }

    async fn yield_now(&self) {
        let pause = self.shared.world.borrow_mut().timeline.pick(&YIELD_TIME);
        self.sleep_until(self.now() + pause).await;
    }

    async fn compute<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        self.sleep_until(self.now() + COMPUTE_TIME).await;
        Ok(job())
    }

    fn listen(&self, address: SocketAddr) -> io::Result<SimListener> {
        SimListener::bind(self, address)
    }

    async fn connect(&self, address: &str, timeout: Duration) -> io::Result<SimStream> {
        SimStream::connect(self, address, timeout).await
    }

    fn detach(&self, stream: SimStream) -> io::Result<SimDetached> {
        stream.detach()
    }

    fn attach(&self, detached: SimDetached) -> io::Result<SimStream> {
        Ok(SimStream::attach(self, detached))
    }

    async fn open(&self, path: &Path) -> io::Result<SimFile> {
        let path = path.to_owned();
        self.world()?.timeline.stats.files_opened += 1;
        let inode = self.on_disk(move |disk, _| disk.check_descriptors().and_then(|()| disk.names.open(&path))).await?;
        Ok(SimFile { io: self.clone(), inode, writable: true })
    }

    async fn open_read_only(&self, path: &Path) -> io::Result<SimFile> {
        Ok(SimFile { writable: false, ..self.open(path).await? })
    }

    async fn create(&self, path: &Path) -> io::Result<SimFile> {
        let path = path.to_owned();
        let inode =
            self.on_disk(move |disk, _| disk.check_descriptors().and_then(|()| disk.names.create(&path))).await?;
        Ok(SimFile { io: self.clone(), inode, writable: true })
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.on_disk(move |disk, _| disk.names.rename(&from, &to)).await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        self.on_disk(move |disk, _| disk.names.remove(&path)).await
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        self.on_disk(move |disk, _| disk.names.create_dir(&path)).await
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let path = path.to_owned();
        self.on_disk(move |disk, timeline| {
            disk.check_descriptors()?;
            disk.check_health(timeline)?;
            disk.names.sync_dir(&path)
        })
        .await
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let path = path.to_owned();
        self.on_disk(move |disk, _| disk.names.list(&path)).await
    }

    async fn free_space(&self, path: &Path) -> io::Result<u64> {
        let path = path.to_owned();
        self.on_disk(move |disk, _| {
            disk.names.check_directory(&path).or_else(|_| disk.names.open(&path).map(drop))?;
            Ok(disk.free_space())
        })
        .await
    }

    async fn total_space(&self, _: &Path) -> io::Result<u64> {
        self.on_disk(|disk, _| Ok(disk.capacity)).await
    }

    fn lock(&self, path: &Path) -> io::Result<SimLock> {
        let held = Arc::new(());
        self.world()?.machines[self.host].disk.lock(path.to_owned(), Arc::downgrade(&held))?;
        Ok(SimLock { _held: held })
    }
}
