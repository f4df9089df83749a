//! The [`Io`] of one real thread.

use std::cell::Cell;
use std::marker::PhantomData;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

use super::file::{Access, NativeFile};
use super::helpers::{COMPUTE, DISK, Pool};
use super::library::Socket;
use super::scheduler::{self, InFlight, Scheduler};
use super::socket::{self, NativeListener};
use super::{BackEnd, DirectoryLock, Driver, directory};
use crate::Io;

/// The [`Io`] of one real thread. [`Native::run`] hands it out.
///
/// Timers, and wake-ups from other threads, are served whenever a task yields or waits, however busy the thread is.
///
/// ```
/// use std::time::Duration;
/// use corelog_runtime::{Io, Monoio};
///
/// let slept = Monoio::run(|io| async move {
///     let start = io.now();
///     io.sleep_until(start + Duration::from_millis(1)).await;
///     io.now() - start
/// })?;
/// assert!(slept >= Duration::from_millis(1));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Native<B>(pub(super) Rc<Thread>, PhantomData<B>);

impl<B> Clone for Native<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

/// The part of a runtime that is the same on every back end.
pub struct Thread {
    scheduler: Scheduler,
    driver: Cell<Driver>,
}

impl Thread {
    pub(super) fn has_ring(&self) -> bool {
        self.driver.get().io_uring
    }

    pub(super) fn in_flight(&self) -> InFlight {
        self.scheduler.in_flight.clone()
    }
}

impl<B: BackEnd> Native<B> {
    pub(super) fn new(driver: Driver) -> Self {
        Self(Rc::new(Thread { scheduler: Scheduler::default(), driver: Cell::new(driver) }), PhantomData)
    }

    /// The driver and the file mode in use.
    pub fn driver(&self) -> Driver {
        self.0.driver.get()
    }

    pub(super) fn note_buffered_files(&self) {
        self.0.driver.set(Driver { direct_files: false, ..self.driver() });
    }

    pub(super) fn scheduler(&self) -> &Scheduler {
        &self.0.scheduler
    }

    /// Makes a blocking call to a file system off this thread.
    pub(super) async fn on_pool<T: Send + 'static>(
        &self,
        pool: &'static Pool,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let in_flight = self.0.in_flight();
        let job = move || {
            let _until_done = in_flight;
            job()
        };
        pool.run(job).await?
    }

    async fn on_path<T: Send + 'static>(&self, path: &Path, job: fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = path.to_owned();
        self.on_pool(&DISK, move || job(&path)).await
    }
}

impl<B: BackEnd> Io for Native<B> {
    type Stream = B::Socket;
    type Listener = NativeListener<B::Socket>;
    type Detached = TcpStream;
    type File = NativeFile<B>;
    type Lock = DirectoryLock;

    fn now(&self) -> Duration {
        scheduler::now()
    }

    fn wall_clock(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    #[allow(unsafe_code)]
    fn cpu_time(&self) -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes only to `time`, which outlives it.
        let status = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
        assert_eq!(status, 0, "every thread has a processor clock");
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    fn random(&self) -> u64 {
        let mut bytes = [0; 8];
        let filled = retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()));
        assert_eq!(filled, Ok(8), "the kernel always has eight random bytes");
        u64::from_ne_bytes(bytes)
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.scheduler().tasks.spawn((), task);
    }

    async fn sleep_until(&self, deadline: Duration) {
        self.scheduler().timers.sleep_until(deadline, scheduler::now).await;
    }

    async fn yield_now(&self) {
        self.scheduler().yield_during(async {}).await;
    }

    async fn yield_during(&self, wait: impl Future<Output = ()>) {
        self.scheduler().yield_during(wait).await;
    }

    async fn compute<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        COMPUTE.run(job).await
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Self::Listener> {
        NativeListener::bind(&self.0, address)
    }

    async fn connect(&self, address: &str, timeout: Duration) -> io::Result<Self::Stream> {
        socket::connect(self, address, timeout).await
    }

    fn detach(&self, stream: Self::Stream) -> io::Result<TcpStream> {
        stream.detach()
    }

    fn attach(&self, detached: TcpStream) -> io::Result<Self::Stream> {
        B::Socket::attach(&self.0, detached)
    }

    async fn open(&self, path: &Path) -> io::Result<Self::File> {
        NativeFile::open(self, path, Access::Write).await
    }

    async fn open_read_only(&self, path: &Path) -> io::Result<Self::File> {
        NativeFile::open(self, path, Access::Read).await
    }

    async fn create(&self, path: &Path) -> io::Result<Self::File> {
        NativeFile::open(self, path, Access::Create).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        self.on_pool(&DISK, || fs::rename(from, to)).await
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        self.on_path(path, directory::remove).await
    }

    async fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.on_path(path, directory::create).await
    }

    async fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.on_path(path, directory::sync).await
    }

    async fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.on_path(path, directory::list).await
    }

    async fn free_space(&self, path: &Path) -> io::Result<u64> {
        self.on_path(path, directory::free_space).await
    }

    async fn total_space(&self, path: &Path) -> io::Result<u64> {
        self.on_path(path, directory::total_space).await
    }

    fn lock(&self, path: &Path) -> io::Result<DirectoryLock> {
        directory::lock(path)
    }
}
