//! Data directories and binaries of earlier releases.

mod fixtures;
mod nodes;
mod rolling;
