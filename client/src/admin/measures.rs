//! How busy the shards are.
