//! Scripted and seeded runs of whole clusters.

mod crashes;
mod found;
mod scenarios;
mod seeds;
mod world;
