//! Sharing the node's memory out over shards and purposes.

use super::Config;
use super::descriptors::DescriptorBudget;

/// What one connection holds beside its share of the frames and replies: its tasks, its queues and its least buffers.
const CONNECTION_BYTES: usize = 12 << 10;
/// What TLS adds at most: its keys, and one record each as it arrives, as it is put together, and decrypted.
const TLS_BYTES: usize = 64 << 10;
/// However little memory there is, a node takes this many connections.
const FEWEST_CONNECTIONS: usize = 256;
const MOST_HOT_BYTES: usize = 512 << 20;

/// One shard's memory, by purpose. Each has its own bound, so that no kind of work can crowd out another.
/// One item is always let through, however large.
#[derive(Clone, Debug)]
pub struct Budgets {
    /// The store's settings, with its caches sized to fit.
    pub store: corelog_store::Config,
    /// Batches taken from clients and not yet answered. As much again holds their copies on the way to the disk.
    pub produce: usize,
    /// All other requests that are not yet answered. Commits may take as much again.
    pub requests: usize,
    /// Frames that have arrived from clients, in whole or in part, and are not yet taken.
    pub frames: usize,
    /// Replies that clients have not yet read.
    pub replies: usize,
    /// Records being read from disk for fetches.
    pub(crate) cold_fetches: usize,
    /// What Kafka's connections remember from one fetch to the next.
    pub(crate) fetch_sessions: usize,
    /// The keys and the marks of a compaction pass.
    pub(crate) compaction: usize,
    /// The indexes for lookups by key.
    pub(crate) key_indexes: usize,
    /// Entries sent over one link that the other side has not yet made durable.
    pub link: usize,
    /// How many clients may be connected, if there are descriptors for them.
    pub connections: usize,
    /// How many connections may be in their handshake at one port.
    pub handshakes: usize,
    /// The node's file descriptors.
    pub descriptors: DescriptorBudget,
}

impl Budgets {
    /// What a steady load keeps in use: the cache of recent entries, and batches on their way to the disk. Touching
    /// more than the cap would hold up a start for seconds.
    pub fn hot_bytes(&self) -> usize {
        (self.store.cache_bytes + self.produce / 4 * 3).min(MOST_HOT_BYTES)
    }
}

impl Config {
    /// A shard's share has 32 parts. What is not given out here is for catching up, the replicas and the allocator.
    pub fn budgets(&self, shards: u16) -> Budgets {
        let tuning = &self.tuning;
        let connection = CONNECTION_BYTES + self.security.tls.as_ref().map_or(0, |_| TLS_BYTES);
        let share = usize::try_from(tuning.memory / u64::from(shards)).unwrap_or(usize::MAX);
        let parts = |count: usize, most: usize| (share / 32 * count).min(most);
        let (produce, link) = (parts(2, 64 << 20), parts(1, 32 << 20));
        let store = corelog_store::Config {
            // A small reserve is the sign of a small disk, which must still take records.
            backlog_bytes: ((produce + 2 * link) as u64).min(tuning.store.reserve_bytes.saturating_mul(4)),
            stores_on_disk: shards,
            cache_bytes: parts(8, tuning.store.cache_bytes),
            index_cache_bytes: parts(1, tuning.store.index_cache_bytes),
            read_bytes: parts(1, tuning.store.read_bytes),
            ..tuning.store.clone()
        };
        Budgets {
            store,
            produce,
            requests: parts(1, 128 << 20),
            frames: parts(1, 256 << 20),
            replies: parts(2, 256 << 20),
            cold_fetches: parts(2, 128 << 20),
            fetch_sessions: parts(1, 256 << 20),
            compaction: parts(4, 1 << 30),
            key_indexes: parts(2, 4 << 30),
            link,
            connections: (parts(4, usize::MAX) / connection).max(FEWEST_CONNECTIONS).min(tuning.connections),
            handshakes: (parts(1, usize::MAX) / connection).max(FEWEST_CONNECTIONS).min(tuning.connections),
            descriptors: DescriptorBudget::new(self, shards),
        }
    }
}
