//! The median of a delay over the recent past.

use std::collections::VecDeque;
use std::time::Duration;

/// Samples that each stand for a stretch of time. A stopped process takes few, which must not count for less.
pub(super) struct MedianWindow {
    span: Duration,
    /// Each delay in milliseconds with its weight, the oldest first.
    samples: VecDeque<(u32, Duration)>,
    weight: Duration,
}

impl MedianWindow {
    pub fn new(span: Duration) -> Self {
        Self { span, samples: VecDeque::new(), weight: Duration::ZERO }
    }

    /// No sample weighs half of the span, so one stop, however long, does not make a median.
    pub fn record(&mut self, delay: Duration, weight: Duration) {
        let weight = weight.min(self.span * 9 / 20);
        self.samples.push_back((u32::try_from(delay.as_millis()).unwrap_or(u32::MAX), weight));
        self.weight += weight;
        while let Some((_, oldest)) = self.samples.pop_front_if(|(_, oldest)| self.weight - *oldest >= self.span) {
            self.weight -= oldest;
        }
    }

    pub fn clear(&mut self) {
        self.samples.clear();
        self.weight = Duration::ZERO;
    }

    /// The highest delay that was reached for more than half of the time. `None` until the span is covered.
    pub fn median_ms(&self) -> Option<u32> {
        let reached = |delay: u32| self.samples.iter().filter(|it| it.0 >= delay).map(|it| it.1).sum::<Duration>();
        let higher =
            |best: u32, delay: u32| if delay > best && 2 * reached(delay) > self.weight { delay } else { best };
        (self.weight >= self.span).then(|| self.samples.iter().map(|it| it.0).fold(0, higher))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn median_of(samples: &[(u64, u64)]) -> Option<u32> {
        let mut window = MedianWindow::new(Duration::from_secs(2));
        samples
            .iter()
            .for_each(|&(ms, weight)| window.record(Duration::from_millis(ms), Duration::from_millis(weight)));
        window.median_ms()
    }

    #[test]
    fn there_is_no_median_until_the_span_is_covered() {
        assert_eq!((median_of(&[(7, 100); 19]), median_of(&[(7, 100); 20])), (None, Some(7)));
    }

    #[test]
    fn one_long_stop_is_no_median_but_two_are() {
        let after = |stops: &[(u64, u64)]| median_of(&[&[(1, 100); 20], stops].concat());
        assert_eq!((after(&[(60_000, 60_100)]), after(&[(750, 850), (760, 860)])), (Some(1), Some(750)));
    }

    #[test]
    fn old_samples_leave() {
        assert_eq!(median_of(&[[(90, 100); 40].as_slice(), &[(2, 100); 10]].concat()), Some(2));
    }
}
