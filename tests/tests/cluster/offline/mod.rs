//! Resharding, rebuilding, restoring and upgrading.

mod disks;
mod rebuild;
mod rebuild_hazards;
mod reshard;
mod restore;
mod site;
mod upgrades;
