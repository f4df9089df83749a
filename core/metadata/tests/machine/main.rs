//! The metadata state machine, driven through its public interface.

mod access;
mod assignment;
mod balance;
mod classic;
mod classic_fixture;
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
mod pins;
mod placement;
mod placement_fixture;
mod random;
mod retries;
mod settings;
mod stalls;
mod subscriptions;
mod topics;
mod unread;
mod world;
