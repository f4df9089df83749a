//! The `corelog` command as users run it, against nodes that are real processes.

mod admin;
mod bench;
mod churn;
mod cluster;
mod compaction;
mod consume;
mod crashes;
mod damage;
mod deploy;
mod doctor;
mod errors;
mod faults;
mod groups;
mod growth;
mod local;
mod monitoring;
mod offline;
mod placement;
mod process;
mod produce;
mod runtimes;
mod secured;
mod serve;
mod tls;
mod upgrade;
mod users;
