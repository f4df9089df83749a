//! TCP connections that wait for readiness in the ring, and then make a system call.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{self, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::rc::Rc;
use std::{mem, slice};

use bytes::{BufMut, Bytes, BytesMut};
use futures_io::{AsyncRead, AsyncWrite};
use glommio::net::{TcpListener, TcpStream};
use rustix::net::Shutdown;

use super::os_error;
use crate::Stream;
use crate::native::library::Socket;
use crate::native::runtime::Thread;
use crate::native::scheduler::requeue;
use crate::native::unsent::Unsent;

pub struct GlommioSocket {
    /// Borrowed only within a poll, so that one task may read while another writes.
    socket: RefCell<TcpStream>,
    vectors: Cell<Vec<libc::iovec>>,
}

impl GlommioSocket {
    fn new(socket: TcpStream) -> Self {
        Self { socket: socket.into(), vectors: Cell::default() }
    }

    /// glommio has no vectored write, so it is asked only to wait for a socket that is full.
    async fn send(&self, unsent: &Unsent) -> io::Result<usize> {
        // SAFETY: all zeros are a message without an address, data or control data.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        message.msg_iov = unsent.vectors().as_ptr().cast_mut();
        message.msg_iovlen = unsent.vectors().len() as _;
        // SAFETY: the vectors describe bytes that `unsent` owns, and the kernel only reads them, during the call.
        let sent = unsafe { libc::sendmsg(self.as_fd().as_raw_fd(), &message, libc::MSG_DONTWAIT) };
        match usize::try_from(sent).map_err(|_| io::Error::last_os_error()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                poll_fn(|cx| Pin::new(&mut *self.socket.borrow_mut()).poll_write(cx, unsent.front())).await
            }
            result => result,
        }
    }
}

impl AsFd for GlommioSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `self.socket` is never replaced, and keeps the descriptor open as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw(self.socket.borrow().as_raw_fd()) }
    }
}

impl Socket for GlommioSocket {
    type Acceptor = TcpListener;

    fn acceptor(_: &Thread, socket: net::TcpListener) -> io::Result<TcpListener> {
        // SAFETY: the descriptor is a listening socket that nothing else owns any more.
        Ok(unsafe { TcpListener::from_raw_fd(socket.into_raw_fd()) })
    }

    async fn accept(_: &Rc<Thread>, acceptor: &TcpListener) -> io::Result<Self> {
        acceptor.accept().await.map(Self::new).map_err(os_error)
    }

    async fn connect(_: &Rc<Thread>, address: SocketAddr) -> io::Result<Self> {
        TcpStream::connect(address).await.map(Self::new).map_err(os_error)
    }

    fn attach(_: &Rc<Thread>, socket: net::TcpStream) -> io::Result<Self> {
        // SAFETY: the descriptor is a connected socket that nothing else owns any more.
        Ok(Self::new(unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) }))
    }

    fn detach(self) -> io::Result<net::TcpStream> {
        Ok(self.as_fd().try_clone_to_owned()?.into())
    }
}

impl Stream for GlommioSocket {
    async fn read(&self, mut buffer: BytesMut, limit: usize) -> (io::Result<usize>, BytesMut) {
        let room = limit.min(buffer.capacity() - buffer.len());
        if room == 0 {
            return (Ok(0), buffer);
        }
        requeue().await;
        // SAFETY: the range lies within the spare capacity. It may be uninitialised, but an unbuffered stream only
        // passes its address to `recv`.
        let spare = unsafe { slice::from_raw_parts_mut(buffer.spare_capacity_mut().as_mut_ptr().cast(), room) };
        let read = poll_fn(|cx| Pin::new(&mut *self.socket.borrow_mut()).poll_read(cx, spare)).await;
        if let Ok(len) = read {
            // SAFETY: the kernel has written so many bytes at the start of the spare capacity.
            unsafe { buffer.advance_mut(len) };
        }
        (read, buffer)
    }

    async fn write_all(&self, chunks: Vec<Bytes>) -> (io::Result<()>, Vec<Bytes>) {
        let mut unsent = Unsent::new(chunks, self.vectors.take());
        let mut outcome = Ok(());
        while outcome.is_ok() && !unsent.is_empty() {
            let written = self.send(&unsent).await;
            outcome = unsent.advance(written);
            requeue().await;
        }
        let (chunks, vectors) = unsent.into_empty();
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
