//! A map for the tables that a shard looks into many times for each batch.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::RangeBounds;

use rustc_hash::FxHashMap;

/// Finds a key by its hash, and iterates in the order of the keys, so that a walk can resume and the simulator repeats.
/// Its hash is weak, so its keys must not be of a client's choosing.
pub struct OrderedMap<K, V> {
    values: FxHashMap<K, V>,
    keys: BTreeSet<K>,
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self { values: FxHashMap::default(), keys: BTreeSet::new() }
    }
}

impl<K: Copy + Ord + Hash, V> OrderedMap<K, V> {
    /// How many keys it has.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The value of a key.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    /// The same, for changing.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(key)
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.keys.insert(key);
        self.values.insert(key, value)
    }

    /// Returns the key's value.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.keys.remove(key);
        if self.values.len() < self.values.capacity() / 4 {
            self.values.shrink_to(2 * self.values.len());
        }
        self.values.remove(key)
    }

    /// The keys in a range with their values, in order.
    pub fn range(&self, range: impl RangeBounds<K>) -> impl Iterator<Item = (&K, &V)> {
        self.keys.range(range).map(|key| (key, &self.values[key]))
    }
}
