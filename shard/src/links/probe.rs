//! The decoders of the peer port, opened to the fuzzer.

use bytes::Bytes;
use corelog_consensus::Message;
use corelog_metadata::Charter;
use corelog_protocol::frame::Frame;
use corelog_protocol::{ReplicaId, ServerError};

use super::heartbeat::Heartbeat;
use super::proof::{PROOF, Step};
use super::wire::{Enclosed, Envelope, GREETING, Greeting, HEARTBEAT, Repair, STATEMENT, Standing, Statement};

/// The parts of a peer's frame that other parsers go on to read.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct PeerContent {
    /// That of a node which has a cluster.
    pub charter: Option<Charter>,
    /// A consensus message and its sender.
    pub consensus: Option<(ReplicaId, Message)>,
    /// Of entries and snapshots.
    pub payloads: Vec<Bytes>,
}

/// Decodes a frame of any shape that nodes send each other.
pub fn read_peer_frame(frame: Frame) -> Result<PeerContent, ServerError> {
    let mut content = PeerContent::default();
    match frame.header.operation {
        GREETING => _ = Greeting::read(frame)?,
        PROOF => _ = Step::read(frame)?,
        HEARTBEAT => _ = Heartbeat::read(frame)?,
        STATEMENT => _ = Statement::read(frame)?,
        Message::SHAPE => {
            let Envelope { from, message, .. } = Envelope::<Message>::read(frame)?;
            content.payloads.extend(message.payloads().cloned());
            content.consensus = Some((from, message));
        }
        Repair::SHAPE => content.payloads.extend(Envelope::<Repair>::read(frame)?.message.payloads().cloned()),
        _ => {
            if let Standing::Member(charter, _) = Standing::read(frame)? {
                content.charter = Some(charter);
            }
        }
    }
    Ok(content)
}
