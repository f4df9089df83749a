//! What Corelog's parsers must do with any input.
//!
//! libFuzzer drives each [`Target`] from `tests/fuzz`, and this crate's tests drive them with seeded mutations.

mod batches;
mod frames;
mod kafka_requests;
mod peer_messages;
mod store_files;

/// One family of parsers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Target {
    /// The name of its fuzz target.
    pub name: &'static str,
    /// Feeds it an input, and panics if it misbehaves. Tells whether the input was accepted, at least in part.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that it accepts, for mutations to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// The frame reader, requests and replies.
pub const FRAMES: Target = Target { name: "frames", check: frames::check, seeds: frames::seeds };
/// Record batches.
pub const BATCHES: Target = Target { name: "batches", check: batches::check, seeds: batches::seeds };
/// What a client sends to the Kafka port.
pub const KAFKA_REQUESTS: Target =
    Target { name: "kafka_requests", check: kafka_requests::check, seeds: kafka_requests::seeds };
/// What nodes send each other, and the commands and snapshots in it.
pub const PEER_MESSAGES: Target =
    Target { name: "peer_messages", check: peer_messages::check, seeds: peer_messages::seeds };
/// Log, index and checkpoint files.
pub const STORE_FILES: Target = Target { name: "store_files", check: store_files::check, seeds: store_files::seeds };
