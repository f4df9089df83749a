//! Scripted and seeded runs of whole clusters.

mod access;
mod compaction;
mod crashes;
mod found;
mod kafka;
mod lanes;
mod membership;
mod metadata;
mod monitoring;
mod offline;
mod retention;
mod scaling;
mod scenarios;
mod seeds;
mod slow;
mod tenants;
mod tls;
mod world;
