//! Listening and connecting.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};

use super::helpers::RESOLVER;
use super::library::Socket;
use super::runtime::Thread;
use super::scheduler::requeue;
use super::{BackEnd, Native};
use crate::io::SILENCE_LIMIT;
use crate::{Io, Listener};

/// The listen backlog. The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;
/// The kernel takes a killed process's rings down after it has gone, and until then they hold its ports.
const BIND_TIMEOUT: Duration = Duration::from_secs(1);
/// The pause between two keepalive probes. They begin after half of [`SILENCE_LIMIT`].
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// A listening TCP socket of a [`Native`] runtime.
pub struct NativeListener<S: Socket> {
    thread: Rc<Thread>,
    socket: TcpListener,
    /// Holds a duplicate of `socket`.
    acceptor: S::Acceptor,
}

impl<S: Socket> NativeListener<S> {
    /// Makes the socket itself, because a library's would share its port with a second broker through SO_REUSEPORT.
    pub(super) fn bind(thread: &Rc<Thread>, address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // A restarted broker must not wait for its old connections to leave TIME_WAIT.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        let give_up_at = Instant::now() + BIND_TIMEOUT;
        while let Err(error) = rustix::net::bind(&socket, &address) {
            if error != rustix::io::Errno::ADDRINUSE || Instant::now() >= give_up_at {
                return Err(error.into());
            }
            std::thread::sleep(BIND_TIMEOUT / 100);
        }
        rustix::net::listen(&socket, BACKLOG)?;
        let socket = TcpListener::from(socket);
        Ok(Self { thread: thread.clone(), acceptor: S::acceptor(thread, socket.try_clone()?)?, socket })
    }
}

impl<S: Socket> Listener for NativeListener<S> {
    type Stream = S;

    async fn accept(&self) -> io::Result<S> {
        loop {
            requeue().await;
            match S::accept(&self.thread, &self.acceptor).await {
                Ok(socket) => return prepared(socket),
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl<S: Socket> Drop for NativeListener<S> {
    fn drop(&mut self) {
        // The ring releases the socket later. This frees the port now, and leaves a cancelled accept nothing to take.
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }
}

fn prepared<S: Socket>(socket: S) -> io::Result<S> {
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, SILENCE_LIMIT / 2)?;
    sockopt::set_tcp_keepintvl(&socket, PROBE_INTERVAL)?;
    // TCP_USER_TIMEOUT replaces a count of probes, and also covers unacknowledged bytes, during which no probe is sent.
    sockopt::set_tcp_user_timeout(&socket, SILENCE_LIMIT.as_millis() as u32)?;
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    Ok(socket)
}

pub(super) fn peer_ip(socket: &impl Socket) -> Option<IpAddr> {
    let address = SocketAddr::try_from(rustix::net::getpeername(socket).ok()??).ok()?;
    Some(address.ip().to_canonical())
}

pub(super) async fn connect<B: BackEnd>(io: &Native<B>, address: &str, timeout: Duration) -> io::Result<B::Socket> {
    let deadline = io.now().saturating_add(timeout);
    let candidates = before(io, deadline, resolve(address)).await?;
    let mut failure = io::Error::new(ErrorKind::NotFound, format!("`{address}` resolves to no address"));
    for (tried, candidate) in candidates.iter().enumerate() {
        // Each address gets a share of the timeout, so that a silent one does not hide one that answers.
        let now = io.now();
        let share = deadline.saturating_sub(now) / (candidates.len() - tried) as u32;
        match before(io, now.saturating_add(share), B::Socket::connect(&io.0, *candidate)).await {
            Ok(socket) => return prepared(socket),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(literal) = address.parse() {
        return Ok(vec![literal]);
    }
    let name = address.to_owned();
    RESOLVER.run(move || name.to_socket_addrs().map(Iterator::collect)).await?
}

async fn before<T>(io: &impl Io, deadline: Duration, attempt: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let (mut attempt, mut expiry) = (pin!(attempt), pin!(io.sleep_until(deadline)));
    poll_fn(|cx| match attempt.as_mut().poll(cx) {
        Poll::Pending => expiry.as_mut().poll(cx).map(|()| Err(ErrorKind::TimedOut.into())),
        done => done,
    })
    .await
}
