//! TCP connections whose buffers are lent to the kernel.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::net::{self, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use monoio::io::{AsyncReadRent, AsyncWriteRent, OwnedReadHalf, OwnedWriteHalf, Splitable};
use monoio::net::{TcpListener, TcpStream};
use rustix::net::Shutdown;

use super::buffers::{Sending, Spare};
use crate::Stream;
use crate::native::library::Socket;
use crate::native::runtime::Thread;
use crate::native::scheduler::requeue;
use crate::native::unsent::Unsent;

pub struct MonoioSocket {
    thread: Rc<Thread>,
    descriptor: RawFd,
    reader: RefCell<OwnedReadHalf<TcpStream>>,
    writer: RefCell<OwnedWriteHalf<TcpStream>>,
    vectors: Cell<Vec<libc::iovec>>,
}

impl MonoioSocket {
    fn new(thread: &Rc<Thread>, socket: TcpStream) -> Self {
        let (thread, descriptor) = (thread.clone(), socket.as_raw_fd());
        let (reader, writer) = socket.into_split();
        Self { thread, descriptor, reader: reader.into(), writer: writer.into(), vectors: Cell::default() }
    }

    /// The ring always makes a task wait, and epoll only when the socket is not ready.
    async fn share_thread(&self) {
        if !self.thread.has_ring() {
            requeue().await;
        }
    }
}

impl AsFd for MonoioSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the two halves keep the descriptor open as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }
}

impl Socket for MonoioSocket {
    type Acceptor = TcpListener;

    fn acceptor(thread: &Thread, socket: net::TcpListener) -> io::Result<TcpListener> {
        socket.set_nonblocking(!thread.has_ring())?;
        TcpListener::from_std(socket)
    }

    async fn accept(thread: &Rc<Thread>, acceptor: &TcpListener) -> io::Result<Self> {
        Ok(Self::new(thread, acceptor.accept().await?.0))
    }

    async fn connect(thread: &Rc<Thread>, address: SocketAddr) -> io::Result<Self> {
        Ok(Self::new(thread, TcpStream::connect_addr(address).await?))
    }

    fn attach(thread: &Rc<Thread>, socket: net::TcpStream) -> io::Result<Self> {
        socket.set_nonblocking(!thread.has_ring())?;
        Ok(Self::new(thread, TcpStream::from_std(socket)?))
    }

    /// Duplicates the descriptor, because monoio's `into_raw_fd` is unsound.
    fn detach(self) -> io::Result<net::TcpStream> {
        let duplicate = self.as_fd().try_clone_to_owned()?;
        // A write half that is dropped alone shuts the connection down.
        let whole = self.reader.into_inner().reunite(self.writer.into_inner());
        assert!(whole.is_ok(), "the halves belong together");
        Ok(duplicate.into())
    }
}

#[expect(clippy::await_holding_refcell_ref, reason = "the borrows assert one reader and one writer at a time")]
impl Stream for MonoioSocket {
    async fn read(&self, buffer: BytesMut, limit: usize) -> (io::Result<usize>, BytesMut) {
        if limit == 0 || buffer.len() == buffer.capacity() {
            return (Ok(0), buffer);
        }
        self.share_thread().await;
        let mut reader = self.reader.borrow_mut();
        let mut spare = Spare { buffer, limit, _in_flight: self.thread.in_flight() };
        loop {
            match reader.read(spare).await {
                (Err(error), returned) if error.kind() == ErrorKind::Interrupted => spare = returned,
                (result, returned) => return (result, returned.buffer),
            }
        }
    }

    async fn write_all(&self, chunks: Vec<Bytes>) -> (io::Result<()>, Vec<Bytes>) {
        let mut writer = self.writer.borrow_mut();
        let unsent = Unsent::new(chunks, self.vectors.take());
        let mut sending = Sending { unsent, _in_flight: self.thread.in_flight() };
        let mut outcome = Ok(());
        while outcome.is_ok() && !sending.unsent.is_empty() {
            let written;
            (written, sending) = writer.writev(sending).await;
            outcome = sending.unsent.advance(written);
            self.share_thread().await;
        }
        let (chunks, vectors) = sending.unsent.into_empty();
        self.vectors.set(vectors);
        (outcome, chunks)
    }

    fn shutdown(&self) {
        // A shutdown fails only when the connection is already gone.
        let _ = rustix::net::shutdown(self, Shutdown::Both);
    }

    fn peer_ip(&self) -> Option<net::IpAddr> {
        crate::native::socket::peer_ip(self)
    }
}
