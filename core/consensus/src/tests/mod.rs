//! Scripted tests and seeded runs. Both use one simulated world, which checks safety after every step.

mod abstaining;
mod bad_input;
mod doubts;
mod elections;
mod formats;
mod host;
mod invariants;
mod lost_tail;
mod members;
mod reads;
mod replication;
mod script;
mod seeded;
mod sleep;
mod snapshots;
mod world;
