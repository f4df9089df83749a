//! What a connection remembers from one fetch to the next. It all counts against a budget of the host.

mod referrals;
mod session;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use kafka_protocol::messages::TopicName;
use uuid::Uuid;

use self::referrals::Referrals;
pub(crate) use self::session::FetchSession;
use crate::broker::Reservation;

pub(crate) struct FetchState {
    /// Clients start a new session with each connection, so a connection has one at most, and it ends with it.
    pub session: Cell<Option<Box<FetchSession>>>,
    pub referrals: RefCell<Referrals>,
}

impl FetchState {
    pub fn new(memory: Box<dyn Reservation>) -> Self {
        Self { session: Cell::new(None), referrals: RefCell::new(Referrals::new(memory)) }
    }
}

/// A topic as a fetch names it: by one of the two, with the other left empty.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TopicKey {
    pub id: Uuid,
    pub name: TopicName,
}

/// A partition as a fetch names it. It need not exist.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionKey {
    pub topic: Rc<TopicKey>,
    pub index: i32,
}

/// What a fetch asks of a partition.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub offset: i64,
    pub max_bytes: i32,
    pub leader_epoch: i32,
}
