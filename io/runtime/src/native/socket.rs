//! TCP sockets.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{self, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use monoio::io::{AsyncReadRent, AsyncWriteRent, OwnedReadHalf, OwnedWriteHalf, Splitable};
use monoio::net::{TcpListener, TcpStream};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};

use super::Monoio;
use super::buffers::{Spare, Unsent};
use super::helpers::RESOLVER;
use crate::{Io, Listener, Stream};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

/// A listening TCP socket of a [`Monoio`] runtime.
pub struct MonoioListener {
    io: Monoio,
    socket: TcpListener,
}

impl MonoioListener {
    /// Makes the socket itself, because monoio's would share its port with a second broker through SO_REUSEPORT.
    pub(super) fn bind(io: &Monoio, address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // A restarted broker must not wait for its old connections to leave TIME_WAIT.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &address)?;
        rustix::net::listen(&socket, BACKLOG)?;
        let socket = net::TcpListener::from(socket);
        socket.set_nonblocking(!io.driver().io_uring)?;
        Ok(Self { io: io.clone(), socket: TcpListener::from_std(socket)? })
    }
}

impl Listener for MonoioListener {
    type Stream = MonoioStream;

    async fn accept(&self) -> io::Result<MonoioStream> {
        loop {
            match self.socket.accept().await {
                Ok((socket, _)) => return MonoioStream::new(&self.io, socket),
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl Drop for MonoioListener {
    fn drop(&mut self) {
        // SAFETY: `self.socket` keeps the descriptor open.
        let descriptor = unsafe { BorrowedFd::borrow_raw(self.socket.as_raw_fd()) };
        // The ring closes it only later. This frees the port now, and leaves nothing for a cancelled accept to take.
        let _ = rustix::net::shutdown(descriptor, Shutdown::Both);
    }
}

/// A TCP connection of a [`Monoio`] runtime.
pub struct MonoioStream {
    io: Monoio,
    descriptor: RawFd,
    reader: RefCell<OwnedReadHalf<TcpStream>>,
    writer: RefCell<OwnedWriteHalf<TcpStream>>,
    vectors: Cell<Vec<libc::iovec>>,
}

impl MonoioStream {
    fn new(io: &Monoio, socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let descriptor = socket.as_raw_fd();
        let (reader, writer) = socket.into_split();
        let stream =
            Self { io: io.clone(), descriptor, reader: reader.into(), writer: writer.into(), vectors: Cell::default() };
        fcntl_setfd(stream.descriptor(), FdFlags::CLOEXEC)?;
        Ok(stream)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the two halves keep the descriptor open as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }

    pub(super) async fn connect(io: &Monoio, address: &str, timeout: Duration) -> io::Result<Self> {
        let deadline = io.now().saturating_add(timeout);
        let candidates = before(io, deadline, resolve(address)).await?;
        let mut failure = io::Error::new(ErrorKind::NotFound, format!("`{address}` resolves to no address"));
        for (tried, candidate) in candidates.iter().enumerate() {
            // Each gets a share of the time, so that a silent address does not hide one that answers.
            let now = io.now();
            let share = deadline.saturating_sub(now) / (candidates.len() - tried) as u32;
            match before(io, now.saturating_add(share), TcpStream::connect_addr(*candidate)).await {
                Ok(socket) => return Self::new(io, socket),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Duplicates the descriptor, because monoio's `into_raw_fd` is unsound.
    pub(super) fn detach(self) -> io::Result<net::TcpStream> {
        let duplicate = self.descriptor().try_clone_to_owned()?;
        // A write half that is dropped alone shuts the connection down.
        let whole = self.reader.into_inner().reunite(self.writer.into_inner());
        assert!(whole.is_ok(), "the halves belong together");
        Ok(duplicate.into())
    }

    pub(super) fn attach(io: &Monoio, socket: net::TcpStream) -> io::Result<Self> {
        socket.set_nonblocking(!io.driver().io_uring)?;
        Self::new(io, TcpStream::from_std(socket)?)
    }
}

async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(literal) = address.parse() {
        return Ok(vec![literal]);
    }
    let name = address.to_owned();
    RESOLVER.run(move || name.to_socket_addrs().map(Iterator::collect)).await?
}

async fn before<T>(io: &Monoio, deadline: Duration, attempt: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let (mut attempt, mut expiry) = (pin!(attempt), pin!(io.sleep_until(deadline)));
    poll_fn(|cx| match attempt.as_mut().poll(cx) {
        Poll::Pending => expiry.as_mut().poll(cx).map(|()| Err(ErrorKind::TimedOut.into())),
        done => done,
    })
    .await
}

#[expect(clippy::await_holding_refcell_ref, reason = "the borrows assert one reader and one writer at a time")]
impl Stream for MonoioStream {
    async fn read(&self, buffer: BytesMut, limit: usize) -> (io::Result<usize>, BytesMut) {
        if limit == 0 || buffer.len() == buffer.capacity() {
            return (Ok(0), buffer);
        }
        let mut reader = self.reader.borrow_mut();
        let mut spare = Spare { buffer, limit, _in_flight: self.io.in_flight() };
        loop {
            match reader.read(spare).await {
                (Err(error), returned) if error.kind() == ErrorKind::Interrupted => spare = returned,
                (result, returned) => return (result, returned.buffer),
            }
        }
    }

    async fn write_all(&self, chunks: Vec<Bytes>) -> (io::Result<()>, Vec<Bytes>) {
        let mut writer = self.writer.borrow_mut();
        let mut unsent = Unsent::new(chunks, self.vectors.take(), self.io.in_flight());
        let mut outcome = Ok(());
        while outcome.is_ok() && !unsent.is_empty() {
            let result;
            (result, unsent) = writer.writev(unsent).await;
            match result {
                Ok(0) => outcome = Err(ErrorKind::WriteZero.into()),
                Ok(sent) => unsent.advance(sent),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => outcome = Err(error),
            }
        }
        let (chunks, vectors) = unsent.into_empty();
        self.vectors.set(vectors);
        (outcome, chunks)
    }

    fn shutdown(&self) {
        // It fails only when the connection is already gone.
        let _ = rustix::net::shutdown(self.descriptor(), Shutdown::Both);
    }
}
