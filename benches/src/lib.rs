//! Corelog's load generator, which `corelog bench` runs.
//!
//! The workloads drive a cluster through the public client, and need a Tokio runtime. Each takes a future that
//! interrupts it, so that it can remove its temporary topic first. [`disk`] needs no cluster and no Tokio.

mod consume;
mod disk;
mod end_to_end;
mod error;
mod load;
mod pace;
mod produce;
mod rebalance;
mod tally;
mod target;

pub use consume::consume;
pub use disk::{DiskCase, DiskOptions, DiskReport, disk};
pub use end_to_end::end_to_end;
pub use error::Error;
pub use load::LoadOptions;
pub use produce::produce;
pub use rebalance::{Handoff, RebalanceOptions, RebalanceReport, rebalance};
pub use tally::{Latency, Report};
pub use target::Target;
