//! How often a source may guess a password.
//!
//! Failures count against where they come from, never against a user alone, so nobody can lock a user out from
//! elsewhere. Names count the same whether or not they have a user.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::time::Duration;

use corelog_net::source_network;
use corelog_protocol::DeadlineQueue;

/// The entries of each table.
const ENTRIES: usize = 4_096;
/// For one name from one source.
const GUESSING: Rate = Rate { burst: 10, interval: Duration::from_secs(1) };
/// For all names from one source, except those that have logged in from there.
const SPRAYING: Rate = Rate { burst: 100, interval: Duration::from_millis(100) };

/// An IPv4 address or an IPv6 network, since one machine may have a whole network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source(Option<IpAddr>);

/// A source, and the name that it tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Guesser(Source, u64);

/// `burst` failures at once, and then one for each `interval`.
#[derive(Clone, Copy)]
struct Rate {
    burst: u32,
    interval: Duration,
}

#[derive(Default)]
pub(super) struct Throttle {
    /// When the failures of each guesser, and of each source, will have been forgiven.
    guessers: Times<Guesser>,
    sources: Times<Source>,
    /// When each guesser last logged in.
    familiar: Times<Guesser>,
}

/// A time for each key. When it is full, the earliest is forgotten.
struct Times<K>(DeadlineQueue<K>);

impl Source {
    pub fn of(address: Option<IpAddr>) -> Self {
        Self(address.map(source_network))
    }

    pub fn trying(self, name: &str) -> Guesser {
        Guesser(self, BuildHasherDefault::<DefaultHasher>::new().hash_one(name))
    }
}

impl Throttle {
    /// Lets one password be checked, or says when to ask again. It counts as wrong until [`Throttle::forgive`], so
    /// guesses that are sent together gain nothing.
    pub fn admit(&mut self, guesser: Guesser, now: Duration) -> Result<(), Duration> {
        let unfamiliar_source = self.unfamiliar_source(guesser);
        let source_turn = unfamiliar_source.map(|source| self.sources.turn(source, SPRAYING)).unwrap_or_default();
        let turn = self.guessers.turn(guesser, GUESSING).max(source_turn);
        if turn > now {
            return Err(turn);
        }
        self.guessers.charge(guesser, GUESSING, now);
        unfamiliar_source.into_iter().for_each(|source| self.sources.charge(source, SPRAYING, now));
        Ok(())
    }

    /// Takes back one admission, whose password was right.
    pub fn forgive(&mut self, guesser: Guesser, now: Duration) {
        self.guessers.refund(guesser, GUESSING);
        self.unfamiliar_source(guesser).into_iter().for_each(|source| self.sources.refund(source, SPRAYING));
        self.familiar.set(guesser, now);
    }

    /// Counts a failure that guessed no password. False if the source has had many.
    pub fn tolerate(&mut self, source: Source, now: Duration) -> bool {
        let nameless = source.trying("");
        let is_early = self.guessers.turn(nameless, GUESSING) <= now;
        if is_early {
            self.guessers.charge(nameless, GUESSING, now);
        }
        is_early
    }

    fn unfamiliar_source(&self, guesser: Guesser) -> Option<Source> {
        self.familiar.0.get(&guesser).is_none().then_some(guesser.0)
    }
}

impl<K> Default for Times<K> {
    fn default() -> Self {
        Self(DeadlineQueue::default())
    }
}

impl<K: Copy + Ord> Times<K> {
    fn get(&self, key: K) -> Duration {
        self.0.get(&key).unwrap_or_default()
    }

    fn set(&mut self, key: K, time: Duration) {
        if self.0.len() >= ENTRIES && self.0.get(&key).is_none() {
            self.0.pop_due(Duration::MAX);
        }
        self.0.set(key, time);
    }

    fn turn(&self, key: K, rate: Rate) -> Duration {
        self.get(key).saturating_sub(rate.interval * (rate.burst - 1))
    }

    fn charge(&mut self, key: K, rate: Rate, now: Duration) {
        self.set(key, self.get(key).max(now) + rate.interval);
    }

    fn refund(&mut self, key: K, rate: Rate) {
        self.set(key, self.get(key).saturating_sub(rate.interval));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::from_secs(100);

    fn from(address: &str) -> Source {
        Source::of(address.parse().ok())
    }

    fn admitted(throttle: &mut Throttle, guessers: impl Iterator<Item = Guesser>, now: Duration) -> usize {
        guessers.filter(|guesser| throttle.admit(*guesser, now).is_ok()).count()
    }

    #[test]
    fn a_guesser_is_slowed_and_its_victim_is_not() {
        let mut throttle = Throttle::default();
        let network = |host| from(&format!("2001:db8::{host}")).trying("ada");
        assert_eq!(admitted(&mut throttle, (0..50).map(network), NOW), 10);
        assert_eq!(throttle.admit(network(0), NOW), Err(NOW + GUESSING.interval));
        assert_eq!(admitted(&mut throttle, (0..50).map(network), NOW + GUESSING.interval * 3), 3);

        assert_eq!(throttle.admit(from("10.0.0.1").trying("ada"), NOW), Ok(()));
        assert_eq!(throttle.admit(from("2001:db8::1").trying("bob"), NOW), Ok(()));
    }

    #[test]
    fn right_passwords_cost_nothing_and_buy_no_guesses() {
        let (mut throttle, source) = (Throttle::default(), from("10.0.0.1"));
        let log_in = |throttle: &mut Throttle| {
            assert_eq!(throttle.admit(source.trying("ada"), NOW), Ok(()));
            throttle.forgive(source.trying("ada"), NOW);
        };
        (0..1_000).for_each(|_| log_in(&mut throttle));

        let names = |range: std::ops::Range<u32>| range.map(|number| source.trying(&number.to_string()));
        assert_eq!(admitted(&mut throttle, names(0..500), NOW), 100);
        (0..1_000).for_each(|_| log_in(&mut throttle));
        assert_eq!(admitted(&mut throttle, names(500..1_000), NOW), 0);
    }

    #[test]
    fn many_sources_neither_grow_the_tables_nor_clear_a_guesser() {
        let (mut throttle, guesser) = (Throttle::default(), from("10.0.0.1").trying("ada"));
        admitted(&mut throttle, [guesser; 10].into_iter(), NOW);
        let crowd = (0..3 * ENTRIES as u32).map(|number| Source::of(Some(number.to_be_bytes().into())).trying("ada"));
        assert_eq!(admitted(&mut throttle, crowd, NOW), 3 * ENTRIES);

        assert_eq!([throttle.guessers.0.len(), throttle.sources.0.len()], [ENTRIES; 2]);
        assert!(throttle.admit(guesser, NOW).is_err());
    }
}
