//! A node with a slow disk or processor stops leading, and only such a node does.

mod fixture;
mod handover;
mod recovery;
mod restraint;
