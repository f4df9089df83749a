//! What one user holds of a shard.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use corelog_metadata::View;
use corelog_net::{BufferBudget, pressure};
use corelog_protocol::{Operation, UserId};

use crate::auth::{RateLimiter, UserQuota};

pub(super) struct Tenant {
    pub user: UserId,
    /// Counts the user's frames and replies.
    pub buffers: Rc<BufferBudget>,
    /// Clients that have not logged in have none, and may use the whole of each budget.
    pub quota: Option<Arc<UserQuota>>,
    pub connections: Cell<usize>,
    pub producing: Cell<usize>,
    requesting: Cell<usize>,
    pub requests: Rc<RequestBudget>,
    rates: Cell<(Option<u64>, Option<u64>)>,
}

/// The memory of all users' requests other than produces.
#[derive(Default)]
pub(super) struct RequestBudget {
    pub limit: usize,
    pub taken: Cell<usize>,
    /// The tasks that wait for room in it.
    pub waiting: RefCell<Vec<Waker>>,
}

impl Tenant {
    pub fn new(
        user: UserId,
        buffers: Rc<BufferBudget>,
        requests: Rc<RequestBudget>,
        quota: Option<Arc<UserQuota>>,
    ) -> Self {
        let [connections, producing, requesting] = Default::default();
        Self { user, buffers, quota, connections, producing, requesting, requests, rates: Cell::default() }
    }

    /// Takes on the user's rates. True if they are new to this shard.
    pub fn follow(&self, view: &View) -> bool {
        let Some((quota, user)) = self.quota.as_ref().zip(view.access.user(self.user)) else { return false };
        let rates = (user.quotas.produce_rate, user.quotas.consume_rate);
        quota.produce.set_rate(rates.0);
        quota.consume.set_rate(rates.1);
        self.rates.replace(rates) != rates
    }

    /// Tells the receive budget whether the user's next produce would wait for its quota.
    pub fn review_debt(&self, now: Duration) {
        self.buffers.receive.set_in_debt(self.quota.as_ref().is_some_and(|quota| quota.produce.is_in_debt(now)));
    }

    /// How full a budget is for this user, which holds `own` of the `total` that is taken.
    pub fn pressure(&self, total: usize, own: &Cell<usize>) -> usize {
        if self.quota.is_some() { pressure(total, own.get()) } else { total }
    }

    pub fn request_pressure(&self) -> usize {
        self.pressure(self.requests.taken.get(), &self.requesting)
    }

    /// Whether its large requests must wait or be refused. Another user's commits and joins may fill the budget beyond
    /// its limit, and stay for minutes, so a user that holds little is congested only at twice the limit.
    pub fn is_congested(&self) -> bool {
        let limit = self.requests.limit;
        let holds_little = self.quota.is_some() && self.requesting.get() < limit / 8;
        self.request_pressure() / if holds_little { 2 } else { 1 } >= limit
    }

    /// Notes that a request, which held `before` bytes, now holds `after`.
    pub fn move_requesting(&self, before: usize, after: usize) {
        [&self.requesting, &self.requests.taken].iter().for_each(|held| held.update(|held| held + after - before));
    }

    /// The rate limit that the operation counts against, if the user has one.
    pub fn limiter(&self, operation: u16) -> Option<&RateLimiter> {
        let quota = self.quota.as_ref()?;
        let limiter = match Operation::from_code(operation).ok()? {
            operation if operation.writes_records() => &quota.produce,
            operation if operation.reads_records() => &quota.consume,
            _ => return None,
        };
        limiter.rate().map(|_| limiter)
    }

    /// Whether none of its requests is unanswered.
    pub fn is_idle(&self) -> bool {
        self.producing.get() == 0 && self.requesting.get() == 0
    }
}
