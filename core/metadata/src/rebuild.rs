//! Rebuilding a cluster from its survivors.
