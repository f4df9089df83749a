//! The bytes that clients and nodes exchange.

mod batches;
mod frames;
mod mutations;
mod operations;
mod raw;
mod reader;
mod scatter;
mod sparse;
