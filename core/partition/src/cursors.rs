//! Each consumer group's offset, and the fence that keeps former owners from moving it.

use std::collections::BTreeMap;

use corelog_protocol::messages::CommitAt;
use corelog_protocol::{ConsumerGroupId, Epoch, ErrorCode, Offset, ServerError};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursors(BTreeMap<ConsumerGroupId, Cursor>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub fence: Epoch,
    /// The last commit under `fence`, or 0.
    pub number: u64,
    pub offset: Option<Offset>,
}

impl Cursors {
    pub fn consumer_groups(&self) -> impl Iterator<Item = ConsumerGroupId> {
        self.0.keys().copied()
    }

    pub fn get(&self, consumer_group: ConsumerGroupId) -> Option<Cursor> {
        self.0.get(&consumer_group).copied()
    }

    pub fn claim(&mut self, consumer_group: ConsumerGroupId, epoch: Epoch) -> Result<(), ServerError> {
        self.0.entry(consumer_group).or_default().claim(epoch)
    }

    pub fn commit(&mut self, consumer_group: ConsumerGroupId, at: CommitAt, end: Offset) -> Result<(), ServerError> {
        self.0.get_mut(&consumer_group).ok_or_else(|| fenced(at.epoch, Epoch(0)))?.commit(at, end)
    }

    pub fn forget(&mut self, consumer_group: ConsumerGroupId) {
        self.0.remove(&consumer_group);
    }
}

impl Cursor {
    pub fn claim(&mut self, epoch: Epoch) -> Result<(), ServerError> {
        if epoch < self.fence {
            return Err(fenced(epoch, self.fence));
        }
        // A repeated claim keeps the number, or a delayed commit from before it could move the offset back.
        if epoch > self.fence {
            (self.fence, self.number) = (epoch, 0);
        }
        Ok(())
    }

    pub fn commit(&mut self, at: CommitAt, end: Offset) -> Result<(), ServerError> {
        if at.epoch != self.fence {
            return Err(fenced(at.epoch, self.fence));
        }
        let is_retry = at.number == self.number && Some(at.offset) == self.offset;
        if at.number <= self.number && !is_retry {
            let fault = format!("commit {} comes after commit {} of the same grant", at.number, self.number);
            return Err(ServerError::new(ErrorCode::StaleCommit, format!("{fault}; the later one stands")));
        }
        if at.offset > end {
            let fault = format!("offset {} lies beyond the partition's end, {end}", at.offset);
            return Err(ServerError::new(ErrorCode::OffsetAhead, format!("{fault}; commit the next offset to read")));
        }
        (self.number, self.offset) = (at.number, Some(at.offset));
        Ok(())
    }
}

pub(crate) fn fenced(epoch: Epoch, fence: Epoch) -> ServerError {
    let fault = format!("the partition is claimed under epoch {fence}, not {epoch}");
    ServerError::new(ErrorCode::Fenced, format!("{fault}; sync with the consumer group and claim the current grant"))
}
