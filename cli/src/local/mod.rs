//! Clusters on this machine, whose nodes are child processes: `corelog dev` and `corelog demo`.

mod cluster;
mod demo;
mod dev;
mod verifier;

pub use demo::Demo;
pub use dev::Dev;
