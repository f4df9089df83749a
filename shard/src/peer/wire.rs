//! What nodes send each other, apart from forwarded operations. The frame's operation field tells which shape follows.

use bytes::Bytes;
use corelog_consensus::{Entry, Message, Snapshot};
use corelog_metadata::BootstrapConfig;
use corelog_protocol::frame::{Frame, FrameWriter, Header, Kind, decode_control};
use corelog_protocol::messages::{Formats, Registration};
use corelog_protocol::{
    ClusterId, ConsensusGroupId, DirectoryId, ErrorCode, Index, LogChecksum, NodeId, ReplicaId, Reply, Revision,
    ServerError, ShardId,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::notice::ClusterNotice;
use crate::shared::Incarnation;

/// The largest frame between nodes. It holds the largest snapshot.
pub(crate) const PEER_FRAME_BYTES: usize = corelog_store::MAX_SNAPSHOT + (1 << 20);
/// Bounds what decoding a consensus message can allocate.
pub(super) const CONTROL_BYTES: usize = 4 << 20;
/// Counted against a link's window for each entry, so that empty ones fill it too.
const ENTRY_OVERHEAD: u64 = 64;

pub(super) const HEARTBEAT: u16 = 3;

/// One shard of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    /// The node.
    pub node: NodeId,
    /// Its shard.
    pub shard: ShardId,
}

/// The shard that has dialled a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialer {
    /// The shard.
    pub endpoint: Endpoint,
    /// Its node's data directory.
    pub directory: DirectoryId,
    /// Its node's shard count.
    pub shards: u16,
    /// Random, and new each time its process starts.
    pub boot: u64,
}

/// What a node can speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    /// The format that its cluster has switched to, as far as it knows.
    pub format: u16,
    /// The formats of its release.
    pub formats: Formats,
}

/// The first frame on the peer port. Releases that share no format must still read it, so it only ever gains variants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants explain their fields")]
pub enum PeerHello {
    /// Asks for the node's [`BootstrapStatus`].
    GetStatus,
    /// An enrolment follows, as an ordinary request.
    Enroll { cluster: ClusterId, incarnation: Incarnation },
    /// Opens a link. The first heartbeat accepts it.
    Link { cluster: ClusterId, incarnation: Incarnation, versions: Versions, from: Dialer, to: Endpoint },
    /// Asks a survivor for its [`SurvivorReply`], whatever its incarnation.
    GetReport { cluster: ClusterId, to: NodeId },
    /// Tells a founder that has refused a link where its cluster is. It needs format 2, and gets no answer.
    ClusterNotice(ClusterNotice),
}

/// What a survivor tells another while they rebuild their cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SurvivorReply {
    /// Its new incarnation, unless it still waits for the others.
    pub serving: Option<Incarnation>,
    /// Its encoded survivor report.
    pub report: Vec<u8>,
}

/// Whether a node has a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants explain their fields")]
pub enum BootstrapStatus {
    /// The node has none yet, and was told to found one with `founders`.
    Waiting { node: Registration, founders: Vec<NodeId> },
    /// The node belongs to this cluster.
    Member(BootstrapConfig, Incarnation),
}

/// A message between two replicas of a group, with its addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Envelope<M> {
    pub group: ConsensusGroupId,
    pub from: ReplicaId,
    pub to: ReplicaId,
    pub message: M,
}

/// A message whose payloads travel behind its control body.
pub(crate) trait PeerMessage: Serialize + DeserializeOwned {
    const SHAPE: u16;

    fn entries(&self) -> &[Entry];
    fn payloads(&self) -> impl Iterator<Item = &Bytes>;
    fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Bytes>;
}

impl PeerMessage for Message {
    const SHAPE: u16 = 4;

    fn entries(&self) -> &[Entry] {
        self.entries()
    }

    fn payloads(&self) -> impl Iterator<Item = &Bytes> {
        self.payloads()
    }

    fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Bytes> {
        self.payloads_mut()
    }
}

/// The repair of a damaged log from another replica's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RepairMessage {
    /// Asks for entries.
    Request(RepairRequest),
    /// What the sender has from there on.
    Offer { first: Index, entries: Vec<Entry> },
    /// The sender no longer has the entries, and this is the state that they led to.
    State(Snapshot),
    /// The sender has no good copy of these. It may have those after them.
    Lack { first: Index, last: Index },
    /// Needs format 2.
    Compare(Comparison),
}

/// The comparison of two replicas' running checksums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Comparison {
    Checksum(ChecksumAt),
    Outcome { agrees: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ChecksumAt {
    /// The last entry that the sender has applied.
    pub index: Index,
    pub checksum: LogChecksum,
    /// Whether an agreement is to be answered too. A difference always is.
    pub wants_outcome: bool,
    /// How many more times a receiver that is further on may answer with its own checksum.
    pub replies: u8,
}

/// The sender cannot read these entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RepairRequest {
    pub first: Index,
    pub last: Index,
    /// How far it has applied its log.
    pub applied: Index,
}

impl PeerMessage for RepairMessage {
    const SHAPE: u16 = 5;

    fn entries(&self) -> &[Entry] {
        if let Self::Offer { entries, .. } = self { entries } else { &[] }
    }

    fn payloads(&self) -> impl Iterator<Item = &Bytes> {
        let state = if let Self::State(snapshot) = self { Some(&snapshot.data) } else { None };
        self.entries().iter().map(|entry| &entry.payload).chain(state)
    }

    fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let (entries, state): (&mut [Entry], _) = match self {
            Self::Request(_) | Self::Lack { .. } | Self::Compare(_) => (&mut [], None),
            Self::Offer { entries, .. } => (entries, None),
            Self::State(snapshot) => (&mut [], Some(&mut snapshot.data)),
        };
        entries.iter_mut().map(|entry| &mut entry.payload).chain(state)
    }
}

/// A message of the handshake. It is one frame without payloads.
pub trait PeerFrame: Serialize + DeserializeOwned {
    /// The frame's operation field.
    const SHAPE: u16;

    /// Appends the frame.
    fn write(&self, out: &mut FrameWriter) {
        out.parts(header(Self::SHAPE), self, Vec::new());
    }

    /// Decodes the frame, or the error that was sent instead.
    fn read(frame: Frame) -> Result<Self, ServerError> {
        decode_control(expect_shape(frame, Self::SHAPE)?.control())
    }
}

impl PeerFrame for PeerHello {
    const SHAPE: u16 = 1;
}

impl PeerFrame for BootstrapStatus {
    const SHAPE: u16 = 2;
}

impl PeerFrame for SurvivorReply {
    const SHAPE: u16 = 6;
}

impl<M: PeerMessage> Envelope<M> {
    /// What it counts against a link's window.
    pub fn weight(&self) -> u64 {
        self.message.payloads().map(|payload| payload.len() as u64 + ENTRY_OVERHEAD).sum()
    }

    pub fn write(&self, out: &mut FrameWriter) {
        let payloads: Vec<Bytes> = self.message.payloads().cloned().collect();
        let lengths: Vec<u32> = payloads.iter().map(|payload| payload.len() as u32).collect();
        let header = Header { group: self.group, ..header(M::SHAPE) };
        out.parts(header, &(self.from, self.to, &self.message, lengths), payloads);
    }

    pub fn read(frame: Frame) -> Result<Self, ServerError> {
        if frame.control().len() > CONTROL_BYTES {
            return Err(malformed("a consensus message is too long"));
        }
        let group = frame.header.group;
        let (from, to, mut message, lengths): (_, _, M, Vec<u32>) = decode_control(frame.control())?;
        let mut rest = frame.into_payloads().freeze();
        let total: u64 = lengths.iter().copied().map(u64::from).sum();
        if total != rest.len() as u64 || lengths.len() != message.payloads().count() {
            return Err(malformed("a consensus message does not have the payloads that it states"));
        }
        for (payload, length) in message.payloads_mut().zip(lengths) {
            *payload = rest.split_to(length as usize);
        }
        if message.entries().iter().any(|entry| entry.payload.len() > corelog_store::MAX_PAYLOAD)
            || message.payloads().any(|payload| payload.len() > corelog_store::MAX_SNAPSHOT)
        {
            return Err(malformed("a consensus message holds more than can be stored"));
        }
        Ok(Self { group, from, to, message })
    }
}

pub(super) fn header(shape: u16) -> Header {
    Header::new(Kind::Peer, shape, 0, Revision(0))
}

/// The frame, if it has the given shape. If the other side sent an error instead, that is returned.
pub(super) fn expect_shape(frame: Frame, shape: u16) -> Result<Frame, ServerError> {
    match frame.header.kind {
        Kind::Peer if frame.header.operation == shape => Ok(frame),
        Kind::Error => Reply::read(frame)?.and(Err(malformed("an error holds a reply"))),
        _ => Err(malformed("this port is for nodes, and the frame is not one of theirs")),
    }
}

pub(super) fn malformed(fault: &str) -> ServerError {
    ServerError::new(
        ErrorCode::Malformed,
        format!("{fault}; clients use the port of --listen, nodes that of --peer-listen"),
    )
}

#[cfg(test)]
pub(super) mod tests {
    use corelog_protocol::frame::{FrameReader, HEADER_BYTES};

    use super::*;

    pub fn frame(write: impl FnOnce(&mut FrameWriter)) -> (Vec<u8>, Frame) {
        let (mut out, mut chunks, mut reader) = (FrameWriter::default(), Vec::new(), FrameReader::new(1 << 20));
        write(&mut out);
        out.take(&mut chunks);
        let bytes = chunks.concat();
        reader.push(&bytes);
        (bytes[HEADER_BYTES..].to_vec(), reader.next_frame().unwrap().unwrap())
    }

    fn append_of_one_entry() -> Envelope<Message> {
        let mut message: Message = decode_control(&[2, 0, 4, 2, 3, 1, 2, 6, 16]).unwrap();
        *message.payloads_mut().next().unwrap() = Bytes::from_static(b"abc");
        Envelope { group: ConsensusGroupId(7), from: ReplicaId(8), to: ReplicaId(9), message }
    }

    #[test]
    fn peer_messages_keep_their_bytes() {
        let endpoint = |node| Endpoint { node: NodeId(node), shard: ShardId(1) };
        let from = Dialer { endpoint: endpoint(2), directory: DirectoryId(6), shards: 4, boot: 5 };
        let (cluster, incarnation) = (ClusterId(9), Incarnation { number: 7, id: 8 });
        let versions = Versions { format: 2, formats: Formats { oldest: 1, newest: 3 } };
        let link = PeerHello::Link { cluster, incarnation, versions, from, to: endpoint(3) };
        let notice = ClusterNotice { cluster, founders: 6, to: NodeId(3), address: "a".into(), is_serving: true };
        let hellos = [
            (PeerHello::GetStatus, &[0][..]),
            (PeerHello::Enroll { cluster, incarnation }, &[1, 9, 7, 8]),
            (PeerHello::GetReport { cluster, to: NodeId(3) }, &[3, 9, 3]),
            (PeerHello::ClusterNotice(notice), &[4, 9, 6, 3, 1, b'a', 1]),
            (link, &[2, 9, 7, 8, 2, 1, 3, 2, 1, 6, 4, 5, 3, 1]),
        ];
        for (hello, golden) in hellos {
            let (bytes, frame) = frame(|out| hello.write(out));
            assert_eq!((&bytes[..], PeerHello::read(frame)), (golden, Ok(hello)));
        }

        let node = [1, 2, 3, 1, b'a', 1, b'b', 1, 1, b'k', 0, 1, 1];
        for golden in [[&[0][..], &node, &[1, 1]].concat(), [&[1, 9, 1][..], &node, &[7, 8]].concat()] {
            let bootstrap_status: BootstrapStatus = decode_control(&golden).unwrap();
            let (bytes, frame) = frame(|out| bootstrap_status.write(out));
            assert_eq!((bytes, BootstrapStatus::read(frame)), (golden, Ok(bootstrap_status)));
        }

        let reply = SurvivorReply { serving: Some(incarnation), report: vec![9] };
        let (bytes, frame_) = frame(|out| reply.write(out));
        assert_eq!((bytes, SurvivorReply::read(frame_)), (vec![1, 7, 8, 1, 9], Ok(reply)));

        let (bytes, frame) = frame(|out| append_of_one_entry().write(out));
        assert_eq!(bytes, [8, 9, 2, 0, 4, 2, 3, 1, 2, 6, 16, 1, 3, b'a', b'b', b'c']);
        assert_eq!(Envelope::read(frame), Ok(append_of_one_entry()));
    }

    #[test]
    fn repair_messages_keep_their_bytes() {
        let Envelope { group, from, to, message } = append_of_one_entry();
        let offer = RepairMessage::Offer { first: Index(4), entries: message.entries().to_vec() };
        let state = RepairMessage::State(Snapshot { index: Index(5), data: Bytes::from_static(b"s") });
        let ask = RepairMessage::Request(RepairRequest { first: Index(4), last: Index(6), applied: Index(3) });
        let lack = RepairMessage::Lack { first: Index(4), last: Index(5) };
        let golden: [&[u8]; 4] = [
            b"\x00\x04\x06\x03\x00",
            b"\x01\x04\x01\x02\x06\x10\x01\x03abc",
            b"\x02\x05\x01\x01s",
            b"\x03\x04\x05\x00",
        ];
        for (message, golden) in [ask, offer, state, lack].into_iter().zip(golden) {
            let envelope = Envelope { group, from, to, message };
            let (bytes, frame) = frame(|out| envelope.write(out));
            assert_eq!((&bytes[2..], Envelope::read(frame)), (golden, Ok(envelope)));
        }
    }

    #[test]
    fn a_message_with_other_payloads_than_it_states_is_refused() {
        let Envelope { from, to, message, .. } = append_of_one_entry();
        for lengths in [vec![], vec![2], vec![4], vec![1, 2], vec![u32::MAX]] {
            let control = (from, to, &message, lengths);
            let (_, frame) = frame(|out| out.parts(header(Message::SHAPE), &control, vec![Bytes::from_static(b"abc")]));
            assert_eq!(Envelope::<Message>::read(frame).unwrap_err().code, ErrorCode::Malformed);
        }
    }
}
