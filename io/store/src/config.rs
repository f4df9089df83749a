//! The store's sizes and times.

use std::time::Duration;

/// How a store uses disk and memory. Any of it may change between two openings.
#[derive(Clone, Debug)]
pub struct Config {
    /// The size at which a log file is full. A file is larger only if a single block is.
    pub file_size: u64,
    /// The size at which a log file is left if it is mostly padding, so that it is soon reclaimed.
    pub padded_file_size: u64,
    /// The memory for recent entries. Entries that are not yet durable stay even beyond it.
    pub cache_bytes: usize,
    /// The memory for the index: half for its pages, and half for the index entries of extents that are not yet sealed.
    pub index_cache_bytes: usize,
    /// The bytes written after which a checkpoint is due. A store with large checkpoints waits longer.
    pub checkpoint_bytes: u64,
    /// How long after its last write an idle store records that the write was durable.
    pub idle_mark_after: Duration,
    /// A block is written without waiting for those in flight once its size reaches `clamp(bytes in flight,
    /// large_block_bytes, 4 * large_block_bytes)`. A smaller one is if the disk has shown that this pays.
    pub large_block_bytes: usize,
    /// The most blocks in flight together. Small ones get half as many.
    pub writes_in_flight: usize,
    /// How many zeros are written at once ahead of a run of small blocks, which then take half as long. 0 for none.
    pub prime_bytes: u64,
    /// The most reads that use the disk together. The rest queue.
    pub reads_in_flight: usize,
    /// The memory for the buffers of those reads, and for what is read ahead. One read may always run.
    pub read_bytes: usize,
    /// The disk space that is held back in a file, for the writes that must go on when the disk is full. A store with
    /// large checkpoints holds more.
    pub reserve_bytes: u64,
    /// The most bytes that the host may still stage after [`has_room`](crate::Store::has_room) turns false. It does so
    /// while less than this is free or allocated ahead, so that such a backlog leaves the reserve alone. With 0, only a
    /// refused allocation counts as a full disk.
    pub backlog_bytes: u64,
    /// How many stores share the disk, each with such a backlog.
    pub stores_on_disk: u16,
    /// How fast the scrub reads. 0 turns it off.
    pub scrub_bytes_per_second: u64,
    /// The time between two passes of the scrub. The first starts after this time or a minute, whichever is less.
    pub scrub_pause: Duration,
    /// The time within which the payload of a deleted entry leaves every file, if the store runs and its disk keeps up.
    pub erase_within: Duration,
    /// How long deletions are gathered before their space is reclaimed, unless they are large or the disk is full. A
    /// store with large checkpoints waits longer.
    pub reclaim_after: Duration,
    /// How many log files without live entries are kept to be written over.
    pub spare_files: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            file_size: 256 << 20,
            padded_file_size: 32 << 20,
            cache_bytes: 64 << 20,
            index_cache_bytes: 16 << 20,
            checkpoint_bytes: 256 << 20,
            idle_mark_after: Duration::from_millis(100),
            large_block_bytes: 256 << 10,
            writes_in_flight: 8,
            prime_bytes: 2 << 20,
            reads_in_flight: 32,
            read_bytes: 32 << 20,
            reserve_bytes: 32 << 20,
            backlog_bytes: 0,
            stores_on_disk: 1,
            scrub_bytes_per_second: 8 << 20,
            scrub_pause: Duration::from_secs(6 * 3600),
            erase_within: Duration::from_secs(3600),
            reclaim_after: Duration::from_secs(10),
            spare_files: 2,
        }
    }
}
