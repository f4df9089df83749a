//! The memory for frames that a set of pipes has received, in whole or in part, and the loop has not yet taken.

use std::cell::{Cell, RefCell};

use corelog_runtime::Doorbell;

/// Only bytes that have really arrived are counted, so a header that announces a large frame holds nobody up.
pub(super) struct Intake {
    limit: usize,
    readers: Cell<usize>,
    partial: Cell<usize>,
    whole: Cell<usize>,
    /// Whether one reader has leave to finish its frame. Without that, half frames could fill the memory for ever.
    lent: Cell<bool>,
    waiting: RefCell<Vec<Doorbell>>,
}

/// What one reader holds of it.
pub(super) struct Holding<'a> {
    intake: &'a Intake,
    partial: usize,
    has_leave: bool,
}

impl Intake {
    pub fn new(limit: usize) -> Self {
        let [readers, partial, whole] = Default::default();
        Self { limit, readers, partial, whole, lent: Cell::new(false), waiting: RefCell::default() }
    }

    pub fn is_crowded(&self) -> bool {
        self.bytes() >= self.limit
    }

    pub fn bytes(&self) -> usize {
        self.partial.get() + self.whole.get()
    }

    /// What one reader may hold even when the intake is crowded.
    pub fn share(&self) -> usize {
        (self.limit / self.readers.get().max(1)).max(LEAST_SHARE)
    }

    pub fn holding(&self) -> Holding<'_> {
        self.readers.set(self.readers.get() + 1);
        Holding { intake: self, partial: 0, has_leave: false }
    }

    pub fn add_whole(&self, bytes: usize) {
        self.whole.set(self.whole.get() + bytes);
    }

    pub fn remove_whole(&self, bytes: usize) {
        self.whole.set(self.whole.get() - bytes);
        self.wake();
    }

    fn could_lend(&self) -> bool {
        !self.lent.get() && self.whole.get() < self.limit
    }

    fn wake(&self) {
        if !self.is_crowded() || self.could_lend() {
            self.waiting.borrow_mut().drain(..).for_each(|bell| bell.ring());
        }
    }
}

impl Holding<'_> {
    /// Notes how much of an unfinished frame the reader has. Less than before means that it has finished one.
    pub fn set_partial(&mut self, bytes: usize) {
        let (intake, before) = (self.intake, std::mem::replace(&mut self.partial, bytes));
        intake.partial.set(intake.partial.get() + bytes - before);
        if bytes < before {
            if std::mem::take(&mut self.has_leave) {
                intake.lent.set(false);
            }
            intake.wake();
        }
    }

    /// Whether the reader may read more of its frame. If not, `bell` rings when that may have changed.
    pub fn may_read(&mut self, bell: &Doorbell) -> bool {
        let intake = self.intake;
        if self.partial < intake.share().min(FREE_BYTES) || self.has_leave || !intake.is_crowded() {
            return true;
        }
        self.has_leave = intake.could_lend();
        if self.has_leave {
            intake.lent.set(true);
        } else {
            intake.waiting.borrow_mut().push(bell.clone());
        }
        self.has_leave
    }
}

impl Drop for Holding<'_> {
    fn drop(&mut self) {
        self.set_partial(0);
        self.intake.readers.set(self.intake.readers.get() - 1);
    }
}

/// A frame this small is always read, so that heartbeats and commits never wait behind other clients' batches. It is
/// less when the readers are many.
const FREE_BYTES: usize = 64 << 10;
const LEAST_SHARE: usize = 4 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_intake_lets_one_frame_finish_at_a_time_until_whole_frames_fill_it() {
        let (intake, bell) = (Intake::new(3 * FREE_BYTES), Doorbell::new());
        let [mut first, mut second, mut third, mut small] = [(); 4].map(|()| intake.holding());
        for holding in [&mut first, &mut second, &mut third] {
            holding.set_partial(FREE_BYTES);
        }
        small.set_partial(100);
        assert!(small.may_read(&bell) && first.may_read(&bell) && !second.may_read(&bell));

        intake.add_whole(2 * FREE_BYTES);
        first.set_partial(0);
        assert!(second.may_read(&bell) && !third.may_read(&bell));

        intake.add_whole(2 * FREE_BYTES);
        drop(second);
        assert!(!third.may_read(&bell));
        intake.remove_whole(4 * FREE_BYTES);
        assert!(third.may_read(&bell));
    }
}
