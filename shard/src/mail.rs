//! What passes between the shards of one node.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use corelog_metadata::View;
use corelog_protocol::frame::FrameReader;
use corelog_protocol::{NodeId, Principal, Reply, Request, Revision, ServerError, ShardId};
use corelog_runtime::{Doorbell, Io};
use crossbeam_queue::ArrayQueue;

use crate::gate::{Confirmation, Lease};
use crate::links::Caller;
use crate::net::DetachedChannel;

const QUEUE_LENGTH: usize = 1024;

pub(crate) enum Mail<I: Io> {
    Call {
        from: ShardId,
        ticket: u64,
        principal: Principal,
        at: Option<NodeId>,
        seen: Revision,
        request: Request,
    },
    Answer {
        ticket: u64,
        revision: Revision,
        result: Result<Reply, ServerError>,
    },
    /// A socket that has finished its handshake, with whatever was read beyond it.
    Socket {
        socket: DetachedChannel<I>,
        reader: FrameReader,
        visitor: Visitor,
    },
}

/// Who is at the other end of a socket.
pub(crate) enum Visitor {
    /// A client, whose last request of the handshake is not yet answered: the shard may have no room for it.
    Client {
        principal: Principal,
        /// That of the request.
        id: u64,
        /// The protocol version that the handshake has agreed on.
        version: u8,
        /// The reply to a login. Without it the request is a hello.
        accepted: Option<Box<Reply>>,
    },
    /// A node with a new directory, which has come to enrol.
    Applicant,
    Peer(Caller),
    /// A Kafka client, of which nothing has been read.
    Kafka,
}

/// The committed metadata, as shard 0 hands it out.
#[derive(Clone)]
pub(crate) struct Published {
    pub view: View,
    /// Whether it has caught up since the node started. Until then it may be older than what is on our disk.
    pub current: bool,
    /// Whether the node knows no metadata leader, so that the view does not move.
    pub cut_off: bool,
    /// The last placement revision that no crash can undo.
    pub settled: Revision,
}

/// One shard's incoming queues. Other threads only push and ring.
pub(crate) struct Mailbox<I: Io> {
    pub bell: Doorbell,
    queue: ArrayQueue<Mail<I>>,
    /// Only the latest view matters, so a new one replaces one that was not yet taken.
    view: ArrayQueue<Published>,
    confirmation: ArrayQueue<Confirmation>,
    /// Whether the shard is copying records for a move.
    copying: AtomicBool,
}

impl<I: Io> Mailbox<I> {
    pub fn new() -> Self {
        Self {
            bell: Doorbell::new(),
            queue: ArrayQueue::new(QUEUE_LENGTH),
            view: ArrayQueue::new(1),
            confirmation: ArrayQueue::new(1),
            copying: AtomicBool::new(false),
        }
    }
}

/// One shard's end of the mail. Clones stay on its thread.
///
/// Mail for a full queue waits here, in order. That is bounded, because each call stays charged to its client's
/// connection until it is answered.
pub(crate) struct Post<I: Io> {
    me: ShardId,
    boxes: Arc<[Mailbox<I>]>,
    outgoing: Rc<RefCell<Vec<VecDeque<Mail<I>>>>>,
    /// What this shard has last published, for its tasks outside the loop.
    published: Rc<RefCell<Option<Published>>>,
    lease: Rc<Cell<Lease>>,
}

impl<I: Io> Clone for Post<I> {
    fn clone(&self) -> Self {
        Self {
            me: self.me,
            boxes: self.boxes.clone(),
            outgoing: self.outgoing.clone(),
            published: self.published.clone(),
            lease: self.lease.clone(),
        }
    }
}

impl<I: Io> Post<I> {
    pub fn new(me: ShardId, boxes: Arc<[Mailbox<I>]>) -> Self {
        let outgoing = boxes.iter().map(|_| VecDeque::new()).collect();
        Self {
            me,
            boxes,
            outgoing: Rc::new(RefCell::new(outgoing)),
            published: Rc::default(),
            lease: Rc::new(Cell::new(Lease::UNLIMITED)),
        }
    }

    pub fn me(&self) -> ShardId {
        self.me
    }

    pub fn shards(&self) -> u16 {
        self.boxes.len() as u16
    }

    /// Wakes this shard's loop.
    pub fn bell(&self) -> &Doorbell {
        &self.own().bell
    }

    pub fn send(&self, to: ShardId, mail: Mail<I>) {
        self.outgoing.borrow_mut()[usize::from(to.0)].push_back(mail);
    }

    /// Moves the round's mail into the queues, with one wake-up for each. False if some has to wait for room.
    pub fn flush(&self) -> bool {
        let mut flushed = true;
        for (outgoing, mailbox) in self.outgoing.borrow_mut().iter_mut().zip(self.boxes.iter()) {
            if outgoing.is_empty() {
                continue;
            }
            while let Some(mail) = outgoing.pop_front() {
                if let Err(mail) = mailbox.queue.push(mail) {
                    outgoing.push_front(mail);
                    flushed = false;
                    break;
                }
            }
            mailbox.bell.ring();
        }
        flushed
    }

    pub fn receive(&self) -> Option<Mail<I>> {
        self.own().queue.pop()
    }

    pub fn publish(&self, published: &Published) {
        self.published.replace(Some(published.clone()));
        for mailbox in self.boxes.iter() {
            mailbox.view.force_push(published.clone());
            mailbox.bell.ring();
        }
    }

    pub fn last_published(&self) -> Option<Published> {
        self.published.borrow().clone()
    }

    /// The view that this shard has last published, once that has caught up, with its lease.
    pub fn current_view(&self) -> Option<(View, Lease)> {
        self.last_published().filter(|published| published.current).map(|published| (published.view, self.lease.get()))
    }

    pub fn set_lease(&self, lease: Lease) {
        self.lease.set(lease);
    }

    /// Renews every shard's lease on logins.
    pub fn confirm(&self, confirmation: Confirmation) {
        for mailbox in self.boxes.iter() {
            mailbox.confirmation.force_push(confirmation);
            mailbox.bell.ring();
        }
    }

    pub fn take_confirmation(&self) -> Option<Confirmation> {
        self.own().confirmation.pop()
    }

    pub fn take_view(&self) -> Option<Published> {
        self.own().view.pop()
    }

    /// Tells the others whether this shard is copying records for a move. Returns how many of them are.
    pub fn others_copying(&self, copying: bool) -> u64 {
        self.own().copying.store(copying, Ordering::Relaxed);
        self.boxes.iter().filter(|mailbox| mailbox.copying.load(Ordering::Relaxed)).count() as u64 - u64::from(copying)
    }

    fn own(&self) -> &Mailbox<I> {
        &self.boxes[usize::from(self.me.0)]
    }
}
