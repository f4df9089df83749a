//! Resharding, rebuilding, restoring and upgrading.

mod disks;
mod reshard;
mod restore;
mod site;
mod upgrades;
