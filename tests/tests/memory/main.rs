//! What nodes hold and allocate, counted by the allocator. A simulation runs on one thread, so each test has its own
//! counts.

mod changes;
mod compression;
mod connections;
mod heap;
mod oversized;
mod partitions;
mod records;
mod strangers;

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;
