//! The memory for frames that a set of connections has received, in whole or in part, and the loop has not yet taken.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use corelog_protocol::limits::FRAME_BYTES;
use corelog_runtime::Doorbell;

/// A frame this small is always read, so that heartbeats and commits never wait behind other clients' batches. It is
/// less when the readers are many.
const FREE_BYTES: usize = 64 << 10;
const LEAST_SHARE: usize = 4 << 10;
/// How far the frames that users have leave to finish may take the intake beyond its limit.
const OVERDRAFT: usize = 4 * FRAME_BYTES;

/// One user's part of it, or the part of all who have no user.
///
/// Only bytes that have really arrived are counted, so a header that announces a large frame holds nobody up.
pub struct ReceiveBudget {
    all: Rc<All>,
    is_user: bool,
    own: Counts,
    /// Whether one reader has leave to finish its frame. Without that, half frames could fill the memory for ever.
    lent: Cell<bool>,
    /// Whether the user is over its quota. A frame that it finished then would only wait, so it gets no leave.
    in_debt: Cell<bool>,
    waiting: RefCell<Vec<Doorbell>>,
}

#[derive(Default)]
struct All {
    limit: usize,
    readers: Cell<usize>,
    counts: Counts,
    loans: Cell<usize>,
    /// The whole frames, with at most [`FRAME_BYTES`] of each part. Leave adds no more than that to a full intake,
    /// and what a user holds beyond it must not use up the overdraft of the others.
    drawn: Cell<usize>,
    /// The parts that have readers waiting.
    waiting: RefCell<Vec<Rc<ReceiveBudget>>>,
}

#[derive(Default)]
struct Counts {
    partial: Cell<usize>,
    whole: Cell<usize>,
}

/// What one reader holds of it.
pub struct ReceiveReservation {
    budget: Rc<ReceiveBudget>,
    partial: usize,
    has_leave: bool,
}

impl Counts {
    fn sum(&self) -> usize {
        self.partial.get() + self.whole.get()
    }
}

impl ReceiveBudget {
    pub fn new(limit: usize) -> Rc<Self> {
        Self::part(Rc::new(All { limit, ..All::default() }), false)
    }

    pub fn for_user(&self) -> Rc<Self> {
        Self::part(self.all.clone(), true)
    }

    pub fn is_crowded(&self) -> bool {
        self.pressure(Counts::sum) >= self.all.limit
    }

    /// Those of all parts.
    pub fn bytes(&self) -> usize {
        self.all.counts.sum()
    }

    /// What one reader may hold even when the intake is crowded.
    pub fn share(&self) -> usize {
        (self.all.limit / self.all.readers.get().max(1)).max(LEAST_SHARE)
    }

    pub fn reservation(self: &Rc<Self>) -> ReceiveReservation {
        self.all.readers.update(|readers| readers + 1);
        ReceiveReservation { budget: self.clone(), partial: 0, has_leave: false }
    }

    pub fn add_whole(&self, bytes: usize) {
        self.set_whole(self.own.whole.get() + bytes);
    }

    pub fn remove_whole(&self, bytes: usize) {
        self.set_whole(self.own.whole.get() - bytes);
        self.wake();
    }

    pub fn set_in_debt(&self, in_debt: bool) {
        if self.in_debt.replace(in_debt) && !in_debt {
            self.wake();
        }
    }

    fn set_whole(&self, bytes: usize) {
        let before = self.own.whole.replace(bytes);
        self.all.counts.whole.update(|whole| whole + bytes - before);
        self.all.drawn.update(|drawn| drawn + bytes.min(FRAME_BYTES) - before.min(FRAME_BYTES));
    }

    fn part(all: Rc<All>, is_user: bool) -> Rc<Self> {
        let (own, lent, in_debt, waiting) = Default::default();
        Rc::new(Self { all, is_user, own, lent, in_debt, waiting })
    }

    fn counts(&self) -> impl Iterator<Item = &Counts> {
        [&self.own, &self.all.counts].into_iter()
    }

    fn pressure(&self, count: fn(&Counts) -> usize) -> usize {
        pressure(count(&self.all.counts), if self.is_user { count(&self.own) } else { 0 })
    }

    /// The frames of a user that is over its quota stay for long. They must not keep others from having even one.
    fn could_lend(&self) -> bool {
        let All { limit, loans, drawn, .. } = &*self.all;
        let has_room = self.own.whole.get() == 0 || self.pressure(|counts| counts.whole.get()) < *limit;
        let has_credit = drawn.get() + loans.get() * FRAME_BYTES < limit.saturating_add(OVERDRAFT);
        !self.lent.get() && !self.in_debt.get() && has_room && has_credit
    }

    fn set_lent(&self, lent: bool) {
        self.lent.set(lent);
        self.all.loans.update(|loans| if lent { loans + 1 } else { loans - 1 });
    }

    fn wake(&self) {
        for part in self.all.waiting.borrow_mut().extract_if(.., |part| !part.is_crowded() || part.could_lend()) {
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
            if std::mem::take(&mut self.has_leave) {
                budget.set_lent(false);
            }
            budget.wake();
        }
        before
    }

    /// Whether the reader may read more of its frame. If not, `bell` rings when that may have changed.
    pub fn may_read(&mut self, bell: &Doorbell) -> bool {
        let budget = &self.budget;
        if self.partial < budget.share().min(FREE_BYTES) || self.has_leave || !budget.is_crowded() {
            return true;
        }
        self.has_leave = budget.could_lend();
        if self.has_leave {
            budget.set_lent(true);
        } else {
            if budget.waiting.borrow().is_empty() {
                budget.all.waiting.borrow_mut().push(budget.clone());
            }
            budget.waiting.borrow_mut().push(bell.clone());
        }
        self.has_leave
    }
}

impl Drop for ReceiveReservation {
    fn drop(&mut self) {
        self.set_partial(0);
        self.budget.all.readers.update(|readers| readers - 1);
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
    fn a_crowded_intake_lets_one_frame_finish_at_a_time_until_whole_frames_fill_it() {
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
