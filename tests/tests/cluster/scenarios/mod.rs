//! Stories of whole clusters, told through the real client, or through the raw protocol where the moment matters.

mod assignment;
mod bad_input;
mod consuming;
mod cost;
mod fences;
pub mod fixture;
mod fresh_reads;
mod handoffs;
mod identities;
mod member;
mod offsets;
mod racks;
mod records;
mod routing;
mod sessions;
mod traffic;
mod unchanged_commits;
mod worker;
