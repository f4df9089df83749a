//! A queue of deadlines, for the state machines and the loop alike.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// At most one deadline for each key. Equal deadlines come out in the order of their keys.
#[derive(Clone, Debug)]
pub struct DeadlineQueue<K> {
    by_key: BTreeMap<K, Duration>,
    by_time: BTreeSet<(Duration, K)>,
}

impl<K> Default for DeadlineQueue<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> DeadlineQueue<K> {
    /// The key's deadline.
    pub fn get(&self, key: &K) -> Option<Duration> {
        self.by_key.get(key).copied()
    }

    /// Sets or moves the key's deadline.
    pub fn set(&mut self, key: K, at: Duration) {
        match self.by_key.insert(key.clone(), at) {
            Some(former) if former == at => return,
            Some(former) => _ = self.by_time.remove(&(former, key.clone())),
            None => {}
        }
        self.by_time.insert((at, key));
    }

    /// Sets the key's deadline, unless it has an earlier one.
    pub fn set_earlier(&mut self, key: K, at: Duration) {
        if self.get(&key).is_none_or(|former| at < former) {
            self.set(key, at);
        }
    }

    /// Cancels the key's deadline, if it has one.
    pub fn remove(&mut self, key: &K) {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
    }

    /// Cancels the deadlines of the keys that `keep` rejects.
    pub fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.by_key.retain(|key, _| keep(key));
        self.by_time.retain(|(_, key)| keep(key));
    }

    /// The earliest deadline.
    pub fn next(&self) -> Option<Duration> {
        self.by_time.first().map(|(at, _)| *at)
    }

    /// Takes out the key with the earliest deadline, if that is not after `now`.
    pub fn pop_due(&mut self, now: Duration) -> Option<K> {
        self.next().filter(|at| *at <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }

    /// How many keys have a deadline.
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    /// Whether no key has a deadline.
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_comes_out_once_at_its_last_deadline() {
        let (mut queue, at) = (DeadlineQueue::default(), Duration::from_secs);
        [('a', 1), ('b', 2), ('c', 3), ('d', 4), ('a', 5)].into_iter().for_each(|(key, due)| queue.set(key, at(due)));
        queue.set_earlier('b', at(9));
        queue.set_earlier('d', at(1));
        queue.remove(&'c');
        assert_eq!(String::from_iter(std::iter::from_fn(|| queue.pop_due(at(4)))), "db");
        assert_eq!((queue.next(), queue.len()), (Some(at(5)), 1));
    }
}
