//! Scripted and seeded runs of whole clusters.

mod crashes;
mod scenarios;
mod world;
