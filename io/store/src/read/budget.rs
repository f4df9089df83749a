//! The bound on the buffers of reads in flight.

use std::collections::VecDeque;

use corelog_runtime::Doorbell;

/// Grants memory first come, first served. A read that is alone may exceed the limit, or it would never run.
#[derive(Default)]
pub(super) struct Budget {
    limit: usize,
    used: usize,
    waiting: VecDeque<(usize, Doorbell)>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, waiting: VecDeque::new() }
    }

    /// The bell rings when the bytes are granted.
    pub fn ask(&mut self, bytes: usize) -> Doorbell {
        let granted = Doorbell::new();
        self.waiting.push_back((bytes, granted.clone()));
        self.grant();
        granted
    }

    pub fn release(&mut self, bytes: usize) {
        self.used -= bytes;
        self.grant();
    }

    fn grant(&mut self) {
        while let Some((bytes, granted)) =
            self.waiting.pop_front_if(|(bytes, _)| self.used == 0 || self.used + *bytes <= self.limit)
        {
            self.used += bytes;
            granted.ring();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn is_granted(bell: &Doorbell) -> bool {
        bell.wait().now_or_never().is_some()
    }

    #[test]
    fn a_read_over_the_limit_runs_alone_and_is_not_overtaken() {
        let mut budget = Budget::new(100);
        let [first, huge, small] = [60, 500, 10].map(|bytes| budget.ask(bytes));
        assert_eq!([&first, &huge, &small].map(is_granted), [true, false, false]);
        budget.release(60);
        assert_eq!([&huge, &small].map(is_granted), [true, false]);
        budget.release(500);
        assert!(is_granted(&small));
    }
}
