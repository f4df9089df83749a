//! The client without its I/O, for drivers other than the one for Tokio.
//!
//! A driver makes an [`Engine`], carries out each [`Action`] of [`Engine::poll_action`], and reports what happens on
//! the sockets. The engine's only sources of time and chance are the [`Clock`] and the seed that it is given, but
//! for the nonces of logins, which decide nothing. It and all the handles use plain wakers, so any executor can run
//! them, and a deterministic one gets the same run each time.

mod buffer_pool;
mod connection;
mod handle;
mod handshake;
mod liveness;
mod routes;
#[cfg(test)]
pub(crate) mod script;
#[cfg(test)]
mod tests;
mod transport;
mod wake_flag;

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use corelog_protocol::Reply;
use corelog_protocol::frame::Frame;

pub(crate) use buffer_pool::BufferPool;
pub(crate) use connection::TrafficClass;
pub(crate) use handle::{Attempt, Handle, Timer};
pub(crate) use routes::Route;
use routes::Routes;
use transport::Transport;
pub(crate) use wake_flag::WakeFlag;

use crate::{Client, ClientOptions, Credentials, Error, Result};

/// The engine's source of time.
pub trait Clock: Send + Sync {
    /// The time since any fixed moment. It never goes back.
    fn now(&self) -> Duration;
    /// The time of day, for the timestamps of records.
    fn wall(&self) -> SystemTime;
}

/// Names one socket. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(u64);

/// A future that can move between threads.
pub type Task<T = ()> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Yields the client once a node has answered.
pub type Connecting = Task<Result<Client>>;

/// What the engine asks of its driver.
pub enum Action {
    /// Open a socket, then call [`Engine::handle_connected`] or [`Engine::handle_closed`].
    Connect {
        /// The socket's name from now on.
        id: ConnectionId,
        /// `host:port`.
        address: Arc<str>,
    },
    /// Drop the socket, whatever it is doing. This ends every connection, also one that was reported closed.
    Close(ConnectionId),
    /// Run this to its end.
    Spawn(Task),
    /// Call [`Engine::handle_timeout`] once the clock has reached this time. It replaces any earlier such request.
    WakeAt(Duration),
    /// Every handle is gone. Drop all sockets and end.
    Stop,
}

/// The driver's side of a client. Clones share it. News of a connection that has ended is ignored.
#[derive(Clone)]
pub struct Engine {
    transport: Arc<Mutex<Transport>>,
    clock: Arc<dyn Clock>,
}

impl Engine {
    /// An engine for the cluster at `servers`, and the future of its client. No two clients may share a `seed`.
    pub fn new(servers: &str, options: ClientOptions, clock: Arc<dyn Clock>, seed: u64) -> Result<(Self, Connecting)> {
        options.credentials.iter().try_for_each(Credentials::check)?;
        let transport = Arc::new(Mutex::new(Transport::new(Routes::new(servers)?, options.credentials.clone())));
        let engine = Self { transport, clock };
        let client = Client { engine: Arc::new(Handle::new(engine.clone(), options, seed)) };
        Ok((engine, Box::pin(client.first_contact())))
    }

    /// The next thing to do. One task polls this.
    pub fn poll_action(&self, cx: &mut Context<'_>) -> Poll<Action> {
        self.lock().poll_action(cx)
    }

    /// Appends the bytes that wait to be sent on a socket. Poll again once they are written.
    pub fn poll_transmit(&self, id: ConnectionId, cx: &mut Context<'_>, chunks: &mut Vec<Bytes>) -> Poll<()> {
        self.lock().connections.get_mut(&id).map_or(Poll::Pending, |connection| connection.poll_transmit(cx, chunks))
    }

    /// The socket is open.
    pub fn handle_connected(&self, id: ConnectionId) {
        self.lock().say_hello(id);
    }

    /// A whole frame has arrived.
    pub fn handle_frame(&self, id: ConnectionId, frame: Frame) {
        let header = frame.header;
        match Reply::read(frame) {
            Ok(answer) => self.lock().handle_answer(self, id, header, answer.map_err(Error::from)),
            Err(fault) => self.handle_closed(id, &fault.message),
        }
    }

    /// A part of a frame has arrived, which shows that the node lives.
    pub fn handle_progress(&self, id: ConnectionId) {
        if let Some(connection) = self.lock().connections.get_mut(&id) {
            connection.hear(self.clock.now());
        }
    }

    /// The socket could not be opened, has ended, or has brought bytes that are no frame.
    pub fn handle_closed(&self, id: ConnectionId, reason: &str) {
        self.lock().handle_closed(id, reason, self.clock.now());
    }

    /// The socket has ended for a reason that another try would meet again.
    pub(crate) fn handle_refused(&self, id: ConnectionId, error: &Error) {
        self.lock().handle_refused(id, error, self.clock.now());
    }

    /// The time of the last [`Action::WakeAt`] has come.
    pub fn handle_timeout(&self) {
        self.lock().handle_timeout(self.clock.now());
    }

    /// The driver is going away. Every call fails from now on.
    pub fn stop(&self) {
        // Tasks that were never started take the lock as they are dropped.
        let unstarted = self.lock().stop();
        drop(unstarted);
    }

    pub(crate) fn buffers(&self) -> BufferPool {
        self.lock().buffers.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Transport> {
        lock(&self.transport)
    }
}

/// Locks even after a panic elsewhere, because destructors lock, and a second panic in one would abort the process.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The waker of the one task that waits for something.
#[derive(Debug, Default)]
pub(crate) struct Waiter(Option<std::task::Waker>);

impl Waiter {
    pub(crate) fn register(&mut self, cx: &Context<'_>) {
        match &mut self.0 {
            Some(waker) => waker.clone_from(cx.waker()),
            None => self.0 = Some(cx.waker().clone()),
        }
    }

    pub(crate) fn wake(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}
