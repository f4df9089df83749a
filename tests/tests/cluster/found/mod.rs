//! What the seeded simulator has found, told as stories. A seed stops reproducing when the workload changes.

mod balance;
mod deleted_meanwhile;
mod false_alarms;
mod stalls;
