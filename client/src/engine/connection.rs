//! One socket, as the engine sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::frame::{FrameWriter, VERSION_2};
use corelog_protocol::{Reply, Request, Revision, ShardId};
use tokio::sync::oneshot;

use super::Waiter;
use super::handshake::Awaited;
use crate::{Error, Result};

/// A kind of traffic. Each has its own sockets, because a node slows a sender by not reading its socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TrafficClass {
    /// The metadata plane, and the small calls of the partition plane.
    Control,
    Produce,
    /// The fetches of one consumer, so that its parked fetches use up no other's allowance.
    Fetch(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Endpoint {
    pub address: Arc<str>,
    /// `None` for the metadata plane, which any shard serves.
    pub shard: Option<ShardId>,
    pub class: TrafficClass,
}

/// A request that has no answer yet.
pub(super) struct Pending {
    /// The request itself, until the handshake lets it go out.
    pub unsent: Option<Request>,
    pub reply: oneshot::Sender<Result<Reply>>,
    pub started: Duration,
    pub deadline: Duration,
}

impl Pending {
    pub fn fail(self, error: &Error) {
        let _ = self.reply.send(Err(error.clone().with_unknown(self.unsent.is_none())));
    }
}

pub(super) struct Connection {
    pub endpoint: Endpoint,
    pub opened: Duration,
    /// Whether the handshake is done.
    pub ready: bool,
    /// Until then, how far it has come.
    pub awaited: Awaited,
    /// How long the node took to say its first word.
    pub greeted_in: Duration,
    /// When bytes last arrived.
    pub heard: Duration,
    /// When it last went from no requests to some, or sent a step of its login. Silence before that means nothing.
    pub busy_since: Duration,
    /// When the ping went out that nothing has followed yet.
    pub pinged: Option<Duration>,
    pub pending: BTreeMap<u64, Pending>,
    frames: FrameWriter,
    writer: Waiter,
}

impl Connection {
    pub fn new(endpoint: Endpoint, now: Duration) -> Self {
        Self {
            endpoint,
            opened: now,
            ready: false,
            awaited: Awaited::Welcome,
            greeted_in: Duration::ZERO,
            heard: now,
            busy_since: now,
            pinged: None,
            pending: BTreeMap::new(),
            frames: FrameWriter::default(),
            writer: Waiter::default(),
        }
    }

    pub fn is_logging_in(&self) -> bool {
        !self.ready && !matches!(self.awaited, Awaited::Welcome)
    }

    pub fn set_version(&mut self, version: u8) {
        self.frames.set_tagged_fields(version >= VERSION_2);
    }

    pub fn hear(&mut self, now: Duration) {
        self.heard = now;
        self.pinged = None;
    }

    pub fn write(&mut self, request: Request, id: u64, seen: Revision) {
        request.write(id, seen, &mut self.frames);
        self.writer.wake();
    }

    pub fn submit(&mut self, id: u64, mut pending: Pending, seen: Revision) {
        if self.pending.is_empty() {
            self.busy_since = pending.started;
        }
        if let Some(request) = pending.unsent.take_if(|_| self.ready) {
            self.write(request, id, seen);
        }
        self.pending.insert(id, pending);
    }

    /// Ends the handshake, and sends what waited for it.
    pub fn welcome(&mut self, seen: Revision) {
        self.ready = true;
        for (id, pending) in std::mem::take(&mut self.pending) {
            self.submit(id, pending, seen);
        }
    }

    pub fn poll_transmit(&mut self, cx: &Context<'_>, chunks: &mut Vec<Bytes>) -> Poll<()> {
        if self.frames.is_empty() {
            self.writer.register(cx);
            return Poll::Pending;
        }
        self.frames.take(chunks);
        Poll::Ready(())
    }
}
