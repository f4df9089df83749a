//! Compaction passes and the index of keys, against the plain list of all that was written.

mod cleaner;
mod keys;
mod log;
