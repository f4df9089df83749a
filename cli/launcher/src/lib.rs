//! Runs `corelog serve` as child processes, for `corelog dev`, `corelog demo`, the benchmark suite and the tests.

mod addresses;
mod certificates;
mod cluster;
mod http;

pub use addresses::{Addresses, free_ports};
pub use certificates::Certificates;
pub use cluster::{Cluster, Process, command};
pub use http::get;
