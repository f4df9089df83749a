//! Everything that a shard may ask of the machine.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use crate::AlignedBuf;

/// A connection ends with an error when the other host has answered nothing for this long, whether or not there is
/// anything to send. So does one whose other side has had no room for this long.
pub(crate) const SILENCE_LIMIT: Duration = Duration::from_secs(120);

/// One thread's clock, tasks, sockets and files. Clones are cheap and stay on that thread.
pub trait Io: Clone + 'static {
    /// A TCP connection.
    type Stream: Stream;
    /// A listening TCP socket.
    type Listener: Listener<Stream = Self::Stream>;
    /// A connection on its way to another thread.
    type Detached: Send + 'static;
    /// An open file.
    type File: File;
    /// Holds a lock until it is dropped or the process ends.
    type Lock: Send + Sync + 'static;

    /// Monotonic time, from an origin that all threads of the process share.
    fn now(&self) -> Duration;
    /// Time since the Unix epoch. It may jump either way.
    fn wall_clock(&self) -> Duration;
    /// The processor time that this thread has used. In the simulation work takes none.
    fn cpu_time(&self) -> Duration;
    /// An unpredictable number, or a seeded one in the simulation.
    fn random(&self) -> u64;

    /// Starts a task on this thread.
    fn spawn(&self, task: impl Future<Output = ()> + 'static);
    /// Waits until [`Io::now`] reaches `deadline`. A busy thread may wake late. Safe to cancel.
    fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()>;
    /// Lets other tasks run, submits pending I/O and takes in its completions.
    fn yield_now(&self) -> impl Future<Output = ()>;
    /// Does both [`Io::yield_now`] and `wait`. It spares a system call if the thread goes to sleep during `wait`.
    fn yield_during(&self, wait: impl Future<Output = ()>) -> impl Future<Output = ()> {
        async {
            self.yield_now().await;
            wait.await;
        }
    }

    /// Runs a long calculation on a thread that gives way to the shards. The caller bounds how many wait, and the job
    /// calls [`give_way`](crate::give_way) often.
    fn compute<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = io::Result<T>>;

    /// Listens on `address`. Fails if another socket does.
    fn listen(&self, address: SocketAddr) -> io::Result<Self::Listener>;
    /// Connects to `host:port`, with Nagle's algorithm off, and gives up after `timeout`.
    fn connect(&self, address: &str, timeout: Duration) -> impl Future<Output = io::Result<Self::Stream>>;
    /// Takes a connection with no operation in flight off this thread.
    fn detach(&self, stream: Self::Stream) -> io::Result<Self::Detached>;
    /// Adopts a connection from another thread.
    fn attach(&self, detached: Self::Detached) -> io::Result<Self::Stream>;

    /// Opens an existing file for reading and writing, and makes what it holds durable.
    fn open(&self, path: &Path) -> impl Future<Output = io::Result<Self::File>>;
    /// Opens an existing file without touching the disk. Whatever would change it fails.
    fn open_read_only(&self, path: &Path) -> impl Future<Output = io::Result<Self::File>>;
    /// Creates a file that only its owner can read, or empties it. The name is durable after [`Io::sync_dir`].
    fn create(&self, path: &Path) -> impl Future<Output = io::Result<Self::File>>;
    /// Renames a file, replacing any at `to`. Durable after [`Io::sync_dir`].
    fn rename(&self, from: &Path, to: &Path) -> impl Future<Output = io::Result<()>>;
    /// Removes a file or an empty directory. Durable after [`Io::sync_dir`].
    fn remove(&self, path: &Path) -> impl Future<Output = io::Result<()>>;
    /// Creates a directory and its missing parents, durably and for their owner only.
    fn create_dir(&self, path: &Path) -> impl Future<Output = io::Result<()>>;
    /// Makes the names in a directory durable.
    fn sync_dir(&self, path: &Path) -> impl Future<Output = io::Result<()>>;
    /// The names in a directory, sorted.
    fn list(&self, path: &Path) -> impl Future<Output = io::Result<Vec<String>>>;
    /// The bytes that can still be allocated on the file system of `path`.
    fn free_space(&self, path: &Path) -> impl Future<Output = io::Result<u64>>;
    /// The size of the file system of `path`.
    fn total_space(&self, path: &Path) -> impl Future<Output = io::Result<u64>>;
    /// Locks a directory against other processes. Fails with [`io::ErrorKind::WouldBlock`] if one holds it.
    fn lock(&self, path: &Path) -> io::Result<Self::Lock>;
}

/// A listening TCP socket.
pub trait Listener: 'static {
    /// What it accepts.
    type Stream;

    /// The next connection, with Nagle's algorithm off. Do not cancel it.
    fn accept(&self) -> impl Future<Output = io::Result<Self::Stream>>;
    /// The bound address.
    fn local_addr(&self) -> io::Result<SocketAddr>;
}

/// A TCP connection. One task may read while another writes.
///
/// A cancelled read or write may lose bytes, so a deadline calls [`Stream::shutdown`] instead. Both fail two minutes
/// after the other host has vanished.
pub trait Stream: 'static {
    /// Appends to `buffer` at most `limit` bytes, and no more than its spare capacity. 0 means the end of the stream.
    fn read(&self, buffer: BytesMut, limit: usize) -> impl Future<Output = (io::Result<usize>, BytesMut)>;
    /// Sends all of `chunks` with vectored writes, and returns the emptied vector for reuse.
    fn write_all(&self, chunks: Vec<Bytes>) -> impl Future<Output = (io::Result<()>, Vec<Bytes>)>;
    /// Closes both directions, which ends any read or write in flight. Bytes already written still arrive.
    fn shutdown(&self);
    /// The address of the other side, unless the connection is gone.
    fn peer_ip(&self) -> Option<IpAddr>;
}

/// A file for direct I/O. Positions and lengths are multiples of [`SECTOR`](crate::SECTOR).
///
/// Many operations may be in flight at once, and they complete in any order.
pub trait File: 'static {
    /// Reads `len` bytes, or fewer at the end of the file.
    fn read_at(&self, position: u64, len: usize) -> impl Future<Output = io::Result<AlignedBuf>>;
    /// Writes all of `buffer`. Success means that it is **durable**. Returns the buffer for reuse.
    fn write_at(&self, position: u64, buffer: AlignedBuf) -> impl Future<Output = (io::Result<()>, AlignedBuf)>;
    /// Reserves disk space, so that the file is at least `len` bytes long, durably. New bytes read as zero.
    ///
    /// It never shortens the file. If it fails, it may have taken part of the space.
    fn allocate(&self, len: u64) -> impl Future<Output = io::Result<()>>;
    /// Shortens the file to `len` bytes, durably.
    fn truncate(&self, len: u64) -> impl Future<Output = io::Result<()>>;
    /// The length of the file.
    fn size(&self) -> impl Future<Output = io::Result<u64>>;
}

/// Whether the process or the machine has too many open files, which passes when some are closed.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
