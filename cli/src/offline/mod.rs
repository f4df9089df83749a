//! The commands that change the directory of a stopped node.

mod rebuild;
mod reshard;

pub use rebuild::Rebuild;
pub use reshard::Reshard;
