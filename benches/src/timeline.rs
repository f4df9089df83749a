//! Throughput over time, in bounded memory however long a run is.

use std::time::Duration;

use crate::Sample;
use crate::report::MIB;

const MOST_SLICES: usize = 120;

#[derive(Clone, Copy, Default)]
pub(crate) struct Slice {
    pub records: u64,
    pub bytes: u64,
    pub slowest_us: u64,
}

impl Slice {
    fn join(self, other: &Self) -> Self {
        let slowest_us = self.slowest_us.max(other.slowest_us);
        Self { records: self.records + other.records, bytes: self.bytes + other.bytes, slowest_us }
    }
}

/// Equal slices of time, which become twice as wide whenever they are too many.
pub(crate) struct Timeline {
    width_ms: u64,
    slices: Vec<Slice>,
}

impl Timeline {
    pub fn new() -> Self {
        Self { width_ms: 25, slices: Vec::new() }
    }

    pub fn at(&mut self, time: Duration) -> &mut Slice {
        let millis = time.as_millis() as u64;
        while millis >= self.width_ms * MOST_SLICES as u64 {
            self.widen();
        }
        let index = (millis / self.width_ms) as usize;
        self.slices.resize(self.slices.len().max(index + 1), Slice::default());
        &mut self.slices[index]
    }

    fn widen(&mut self) {
        self.width_ms *= 2;
        self.slices = self.slices.chunks(2).map(|pair| pair.iter().fold(Slice::default(), Slice::join)).collect();
    }

    pub fn add(&mut self, other: Self) {
        while self.width_ms < other.width_ms {
            self.widen();
        }
        for (slice, index) in other.slices.iter().zip(0..) {
            let own = self.at(Duration::from_millis(index * other.width_ms));
            *own = own.join(slice);
        }
    }

    /// The whole slices within `length`. A stall at the end shows as empty ones.
    pub fn samples(mut self, length: Duration) -> Vec<Sample> {
        self.at(length);
        let (whole, width) = (length.as_millis() as u64 / self.width_ms, self.width_ms as f64 / 1000.0);
        let sample = |(slice, ordinal): (&Slice, u64)| Sample {
            seconds: (ordinal * self.width_ms) as f64 / 1000.0,
            records_per_s: slice.records as f64 / width,
            mib_per_s: slice.bytes as f64 / MIB / width,
            max_latency_us: slice.slowest_us,
        };
        self.slices.iter().zip(1..=whole).map(sample).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timelines_of_different_widths_add_up_and_stay_short() {
        let (mut early, mut late) = (Timeline::new(), Timeline::new());
        early.at(Duration::from_millis(30)).records = 64;
        late.at(Duration::from_secs(600)).records = 32;
        early.add(late);

        let samples = early.samples(Duration::from_secs(640));
        let busy: Vec<_> = samples.iter().filter(|it| it.records_per_s > 0.0).map(|it| it.records_per_s).collect();
        assert_eq!((samples.len(), busy), (100, vec![10.0, 5.0]));
    }
}
