//! The `corelog` command as users run it, against nodes that are real processes.

mod admin;
mod bench;
mod churn;
mod cluster;
mod consume;
mod crashes;
mod damage;
mod faults;
mod groups;
mod local;
mod process;
mod produce;
mod serve;
