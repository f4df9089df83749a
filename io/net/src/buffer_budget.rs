//! The memory that a set of connections holds in received frames and in unsent replies.

use std::cell::Cell;
use std::rc::Rc;

use crate::receive_budget::{ReceiveBudget, pressure};

/// One user's part of the budget, or the part of all connections that have no user.
pub struct BufferBudget {
    /// For frames that the loop has not yet taken.
    pub receive: Rc<ReceiveBudget>,
    total_unsent: Rc<Cell<usize>>,
    /// Counted for a user only.
    own_unsent: Option<Cell<usize>>,
}

impl BufferBudget {
    /// Large frames wait while the connections hold `frame_bytes` that the loop has not taken.
    pub fn new(frame_bytes: usize) -> Rc<Self> {
        Rc::new(Self { receive: ReceiveBudget::new(frame_bytes), total_unsent: Rc::default(), own_unsent: None })
    }

    /// A further part, whose connections together get only a share of the memory.
    pub fn for_user(&self) -> Rc<Self> {
        let (receive, total_unsent) = (self.receive.for_user(), self.total_unsent.clone());
        Rc::new(Self { receive, total_unsent, own_unsent: Some(Cell::new(0)) })
    }

    /// Notes that a connection, which had `before` bytes to send, now has `after`.
    pub fn move_unsent(&self, before: usize, after: usize) {
        self.own_unsent.iter().chain([&*self.total_unsent]).for_each(|it| it.update(|bytes| bytes + after - before));
    }

    /// The bytes that the connections of all parts have yet to send.
    pub fn unsent(&self) -> usize {
        self.total_unsent.get()
    }

    /// The bytes that this user's connections have yet to send.
    pub fn own_unsent(&self) -> usize {
        self.own_unsent.as_ref().map_or(0, Cell::get)
    }

    /// The [`pressure`] on the reply budget for this user.
    pub fn reply_pressure(&self) -> usize {
        pressure(self.unsent(), self.own_unsent())
    }
}
