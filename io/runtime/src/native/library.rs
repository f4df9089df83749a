//! What differs between the back ends.

use std::net::{self, SocketAddr};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;
use std::{fs, io};

use super::Options;
use super::runtime::Thread;
use crate::{AlignedBuf, Stream};

/// The library under a [`Native`](super::Native) runtime. Only this crate implements it.
pub trait BackEnd: Library {
    /// The library's name.
    const NAME: &str;
}

pub trait Library: 'static {
    type Socket: Socket;
    type File: RingFile;

    /// Runs `main` as the library's only task, and tells it whether the driver is io_uring.
    fn block_on<T>(options: Options, main: impl AsyncFnOnce(bool) -> T) -> io::Result<T>;
    /// Wakes that task after `span`.
    fn sleep(span: Duration) -> impl Future<Output = ()>;
    /// Submits pending operations and takes in completions, without blocking.
    fn submit() -> impl Future<Output = ()>;
}

/// A library's TCP connection.
pub trait Socket: Stream + AsFd + Sized {
    type Acceptor: 'static;

    fn acceptor(thread: &Thread, socket: net::TcpListener) -> io::Result<Self::Acceptor>;
    fn accept(thread: &Rc<Thread>, acceptor: &Self::Acceptor) -> impl Future<Output = io::Result<Self>>;
    /// Safe to cancel.
    fn connect(thread: &Rc<Thread>, address: SocketAddr) -> impl Future<Output = io::Result<Self>>;
    fn attach(thread: &Rc<Thread>, socket: net::TcpStream) -> io::Result<Self>;
    fn detach(self) -> io::Result<net::TcpStream>;
}

/// How a file was opened. It always has O_DSYNC.
#[derive(Clone, Copy)]
pub struct Mode {
    pub writable: bool,
    /// Whether it bypasses the page cache.
    pub direct: bool,
}

/// How many bytes one transfer has moved, and the buffer back.
pub type Moved = (io::Result<usize>, AlignedBuf);

/// A library's handle for reading and writing a file through io_uring. Each call is one transfer, which may be short.
pub trait RingFile: Sized + 'static {
    /// `None` leaves the file to the helper threads.
    fn adopt(thread: &Thread, file: &fs::File, mode: Mode) -> impl Future<Output = io::Result<Option<Self>>>;
    /// Appends at most `limit` bytes to `buffer`, which has room for them.
    fn read(&self, thread: &Thread, position: u64, buffer: AlignedBuf, limit: usize) -> impl Future<Output = Moved>;
    /// Writes from `buffer[written..]`, which is not empty.
    fn write(&self, thread: &Thread, position: u64, buffer: AlignedBuf, written: usize) -> impl Future<Output = Moved>;
}

/// Keeps a length within the ring's 32 bits, and aligned.
pub(super) const LARGEST_TRANSFER: usize = 1 << 30;
