//! The memory for frames that a set of connections has received, in whole or in part, and the loop has not yet taken.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use corelog_protocol::limits::FRAME_BYTES;
use corelog_runtime::Doorbell;

/// A frame this small is always read, so that heartbeats and commits never wait behind other clients' batches. With
/// many readers, [`ReceiveBudget::share`] lowers the size.
const FREE_BYTES: usize = 64 << 10;
const LEAST_SHARE: usize = 4 << 10;
/// How far overdrafts may take the budget beyond its limit. An overdraft lets one reader finish its frame.
const OVERDRAFT: usize = 4 * FRAME_BYTES;

/// One user's part of the budget, or the part of all connections that have no user.
///
/// Only bytes that have really arrived are counted, so a header that announces a large frame holds nobody up.
pub struct ReceiveBudget {
    totals: Rc<Totals>,
    is_user: bool,
    own: Counts,
    /// Whether a reader of this part has an overdraft. Without one, half frames could fill the memory for ever.
    overdraft_taken: Cell<bool>,
    /// Whether the user is over its quota. A frame that it finished then would only wait, so it gets no overdraft.
    in_debt: Cell<bool>,
    waiting: RefCell<Vec<Doorbell>>,
}

#[derive(Default)]
struct Totals {
    limit: usize,
    readers: Cell<usize>,
    counts: Counts,
    overdrafts: Cell<usize>,
    /// The whole frames, with at most [`FRAME_BYTES`] of each part. An overdraft adds no more than that, and what a
    /// user holds beyond it must not use up the overdrafts of others.
    capped_whole: Cell<usize>,
    /// The parts that have readers waiting.
    waiting: RefCell<Vec<Rc<ReceiveBudget>>>,
}

#[derive(Default)]
struct Counts {
    partial: Cell<usize>,
    whole: Cell<usize>,
}

/// What one reader holds of the budget.
pub struct ReceiveReservation {
    budget: Rc<ReceiveBudget>,
    partial: usize,
    has_overdraft: bool,
}

impl Counts {
    fn sum(&self) -> usize {
        self.partial.get() + self.whole.get()
    }
}

impl ReceiveBudget {
    /// The part for connections without a user. `limit` bounds all parts together.
    pub(crate) fn new(limit: usize) -> Rc<Self> {
        Self::part(Rc::new(Totals { limit, ..Totals::default() }), false)
    }

    /// A further part, for one user.
    pub(crate) fn for_user(&self) -> Rc<Self> {
        Self::part(self.totals.clone(), true)
    }

    /// Whether this part's [`pressure`] has reached the limit.
    pub fn is_congested(&self) -> bool {
        self.pressure(Counts::sum) >= self.totals.limit
    }

    /// The bytes that all parts hold.
    pub fn bytes(&self) -> usize {
        self.totals.counts.sum()
    }

    /// What one reader may hold even when the budget is congested.
    pub fn share(&self) -> usize {
        (self.totals.limit / self.totals.readers.get().max(1)).max(LEAST_SHARE)
    }

    /// Registers one reader.
    pub fn reservation(self: &Rc<Self>) -> ReceiveReservation {
        self.totals.readers.update(|readers| readers + 1);
        ReceiveReservation { budget: self.clone(), partial: 0, has_overdraft: false }
    }

    /// Counts a whole frame that waits for the loop.
    pub(crate) fn add_whole(&self, bytes: usize) {
        self.set_whole(self.own.whole.get() + bytes);
    }

    /// Releases whole frames, and wakes the readers that may go on.
    pub(crate) fn remove_whole(&self, bytes: usize) {
        self.set_whole(self.own.whole.get() - bytes);
        self.wake();
    }

    /// Notes whether the user is over its quota.
    pub fn set_in_debt(&self, in_debt: bool) {
        if self.in_debt.replace(in_debt) && !in_debt {
            self.wake();
        }
    }

    fn set_whole(&self, bytes: usize) {
        let before = self.own.whole.replace(bytes);
        self.totals.counts.whole.update(|whole| whole + bytes - before);
        self.totals.capped_whole.update(|capped_whole| capped_whole + bytes.min(FRAME_BYTES) - before.min(FRAME_BYTES));
    }

    fn part(totals: Rc<Totals>, is_user: bool) -> Rc<Self> {
        let (own, overdraft_taken, in_debt, waiting) = Default::default();
        Rc::new(Self { totals, is_user, own, overdraft_taken, in_debt, waiting })
    }

    fn counts(&self) -> impl Iterator<Item = &Counts> {
        [&self.own, &self.totals.counts].into_iter()
    }

    fn pressure(&self, count: fn(&Counts) -> usize) -> usize {
        pressure(count(&self.totals.counts), if self.is_user { count(&self.own) } else { 0 })
    }

    /// A part with no whole frame always has room: a throttled user's frames stay for long, and must not starve others.
    fn can_grant_overdraft(&self) -> bool {
        let Totals { limit, overdrafts, capped_whole, .. } = &*self.totals;
        let has_room = self.own.whole.get() == 0 || self.pressure(|counts| counts.whole.get()) < *limit;
        let has_credit = capped_whole.get() + overdrafts.get() * FRAME_BYTES < limit.saturating_add(OVERDRAFT);
        !self.overdraft_taken.get() && !self.in_debt.get() && has_room && has_credit
    }

    fn set_overdraft_taken(&self, overdraft_taken: bool) {
        self.overdraft_taken.set(overdraft_taken);
        self.totals.overdrafts.update(|overdrafts| if overdraft_taken { overdrafts + 1 } else { overdrafts - 1 });
    }

    fn wake(&self) {
        for part in
            self.totals.waiting.borrow_mut().extract_if(.., |part| !part.is_congested() || part.can_grant_overdraft())
        {
            part.waiting.borrow_mut().drain(..).for_each(|bell| bell.ring());
        }
    }
}

impl ReceiveReservation {
    /// Notes how much of an unfinished frame the reader has, and returns what it had. Less than before means that it
    /// has finished one.
    pub fn set_partial(&mut self, bytes: usize) -> usize {
        let (budget, before) = (&self.budget, std::mem::replace(&mut self.partial, bytes));
        budget.counts().for_each(|counts| counts.partial.update(|partial| partial + bytes - before));
        if bytes < before {
            if std::mem::take(&mut self.has_overdraft) {
                budget.set_overdraft_taken(false);
            }
            budget.wake();
        }
        before
    }

    /// Whether the reader may read more of its frame. If not, `bell` rings when that may have changed.
    pub fn may_read(&mut self, bell: &Doorbell) -> bool {
        let budget = &self.budget;
        if self.partial < budget.share().min(FREE_BYTES) || self.has_overdraft || !budget.is_congested() {
            return true;
        }
        self.has_overdraft = budget.can_grant_overdraft();
        if self.has_overdraft {
            budget.set_overdraft_taken(true);
        } else {
            if budget.waiting.borrow().is_empty() {
                budget.totals.waiting.borrow_mut().push(budget.clone());
            }
            budget.waiting.borrow_mut().push(bell.clone());
        }
        self.has_overdraft
    }
}

impl Drop for ReceiveReservation {
    fn drop(&mut self) {
        self.set_partial(0);
        self.budget.totals.readers.update(|readers| readers - 1);
    }
}

/// How full a budget counts as for a user that holds `own` of `total`: `total + own / 3`.
///
/// So one user gets three quarters, several get equal parts, and some is always left for the next.
pub fn pressure(total: usize, own: usize) -> usize {
    total + own / 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_congested_budget_lets_one_frame_finish_at_a_time_until_whole_frames_fill_it() {
        let (budget, bell) = (ReceiveBudget::new(3 * FREE_BYTES), Doorbell::new());
        let [mut first, mut second, mut third, mut small] = [(); 4].map(|()| budget.reservation());
        for reservation in [&mut first, &mut second, &mut third] {
            reservation.set_partial(FREE_BYTES);
        }
        small.set_partial(100);
        assert!(small.may_read(&bell) && first.may_read(&bell) && !second.may_read(&bell));

        budget.add_whole(2 * FREE_BYTES);
        first.set_partial(0);
        assert!(second.may_read(&bell) && !third.may_read(&bell));

        budget.add_whole(2 * FREE_BYTES);
        drop(second);
        assert!(!third.may_read(&bell));
        budget.remove_whole(4 * FREE_BYTES);
        assert!(third.may_read(&bell));
    }

    #[test]
    fn one_user_leaves_room_for_others_and_cannot_keep_them_from_finishing_a_frame() {
        let (budget, bell) = (ReceiveBudget::new(40 * FREE_BYTES), Doorbell::new());
        let (greedy, modest) = (budget.for_user(), budget.for_user());
        let [mut more, mut first, mut second] = [&greedy, &modest, &modest].map(ReceiveBudget::reservation);
        for reservation in [&mut more, &mut first, &mut second] {
            reservation.set_partial(FREE_BYTES);
        }
        greedy.add_whole(30 * FREE_BYTES);
        assert!(!more.may_read(&bell) && first.may_read(&bell) && second.may_read(&bell));

        greedy.add_whole(FRAME_BYTES);
        assert!(!more.may_read(&bell) && first.may_read(&bell) && !second.may_read(&bell));
    }

    #[test]
    fn the_overdraft_is_bounded_and_no_one_user_can_use_it_up() {
        let (budget, bell) = (ReceiveBudget::new(FRAME_BYTES), Doorbell::new());
        // So much can arrive in small frames, on many connections.
        budget.for_user().add_whole(FRAME_BYTES + OVERDRAFT);
        let finishes_a_frame = |_: &u32| {
            let user = budget.for_user();
            let mut reader = user.reservation();
            reader.set_partial(FREE_BYTES);
            let may_read = reader.may_read(&bell);
            user.add_whole(if may_read { FRAME_BYTES } else { 0 });
            may_read
        };
        assert_eq!((0..100).filter(finishes_a_frame).count(), OVERDRAFT / FRAME_BYTES);
    }
}
