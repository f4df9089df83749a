//! Resharding, rebuilding, restoring and upgrading.

mod disks;
mod founders;
mod rebuild;
mod rebuild_hazards;
mod reshard;
mod restore;
mod rollback;
mod site;
mod upgrades;
