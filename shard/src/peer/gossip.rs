//! What the first shards of two nodes tell each other about the leaders of partitions. It is of format 2.

use corelog_metadata::limits::{NODES, REPLICAS_PER_PARTITION};
use corelog_protocol::frame::Frame;
use corelog_protocol::{NodeId, ServerError};
use serde::{Deserialize, Serialize};

use super::wire::{CONTROL_BYTES, PeerFrame, malformed};
use crate::shared::{Announcement, Process};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Gossip {
    /// What a leader has announced. Unless that is the sender, the sender has a link to it and relays for it.
    Announced(Process, Vec<Announcement>),
    /// All the nodes that the sender has no link to. The receiver relays for those that it has one to.
    Unlinked(Vec<NodeId>),
    /// The sender no longer relays for this node.
    RelayEnded(NodeId),
}

impl PeerFrame for Gossip {
    const SHAPE: u16 = 9;
}

impl Gossip {
    pub(super) fn read_checked(frame: Frame) -> Result<Self, ServerError> {
        // A partition that moves has one voter more.
        let fits = |it: &Announcement| it.in_sync.len() <= usize::from(REPLICAS_PER_PARTITION) + 1;
        let gossip = (frame.control().len() <= CONTROL_BYTES).then(|| Self::read(frame)).transpose()?;
        let is_bounded = |gossip: &Self| match gossip {
            Self::Announced(_, announcements) => announcements.iter().all(fits),
            Self::Unlinked(nodes) => nodes.len() <= NODES,
            Self::RelayEnded(_) => true,
        };
        gossip.filter(is_bounded).ok_or_else(|| malformed("a message about leaders is too long"))
    }
}

#[cfg(test)]
mod tests {
    use corelog_protocol::{ConsensusGroupId, Term};

    use super::*;
    use crate::peer::frame;

    fn announced(in_sync: usize) -> Gossip {
        let (group, in_sync) = (ConsensusGroupId(4), vec![NodeId(2); in_sync].into());
        let announcement = Announcement { group, term: Term(5), version: 6, in_sync };
        Gossip::Announced(Process { node: NodeId(2), boot: 3 }, vec![announcement])
    }

    #[test]
    fn gossip_keeps_its_bytes() {
        let messages = [
            (announced(1), &[0, 2, 3, 1, 4, 5, 6, 1, 2][..]),
            (Gossip::Unlinked(vec![NodeId(7)]), &[1, 1, 7]),
            (Gossip::RelayEnded(NodeId(7)), &[2, 7]),
        ];
        for (gossip, golden) in messages {
            let (bytes, frame) = frame(|out| gossip.write(out));
            assert_eq!((&bytes[..], Gossip::read_checked(frame)), (golden, Ok(gossip)));
        }
    }

    #[test]
    fn more_replicas_than_a_partition_can_have_are_refused() {
        assert!(Gossip::read_checked(frame(|out| announced(9).write(out)).1).is_err());
    }
}
