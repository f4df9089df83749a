//! Which of a set of connections need a look, and the memory that their frames and replies hold.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use corelog_runtime::Doorbell;

use super::intake::Intake;
use crate::budgets::pressure;

/// One user's part of the switchboard, or the part of all who have no user.
pub(crate) struct Switchboard<K> {
    all: Rc<All<K>>,
    pub intake: Rc<Intake>,
    /// Counted for a user only.
    unsent: Option<Cell<usize>>,
}

struct All<K> {
    ready: RefCell<VecDeque<K>>,
    unsent: Cell<usize>,
    bell: Doorbell,
}

impl<K> Switchboard<K> {
    /// Large frames wait while its connections hold `frame_bytes` that the loop has not taken.
    pub fn new(bell: Doorbell, frame_bytes: usize) -> Rc<Self> {
        let all = Rc::new(All { ready: RefCell::default(), unsent: Cell::new(0), bell });
        Rc::new(Self { all, intake: Intake::new(frame_bytes), unsent: None })
    }

    /// A further part, whose connections together get only a share of the memory.
    pub fn for_user(&self) -> Rc<Self> {
        Rc::new(Self { all: self.all.clone(), intake: self.intake.for_user(), unsent: Some(Cell::new(0)) })
    }

    pub fn is_crowded(&self) -> bool {
        self.intake.is_crowded()
    }

    pub fn list(&self, key: K) {
        self.all.ready.borrow_mut().push_back(key);
        self.all.bell.ring();
    }

    /// A connection of any part that has frames, has ended, or has made the room that was asked for. Attend to it.
    pub fn next_ready(&self) -> Option<K> {
        self.all.ready.borrow_mut().pop_front()
    }

    /// Notes that a connection, which had `before` bytes to send, now has `after`.
    pub fn move_unsent(&self, before: usize, after: usize) {
        self.unsent.iter().chain([&self.all.unsent]).for_each(|unsent| unsent.update(|bytes| bytes + after - before));
    }

    /// The bytes that the connections of all parts have yet to send.
    pub fn unsent(&self) -> usize {
        self.all.unsent.get()
    }

    /// Those of them that are this user's.
    pub fn own_unsent(&self) -> usize {
        self.unsent.as_ref().map_or(0, Cell::get)
    }

    /// How full the budget for replies is for this user.
    pub fn reply_pressure(&self) -> usize {
        pressure(self.unsent(), self.own_unsent())
    }
}
