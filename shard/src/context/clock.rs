//! The time that a shard goes by. One wall clock can be wrong, so it is compared with those of the peers and with the
//! steady clock.
//!
//! Every clock is kept as its offset from our steady clock, in milliseconds. That stays the same until the clock is set.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use corelog_protocol::{NodeId, Timestamp};

/// Our clock is taken as it is while it is this close to the median.
const TOLERANCE_MS: i64 = 1000;
/// A smaller change of an offset is jitter or drift.
const JITTER_MS: i64 = 100;
/// A larger change or disagreement is logged.
const NOTABLE_MS: i64 = 10_000;
/// A heartbeat that was held up makes its clock look set back. That is believed once it has lasted this long.
const SETBACK_DELAY: Duration = Duration::from_secs(5);
/// How long the clock of a peer that is out of reach still counts.
const PEER_MEMORY: Duration = Duration::from_secs(3600);
/// The links are up by this long after the start.
const STARTING: Duration = Duration::from_secs(10);
/// A node that no peer confirms cannot tell a wrong clock from a long stop. It gives time synchronisation or an operator
/// this long to set the clock.
const PROBATION: Duration = Duration::from_secs(3600);
const OBSERVATION_INTERVAL: Duration = Duration::from_millis(5);
const MOST_SPANS: usize = 32;

pub(crate) struct TrustedClock {
    started: Duration,
    now: Duration,
    own: i64,
    /// What [`TrustedClock::time`] goes by.
    trusted: i64,
    peers: BTreeMap<NodeId, Span>,
    confirmed: bool,
    /// Whether a replica on this shard has led, and so may have stamped entries.
    pub has_stamped: bool,
    /// The lowest offset that may have stamped anything after any given moment. Offsets and ends both rise.
    history: VecDeque<Span>,
}

/// An offset, and when it was last seen.
#[derive(Clone, Copy)]
struct Span {
    offset: i64,
    until: Duration,
}

impl TrustedClock {
    pub fn new(now: Duration) -> Self {
        let (peers, history) = Default::default();
        Self { started: now, now, own: 0, trusted: 0, peers, confirmed: false, has_stamped: false, history }
    }

    /// Moves on to `now` by the steady clock. True if it is time for [`TrustedClock::observe`].
    pub fn advance(&mut self, now: Duration) -> bool {
        self.now = now;
        self.history.back().is_none_or(|last| now >= last.until + OBSERVATION_INTERVAL)
    }

    /// Takes what our wall clock and those of the linked peers show at `now`.
    pub fn observe(&mut self, now: Duration, own: Timestamp, peers: impl Iterator<Item = (NodeId, Timestamp)>) {
        let was_overruled = self.correction_ms().abs() > NOTABLE_MS;
        (self.now, self.own) = (now, own.0 - millis(now));
        peers.for_each(|(node, time)| self.hear(node, time.0.clamp(0, i64::MAX / 2) - millis(now)));
        self.peers.retain(|_, peer| now < peer.until + PEER_MEMORY);

        let (low, high) = self.medians();
        let agrees = self.own - low <= TOLERANCE_MS && high - self.own <= TOLERANCE_MS;
        let (low, high) = if agrees { (self.own, self.own) } else { (low, high) };
        self.trusted = self.own.clamp(low, high);
        self.remember(low);
        if !was_overruled && self.correction_ms().abs() > NOTABLE_MS {
            let seconds = self.correction_ms().abs() / 1000;
            tracing::warn!(
                "this node's clock is {seconds} s off those of its peers, so it goes by theirs; set it right"
            );
        }
    }

    /// The cluster's time: that of our clock, unless most clocks say otherwise.
    pub fn time(&self) -> Timestamp {
        Timestamp(millis(self.now) + self.trusted)
    }

    /// What makes our wall clock show [`TrustedClock::time`].
    pub fn correction_ms(&self) -> i64 {
        self.trusted - self.own
    }

    /// Whatever [`TrustedClock::time`] has stamped with this time or an earlier one is at least `age` old. So a leap
    /// ahead counts only once it lies that far back. `None` while nothing can be said to be that old.
    pub fn cutoff(&self, age: Duration) -> Option<Timestamp> {
        let span = self.spans_within(age).next().filter(|_| self.probation_end(age).is_none())?;
        Some(Timestamp((millis(self.now) + span.offset).saturating_sub(millis(age))))
    }

    /// When [`TrustedClock::cutoff`] will next move faster than the steady clock, as far as is known.
    pub fn next_leap(&self, age: Duration) -> Option<Duration> {
        let mut spans = self.spans_within(age);
        let passing = spans.next().filter(|_| spans.next().is_some());
        self.probation_end(age).or(passing.map(|span| span.until.saturating_add(age)))
    }

    fn spans_within(&self, age: Duration) -> impl Iterator<Item = &Span> {
        self.history.iter().skip_while(move |span| span.until.saturating_add(age) < self.now)
    }

    fn probation_end(&self, age: Duration) -> Option<Duration> {
        Some(self.started + age.min(PROBATION)).filter(|end| !self.confirmed && self.now < *end)
    }

    fn hear(&mut self, node: NodeId, offset: i64) {
        let (now, known) = (self.now, self.peers.get(&node));
        if known.is_none() && now < self.started + STARTING && !self.has_stamped {
            // Otherwise a clock that is behind at the start would delay expiry by a whole retention age.
            self.history.clear();
        }
        if known.is_none_or(|known| offset >= known.offset || now >= known.until + SETBACK_DELAY) {
            self.peers.insert(node, Span { offset, until: now });
        }
        self.confirmed = true;
    }

    /// The two middle offsets, which are the same for an odd number of clocks.
    fn medians(&self) -> (i64, i64) {
        let offsets = || self.peers.values().map(|peer| peer.offset).chain([self.own]);
        // There are few nodes, so counting is cheaper than sorting.
        let at_rank = |rank| offsets().filter(|it| offsets().filter(|other| other < it).count() <= rank).max();
        let middle = |rank| at_rank(rank).expect("no offset is below the lowest");
        (middle(self.peers.len() / 2), middle(self.peers.len().div_ceil(2)))
    }

    fn remember(&mut self, offset: i64) {
        let leap = self.history.back().map_or(0, |last| offset - last.offset);
        if leap > NOTABLE_MS {
            tracing::warn!("the time has leapt {} s ahead; that makes nothing expire sooner", leap / 1000);
        }
        while self.history.pop_back_if(|span| span.offset > offset).is_some() {}
        match self.history.back_mut() {
            Some(last) if offset - last.offset <= JITTER_MS => last.until = self.now,
            _ => self.history.push_back(Span { offset, until: self.now }),
        }
        if self.history.len() > MOST_SPANS {
            let step = |later: &usize| self.history[*later].offset - self.history[later - 1].offset;
            let later = (1..self.history.len()).min_by_key(step).expect("there are many spans");
            self.history[later - 1].until = self.history[later].until;
            self.history.remove(later);
        }
    }
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    /// Shows it clocks with these offsets, in seconds. The first is its own.
    fn show(clock: &mut TrustedClock, seconds: u64, offsets: &[i64]) {
        let mut times = offsets.iter().map(|offset| Timestamp((seconds as i64 + offset) * 1000));
        clock.observe(Duration::from_secs(seconds), times.next().unwrap(), (2..).map(NodeId).zip(times));
    }

    /// The offsets that the time and the cutoff of a day go by.
    fn offsets(clock: &TrustedClock) -> (i64, Option<i64>) {
        let offset = |time: i64| (time - millis(clock.now)) / 1000;
        (offset(clock.time().0), clock.cutoff(DAY).map(|cutoff| offset(cutoff.0 + millis(DAY))))
    }

    #[test]
    fn most_clocks_overrule_ours_and_of_two_the_slower_decides_what_is_old() {
        for (clocks, expected) in
            [(&[900, 500, 500][..], (500, 500)), (&[100, 500, 500], (500, 500)), (&[900, 500], (900, 500))]
        {
            let mut clock = TrustedClock::new(Duration::ZERO);
            show(&mut clock, 0, &clocks[..1]);
            show(&mut clock, 1, clocks);
            assert_eq!(offsets(&clock), (expected.0, Some(expected.1)));
        }
    }

    #[test]
    fn a_sole_clock_is_on_probation_and_its_leap_counts_after_a_whole_age() {
        let mut clock = TrustedClock::new(Duration::ZERO);
        show(&mut clock, 3599, &[500]);
        assert_eq!((offsets(&clock), clock.next_leap(DAY)), ((500, None), Some(PROBATION)));
        show(&mut clock, 4000, &[500]);
        show(&mut clock, 4001, &[9000]);
        assert_eq!((offsets(&clock), clock.next_leap(DAY)), ((9000, Some(500)), Some(DAY + Duration::from_secs(4000))));
        show(&mut clock, 4001 + 86_400, &[9000]);
        assert_eq!((offsets(&clock), clock.next_leap(DAY)), ((9000, Some(9000)), None));
    }

    #[test]
    fn heartbeats_that_were_held_up_set_nothing_back_and_many_leaps_take_bounded_memory() {
        let mut clock = TrustedClock::new(Duration::ZERO);
        show(&mut clock, 20, &[500, 500, 500]);
        show(&mut clock, 21, &[500, 400, 400]);
        assert_eq!(offsets(&clock), (500, Some(500)));
        (22..200).for_each(|second| show(&mut clock, second, &[500 + second as i64; 3]));
        assert_eq!((offsets(&clock), clock.history.len()), ((699, Some(500)), MOST_SPANS));
    }

    #[test]
    fn what_a_slow_clock_has_stamped_before_a_third_overruled_it_stays_for_its_age() {
        let mut clock = TrustedClock::new(Duration::ZERO);
        show(&mut clock, 1, &[100, 500]);
        clock.has_stamped = true;
        show(&mut clock, 2, &[100, 500, 500]);
        assert_eq!(offsets(&clock), (500, Some(100)));
    }
}
