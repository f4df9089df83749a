//! Scripted and seeded runs of whole clusters.

mod world;
