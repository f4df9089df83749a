//! The queues between the shards of one node.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use corelog_net::DetachedStream;
use corelog_protocol::frame::FrameReader;
use corelog_protocol::{ConsensusGroupId, NodeId, Offset, Principal, Reply, Request, Revision, ServerError, ShardId};
use corelog_runtime::{Doorbell, Io};
use crossbeam_queue::ArrayQueue;

use super::cluster::PublishedView;
use super::lease::LeaseGrant;
use crate::peer::Dialer;

const QUEUE_LENGTH: usize = 1024;

pub(crate) enum ShardMessage<I: Io> {
    /// A call for this shard to serve, or to pass on.
    Call { from: ShardId, ticket: u64, principal: Principal, at: Option<NodeId>, seen: Revision, request: Request },
    /// The answer to the call with this ticket.
    Answer { ticket: u64, revision: Revision, result: Result<Reply, ServerError> },
    /// The fetch with this ticket is to be answered now, since another shard has records for the same request.
    StopWaiting { from: ShardId, ticket: u64 },
    /// Asks for one [`ShardMessage::Changed`] for each partition, once it no longer has these offsets or is not served.
    Watch { watcher: WatcherId, partitions: Vec<(ConsensusGroupId, Range<Offset>)> },
    /// Takes that back.
    Unwatch { watcher: WatcherId, groups: Vec<ConsensusGroupId> },
    /// These partitions are worth another fetch.
    Changed { watcher: WatcherId, groups: Vec<ConsensusGroupId> },
    /// Asks for the changes so far, and then for [`ShardMessage::WatchSynced`].
    SyncWatch(WatcherId),
    /// The sender has told the watcher of every change before its request.
    WatchSynced(WatcherId),
    /// A socket that has finished its handshake, with whatever was read beyond it.
    Socket { socket: DetachedStream<I>, reader: FrameReader, kind: ConnectionKind },
}

/// A task that waits for partitions to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatcherId {
    pub shard: ShardId,
    pub number: u64,
}

/// Who is at the other end of a socket.
pub enum ConnectionKind {
    /// A client, whose last request of the handshake is not yet answered: the shard may have no room for it.
    Client {
        /// Who has logged in.
        principal: Principal,
        /// The id of that request.
        id: u64,
        /// The protocol version that the handshake has agreed on.
        version: u8,
        /// The reply to a login. Without it the request is a hello.
        accepted: Option<Box<Reply>>,
    },
    /// A node with a new directory, which has come to enrol.
    Enrolling,
    /// A shard of another node, which opens a link.
    Peer(Dialer),
    /// A Kafka client, of which nothing has been read.
    Kafka,
}

/// One shard's incoming queues. Other threads only push and ring.
pub struct Mailbox<I: Io> {
    bell: Doorbell,
    queue: ArrayQueue<ShardMessage<I>>,
    /// Only the latest view matters, so a new one replaces one that was not yet taken.
    view: ArrayQueue<PublishedView>,
    grant: ArrayQueue<LeaseGrant>,
    /// Whether the shard is copying records for a move.
    copying: AtomicBool,
}

impl<I: Io> Mailbox<I> {
    pub(crate) fn new(bell: Doorbell) -> Self {
        Self {
            bell,
            queue: ArrayQueue::new(QUEUE_LENGTH),
            view: ArrayQueue::new(1),
            grant: ArrayQueue::new(1),
            copying: AtomicBool::new(false),
        }
    }
}

/// One shard's end of the channels between shards. Clones stay on its thread.
///
/// Messages for a full queue wait here, in order. That is bounded, because each call stays charged to its client's
/// connection until it is answered.
pub struct ShardChannels<I: Io> {
    me: ShardId,
    boxes: Arc<[Mailbox<I>]>,
    outgoing: Rc<RefCell<Vec<VecDeque<ShardMessage<I>>>>>,
}

impl<I: Io> Clone for ShardChannels<I> {
    fn clone(&self) -> Self {
        Self { me: self.me, boxes: self.boxes.clone(), outgoing: self.outgoing.clone() }
    }
}

impl<I: Io> ShardChannels<I> {
    /// The end of shard `me`. `boxes` has one mailbox for each shard.
    pub fn new(me: ShardId, boxes: Arc<[Mailbox<I>]>) -> Self {
        let outgoing = boxes.iter().map(|_| VecDeque::new()).collect();
        Self { me, boxes, outgoing: Rc::new(RefCell::new(outgoing)) }
    }

    pub(crate) fn me(&self) -> ShardId {
        self.me
    }

    pub(crate) fn shards(&self) -> u16 {
        self.boxes.len() as u16
    }

    /// Wakes this shard's loop.
    pub fn bell(&self) -> &Doorbell {
        &self.own().bell
    }

    /// Hands a socket that has finished its handshake to the shard that is to serve it.
    pub fn send_socket(&self, to: ShardId, socket: DetachedStream<I>, reader: FrameReader, kind: ConnectionKind) {
        self.send(to, ShardMessage::Socket { socket, reader, kind });
        self.bell().ring();
    }

    pub(crate) fn send(&self, to: ShardId, message: ShardMessage<I>) {
        self.outgoing.borrow_mut()[usize::from(to.0)].push_back(message);
    }

    /// Moves the round's messages into the queues, with one wake-up each. False if some must wait for room.
    pub(crate) fn flush(&self) -> bool {
        let mut flushed = true;
        for (outgoing, mailbox) in self.outgoing.borrow_mut().iter_mut().zip(self.boxes.iter()) {
            if outgoing.is_empty() {
                continue;
            }
            while let Some(message) = outgoing.pop_front() {
                if let Err(message) = mailbox.queue.push(message) {
                    outgoing.push_front(message);
                    flushed = false;
                    break;
                }
            }
            mailbox.bell.ring();
        }
        flushed
    }

    pub(crate) fn receive(&self) -> Option<ShardMessage<I>> {
        self.own().queue.pop()
    }

    /// Hands a view to every shard, this one included.
    pub fn publish(&self, published: &PublishedView) {
        for mailbox in self.boxes.iter() {
            mailbox.view.force_push(published.clone());
            mailbox.bell.ring();
        }
    }

    /// Renews every shard's lease on logins.
    pub(crate) fn grant_lease(&self, grant: LeaseGrant) {
        for mailbox in self.boxes.iter() {
            mailbox.grant.force_push(grant);
            mailbox.bell.ring();
        }
    }

    pub(crate) fn take_lease_grant(&self) -> Option<LeaseGrant> {
        self.own().grant.pop()
    }

    /// The latest published view, if it is new to this shard.
    pub fn take_view(&self) -> Option<PublishedView> {
        self.own().view.pop()
    }

    /// Tells the others whether this shard is copying records for a move. Returns how many of them are.
    pub(crate) fn others_copying(&self, copying: bool) -> u64 {
        self.own().copying.store(copying, Ordering::Relaxed);
        self.boxes.iter().filter(|mailbox| mailbox.copying.load(Ordering::Relaxed)).count() as u64 - u64::from(copying)
    }

    fn own(&self) -> &Mailbox<I> {
        &self.boxes[usize::from(self.me.0)]
    }
}
