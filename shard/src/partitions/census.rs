//! Counting the partitions of a shard, a slice at a time.
