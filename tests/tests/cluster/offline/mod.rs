//! Resharding, rebuilding, restoring and upgrading.

mod disks;
mod fixture;
mod founders;
mod rebuild;
mod rebuild_hazards;
mod reshard;
mod restore;
mod rollback;
mod upgrades;
