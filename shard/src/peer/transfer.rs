//! The messages that carry a snapshot of the metadata in pieces. They are of format 2.

use bytes::Bytes;
use corelog_consensus::Entry;
use corelog_protocol::Index;
use serde::{Deserialize, Serialize};

use super::wire::PeerMessage;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Transfer {
    Piece {
        index: Index,
        offset: u64,
        total: u64,
        #[serde(skip)]
        data: Bytes,
    },
    /// The follower has this much of the snapshot. With none, the transfer is to start again.
    Receipt { index: Index, bytes: u64 },
}

impl PeerMessage for Transfer {
    const SHAPE: u16 = 8;

    fn entries(&self) -> &[Entry] {
        &[]
    }

    fn payloads(&self) -> impl Iterator<Item = &Bytes> {
        if let Self::Piece { data, .. } = self { Some(data) } else { None }.into_iter()
    }

    fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Bytes> {
        if let Self::Piece { data, .. } = self { Some(data) } else { None }.into_iter()
    }
}
