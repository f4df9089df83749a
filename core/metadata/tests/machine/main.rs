//! The metadata state machine, driven through its public interface.

mod access;
mod assignment;
mod balance;
mod classic;
mod classroom;
mod cost;
mod departures;
mod eviction;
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
mod subscriptions;
mod topics;
mod world;
