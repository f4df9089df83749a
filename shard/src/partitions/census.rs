//! Counting the partitions of a shard, a slice at a time.

use corelog_protocol::batch::BatchHeader;
use corelog_protocol::messages::{Fetched, Traffic};
use corelog_protocol::{ConsensusGroupId, ServerError};

use super::{PartitionReplica, Partitions};
use crate::metrics::Meters;

impl PartitionReplica {
    pub(super) fn count_produced(&self, records: u32, bytes: usize, meters: &mut Meters) {
        self.count(Traffic { records_in: records.into(), bytes_in: bytes as u64, ..Traffic::default() }, meters);
    }

    fn count(&self, traffic: Traffic, meters: &mut Meters) {
        let mut uncounted = self.traffic.get();
        uncounted += traffic;
        self.traffic.set(uncounted);
        meters.traffic += traffic;
    }
}

impl Partitions {
    pub(super) fn count_fetched(
        &self,
        group: ConsensusGroupId,
        fetched: &Result<Fetched, ServerError>,
        meters: &mut Meters,
    ) {
        let (Ok(fetched), Some(hosted)) = (fetched, self.groups.get(group)) else { return };
        let mut traffic = Traffic::default();
        for batch in &fetched.batches {
            traffic.records_out += BatchHeader::parse(batch).map_or(0, |header| u64::from(header.records));
            traffic.bytes_out += batch.len() as u64;
        }
        hosted.machine.count(traffic, meters);
    }
}
