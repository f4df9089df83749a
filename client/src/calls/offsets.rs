//! Turning positions into offsets.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelog_protocol::messages::{FindOffsets, OffsetSpec, Placement};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Offset};

use crate::position::to_timestamp;
use crate::{Client, Error, Position, Result, TopicPartition};

impl Client {
    /// The offset of `position` in each partition. One outside a partition becomes its start or its end.
    pub(crate) async fn locate(&self, placements: &[Arc<Placement>], position: Position) -> Result<Vec<u64>> {
        let spec = match position {
            Position::Earliest => OffsetSpec::Start,
            Position::Latest | Position::Last(_) => OffsetSpec::End,
            Position::Offset(offset) => OffsetSpec::Offset(Offset(offset)),
            Position::Time(time) => OffsetSpec::Time(to_timestamp(time)),
            Position::MaxTimestamp => OffsetSpec::MaxTime,
        };
        let (find, deadline) = (FindOffsets { partitions: Vec::new() }, self.engine.deadline());
        let mut found = self.ask_all(find.clone(), placements, |_| spec, deadline).await?;
        if let Position::Last(count) = position {
            let back = |index: usize| OffsetSpec::Offset(Offset(found[index].offset.0.saturating_sub(count)));
            found = self.ask_all(find, placements, back, deadline).await?;
        }
        Ok(found.into_iter().map(|found| found.offset.0).collect())
    }

    /// The end offset of each partition.
    pub(crate) async fn ends(&self, placements: &[Arc<Placement>]) -> Result<BTreeMap<ConsensusGroupId, u64>> {
        let ends = self.locate(placements, Position::Latest).await?;
        Ok(placements.iter().map(|placement| placement.group).zip(ends).collect())
    }
}

pub(crate) fn beyond_the_end(partition: &TopicPartition, offset: u64, end: u64) -> Error {
    let message = format!("offset {offset} is beyond the end of {partition}, which is {end}; choose a lower offset");
    Error::coded(ErrorCode::OffsetAhead, message)
}
