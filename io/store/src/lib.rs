//! One shard's shared log files.
