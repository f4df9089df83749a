//! Clusters on this machine, whose nodes are child processes: `corelog dev` and `corelog demo`.

mod audit;
mod cluster;
mod demo;
mod dev;

pub use demo::Demo;
pub use dev::Dev;
