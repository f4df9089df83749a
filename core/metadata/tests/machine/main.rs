//! The metadata state machine, driven through its public interface.

mod assignment;
mod formats;
mod handoffs;
mod membership;
mod nodes;
mod placement;
mod random;
mod retries;
mod topics;
mod world;
