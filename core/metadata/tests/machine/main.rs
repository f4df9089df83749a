//! The metadata state machine, driven through its public interface.

mod access;
mod assignment;
mod balance;
mod classic;
mod classroom;
mod departures;
mod formats;
mod handoffs;
mod heartbeats;
mod membership;
mod moves;
mod nodes;
mod offsets;
mod placement;
mod random;
mod retries;
mod stalls;
mod steward;
mod topics;
mod world;
