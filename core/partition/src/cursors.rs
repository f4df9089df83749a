//! Each consumer group's offset, and the fence that keeps former owners from moving it.

use std::collections::BTreeMap;

use corelog_protocol::messages::CommitAt;
use corelog_protocol::{ConsumerGroupId, Epoch, ErrorCode, Offset, ServerError};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursors(BTreeMap<ConsumerGroupId, Cursor>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Cursor {
    fence: Epoch,
    /// The last commit under `fence`, or 0.
    number: u64,
    offset: Option<Offset>,
}

impl Cursors {
    pub fn groups(&self) -> impl Iterator<Item = ConsumerGroupId> {
        self.0.keys().copied()
    }

    pub fn offset(&self, group: ConsumerGroupId) -> Option<Offset> {
        self.0.get(&group)?.offset
    }

    pub fn claim(&mut self, group: ConsumerGroupId, epoch: Epoch) -> Result<(), ServerError> {
        let cursor = self.0.entry(group).or_default();
        if epoch < cursor.fence {
            return Err(fenced(epoch, cursor.fence));
        }
        // A repeated claim keeps the number, or a delayed commit from before it could move the offset back.
        if epoch > cursor.fence {
            (cursor.fence, cursor.number) = (epoch, 0);
        }
        Ok(())
    }

    pub fn commit(&mut self, group: ConsumerGroupId, at: CommitAt, end: Offset) -> Result<(), ServerError> {
        let cursor = match self.0.get_mut(&group) {
            Some(cursor) if cursor.fence == at.epoch => cursor,
            other => return Err(fenced(at.epoch, other.map_or(Epoch(0), |cursor| cursor.fence))),
        };
        let is_retry = at.number == cursor.number && Some(at.offset) == cursor.offset;
        if at.number <= cursor.number && !is_retry {
            let fault = format!("commit {} comes after commit {} of the same grant", at.number, cursor.number);
            return Err(ServerError::new(ErrorCode::StaleCommit, format!("{fault}; the later one stands")));
        }
        if at.offset > end {
            let fault = format!("offset {} lies beyond the partition's end, {end}", at.offset);
            return Err(ServerError::new(ErrorCode::OffsetAhead, format!("{fault}; commit the next offset to read")));
        }
        (cursor.number, cursor.offset) = (at.number, Some(at.offset));
        Ok(())
    }

    pub fn forget(&mut self, group: ConsumerGroupId) {
        self.0.remove(&group);
    }
}

fn fenced(epoch: Epoch, fence: Epoch) -> ServerError {
    let fault = format!("the partition is claimed under epoch {fence}, not {epoch}");
    ServerError::new(ErrorCode::Fenced, format!("{fault}; sync with the consumer group and claim the current grant"))
}
