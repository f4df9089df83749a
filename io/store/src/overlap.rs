//! Whether a small block should be written beside those in flight, or wait for them and grow.
//!
//! A disk that flushes writes side by side answers sooner if nothing waits. One that flushes them in turn only gets a
//! longer queue. The two are told apart by the time that overlapping writes take.

use std::time::Duration;

/// Overlapping pays while such a write takes less than this many times as long as a lone one. Waiting takes twice.
const BREAK_EVEN: f32 = 1.75;
/// The most that one write counts for, so that a stall of the disk does not decide.
const WORST: f32 = 3.0;
/// The weight of one write in the moving averages.
const WEIGHT: f32 = 1.0 / 16.0;
/// The share of the slowdown that each lone write forgets, so that overlapping is tried again now and then.
const FORGOTTEN: f32 = 1.0 / 256.0;

pub(crate) struct Overlap {
    /// The seconds that a small write takes alone.
    lone: f32,
    /// How many times as long it takes beside others.
    slowdown: f32,
}

impl Default for Overlap {
    fn default() -> Self {
        Self { lone: 0.0, slowdown: WORST }
    }
}

impl Overlap {
    pub fn pays(&self) -> bool {
        self.slowdown < BREAK_EVEN
    }

    /// Counts the write of a small block, which was `alone` when it began.
    pub fn count(&mut self, time: Duration, alone: bool) {
        let time = time.as_secs_f32();
        if alone {
            self.lone += (time - self.lone) * WEIGHT;
            self.slowdown -= (self.slowdown - 1.0) * FORGOTTEN;
        } else {
            self.slowdown += ((time / self.lone).min(WORST) - self.slowdown) * WEIGHT;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 writes overlap, on a disk where that takes `slowdown` times as long.
    fn overlapping(slowdown: u32) -> usize {
        let (mut overlap, lone) = (Overlap::default(), Duration::from_micros(200));
        let write = |_: &u32| {
            let pays = overlap.pays();
            overlap.count(if pays { lone * slowdown } else { lone }, !pays);
            pays
        };
        (0..10_000).filter(write).count()
    }

    #[test]
    fn writes_overlap_on_a_disk_that_flushes_side_by_side() {
        assert!(overlapping(1) > 9_500);
    }

    #[test]
    fn a_disk_that_flushes_in_turn_is_only_tried_now_and_then() {
        assert!((1..500).contains(&overlapping(3)));
    }
}
