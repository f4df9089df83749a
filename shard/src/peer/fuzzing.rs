//! The decoders of the peer port, opened to the fuzzer.

use bytes::Bytes;
use corelog_consensus::Message;
use corelog_metadata::BootstrapConfig;
use corelog_protocol::frame::Frame;
use corelog_protocol::{ReplicaId, ServerError};

use super::authentication::{PROOF, ProofStep};
use super::delay_report::DelayReport;
use super::gossip::Gossip;
use super::heartbeat::Heartbeat;
use super::wire::{
    BootstrapStatus, Envelope, HEARTBEAT, PeerFrame, PeerHello, PeerMessage, RepairMessage, SurvivorReply,
};

/// The parts of a peer's frame that other parsers go on to read.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct PeerContent {
    /// That of a node which has a cluster.
    pub bootstrap: Option<BootstrapConfig>,
    /// A consensus message and its sender.
    pub consensus: Option<(ReplicaId, Message)>,
    /// Of entries and snapshots.
    pub payloads: Vec<Bytes>,
}

/// Decodes a frame of any shape that nodes send each other.
pub fn read_peer_frame(frame: Frame) -> Result<PeerContent, ServerError> {
    let mut content = PeerContent::default();
    match frame.header.operation {
        PeerHello::SHAPE => _ = PeerHello::read(frame)?,
        PROOF => _ = ProofStep::read(frame)?,
        HEARTBEAT => _ = Heartbeat::read(frame)?,
        Gossip::SHAPE => _ = Gossip::read_checked(frame)?,
        DelayReport::SHAPE => _ = DelayReport::read_checked(frame)?,
        SurvivorReply::SHAPE => _ = SurvivorReply::read(frame)?,
        Message::SHAPE => {
            let Envelope { from, message, .. } = Envelope::<Message>::read(frame)?;
            content.payloads.extend(message.payloads().cloned());
            content.consensus = Some((from, message));
        }
        RepairMessage::SHAPE => {
            content.payloads.extend(Envelope::<RepairMessage>::read(frame)?.message.payloads().cloned())
        }
        _ => {
            if let BootstrapStatus::Member(bootstrap, _) = BootstrapStatus::read(frame)? {
                content.bootstrap = Some(bootstrap);
            }
        }
    }
    Ok(content)
}
