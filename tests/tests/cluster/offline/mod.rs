//! Resharding, rebuilding, restoring and upgrading.

mod disks;
mod rebuild;
mod reshard;
mod restore;
mod site;
mod upgrades;
