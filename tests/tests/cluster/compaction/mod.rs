//! Topics that are used as tables: compaction, lookups by key, and conditional appends.

mod conditional;
mod faults;
mod fixture;
mod lookups;
mod reading;
mod schedule;
mod space;
mod tables;
