//! What the first shards of two nodes tell each other about slowness. It is of format 2.

use std::collections::BTreeMap;

use corelog_metadata::limits::NODES;
use corelog_protocol::frame::Frame;
use corelog_protocol::{NodeId, ServerError};
use serde::{Deserialize, Serialize};

use super::wire::{CONTROL_BYTES, PeerFrame, malformed};
use crate::shared::{Delays, SlowNodes};

/// Holds until the next one on its connection.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DelayReport {
    /// The sender's own.
    pub delays: Delays,
    /// The median time by which the heartbeats of its peers are overdue, where that is not zero.
    pub overdue_ms: BTreeMap<NodeId, u32>,
    /// What it holds to be slow. Only the metadata leader's word counts.
    pub slow: SlowNodes,
}

impl PeerFrame for DelayReport {
    const SHAPE: u16 = 10;
}

impl DelayReport {
    pub(super) fn read_checked(frame: Frame) -> Result<Self, ServerError> {
        let report = (frame.control().len() <= CONTROL_BYTES).then(|| Self::read(frame)).transpose()?;
        let is_bounded = |report: &Self| report.overdue_ms.len().max(report.slow.len()) <= NODES;
        report.filter(is_bounded).ok_or_else(|| malformed("a report of delays is too long"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::frame;
    use crate::shared::SlowCause;

    #[test]
    fn a_report_keeps_its_bytes() {
        let report = DelayReport {
            delays: Delays { cpu_wait_ms: Some(3), write_ms: None },
            overdue_ms: [(NodeId(4), 5)].into(),
            slow: [(NodeId(6), SlowCause::Disk)].into(),
        };
        let (bytes, frame) = frame(|out| report.write(out));
        assert_eq!((bytes, DelayReport::read_checked(frame)), (vec![1, 3, 0, 1, 4, 5, 1, 6, 1], Ok(report)));
    }

    #[test]
    fn more_nodes_than_a_cluster_can_have_are_refused() {
        let slow = (0..=NODES as u32).map(|node| (NodeId(node), SlowCause::Cpu)).collect();
        let report = DelayReport { slow, ..DelayReport::default() };
        assert!(DelayReport::read_checked(frame(|out| report.write(out)).1).is_err());
    }
}
