//! The rate limit: each place in the code may write a few lines a window, and the rest become one count.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// The lines that one place may write in a window.
pub const BURST: u64 = 10;
pub const WINDOW: Duration = Duration::from_secs(10);

/// `K` names a place, and `T` is a line.
pub struct Limit<K, T> {
    places: HashMap<K, Window<T>>,
}

struct Window<T> {
    ends: Instant,
    written: u64,
    held: u64,
    /// The first that was held back.
    sample: Option<T>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Write,
    /// The line is held back, and should be given to [`Limit::keep`] to stand for the others.
    Sample,
    Hold,
}

impl<K, T> Default for Limit<K, T> {
    fn default() -> Self {
        Self { places: HashMap::new() }
    }
}

impl<K: Eq + Hash, T> Limit<K, T> {
    pub fn admit(&mut self, place: K, now: Instant) -> Verdict {
        let fresh = || Window { ends: now + WINDOW, written: 0, held: 0, sample: None };
        let window = self.places.entry(place).or_insert_with(fresh);
        // A window that has held lines back stays until its count is taken.
        if now >= window.ends && window.held == 0 {
            *window = fresh();
        }
        if window.written < BURST {
            window.written += 1;
            return Verdict::Write;
        }
        window.held += 1;
        if window.held == 1 { Verdict::Sample } else { Verdict::Hold }
    }

    pub fn keep(&mut self, place: &K, sample: T) {
        if let Some(window) = self.places.get_mut(place) {
            window.sample = Some(sample);
        }
    }

    /// When the next count is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.places.values().filter(|window| window.sample.is_some()).map(|window| window.ends).min()
    }

    /// A sample and a count for each window that has ended by `due` and has held lines back. Such a place goes on with
    /// counts alone, until it has been silent for a window.
    pub fn take_counts(&mut self, due: Instant, now: Instant) -> Vec<(T, u64)> {
        let take = |window: &mut Window<T>| {
            let sample = window.sample.take()?;
            window.ends = now + WINDOW;
            Some((sample, std::mem::take(&mut window.held)))
        };
        self.places.values_mut().filter(|window| window.ends <= due).filter_map(take).collect()
    }
}
