//! Resharding, rebuilding, restoring and upgrading.
