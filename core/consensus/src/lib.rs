//! Raft without I/O, for many mostly idle groups.
