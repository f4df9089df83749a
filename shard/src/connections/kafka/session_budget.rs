//! The memory that a shard's Kafka connections keep from one fetch to the next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use corelog_kafka::Reservation;
use corelog_net::pressure;
use corelog_protocol::UserId;

#[derive(Default)]
pub(super) struct SessionBudget {
    limit: usize,
    total: Cell<usize>,
    /// What each user that has logged in holds, unless that is nothing.
    users: RefCell<BTreeMap<UserId, usize>>,
}

pub(super) struct SessionReservation {
    budget: Rc<SessionBudget>,
    user: UserId,
    bytes: usize,
}

impl SessionBudget {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { limit, ..Self::default() })
    }

    pub fn reserve(self: &Rc<Self>, user: UserId) -> SessionReservation {
        SessionReservation { budget: self.clone(), user, bytes: 0 }
    }
}

impl Reservation for SessionReservation {
    fn resize(&mut self, bytes: usize) -> bool {
        let (budget, mut users) = (&self.budget, self.budget.users.borrow_mut());
        let resized = |held: usize| held + bytes - self.bytes;
        let total = resized(budget.total.get());
        let own = if self.user == UserId::NODE { 0 } else { resized(users.get(&self.user).copied().unwrap_or(0)) };
        if bytes > self.bytes && pressure(total, own) > budget.limit {
            return false;
        }
        _ = if own == 0 { users.remove(&self.user) } else { users.insert(self.user, own) };
        budget.total.set(total);
        self.bytes = bytes;
        true
    }
}

impl Drop for SessionReservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_leaves_room_for_the_next_and_gives_all_back() {
        let budget = SessionBudget::new(1000);
        let [mut first, mut second] = [7, 8].map(|user| budget.reserve(UserId(user)));
        assert!(!first.resize(760) && first.resize(750));
        assert!(!second.resize(200) && second.resize(180));
        assert!(first.resize(700), "shrinking is never refused");
        drop((first, second));
        assert!(budget.total.get() == 0 && budget.users.borrow().is_empty());
    }
}
