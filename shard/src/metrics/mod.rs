//! What a node counts, and the page that Prometheus reads.
//!
//! A shard counts in plain fields of its own. When a scrape asks through the [`Board`], each shard takes a census of
//! its replicas, a slice a round, and hands over a [`Reading`]. A task on shard 0 joins the readings into the page.

mod board;
mod catalogue;
mod histogram;
mod meters;
mod page;
mod ranking;
mod reading;
mod usage;

pub(crate) use board::{Board, PACE, scrape};
pub(crate) use meters::{Guard, Meters, Requests};
pub(crate) use ranking::Largest;
pub(crate) use reading::{Census, Lag, Queue, Reading, TopicCount};
pub use usage::Usage;
