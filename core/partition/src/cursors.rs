//! Each consumer group's offset, and the fence that keeps former owners from moving it.

use std::collections::BTreeMap;

use corelog_protocol::messages::{CommittedOffset, StoreAt, StoreRule};
use corelog_protocol::{ConsumerGroupId, Epoch, ErrorCode, Offset, ServerError};
use serde::{Deserialize, Serialize};

use crate::Command;

/// So much of each commit's metadata is never refused. The limit of consumer groups bounds it.
const FREE_METADATA_BYTES: usize = 64;
/// Bounds the rest, for all consumer groups together, and so the partition's memory and its snapshot.
const METADATA_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursors {
    by_group: BTreeMap<ConsumerGroupId, Cursor>,
    /// What counts towards [`METADATA_BYTES`].
    #[serde(skip)]
    metadata_bytes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub fence: Epoch,
    /// The last commit under `fence`, or 0.
    pub number: u64,
    pub offset: Option<Offset>,
    /// The commit, if it holds more than `offset` tells.
    #[serde(skip)]
    detail: Option<Box<CommittedOffset>>,
}

impl Cursors {
    pub fn consumer_groups(&self) -> impl Iterator<Item = ConsumerGroupId> {
        self.by_group.keys().copied()
    }

    pub fn get(&self, consumer_group: ConsumerGroupId) -> Option<&Cursor> {
        self.by_group.get(&consumer_group)
    }

    /// What a claim or a commit makes of a cursor.
    pub fn after(&self, before: Option<&Cursor>, command: &Command, end: Offset) -> Result<Cursor, ServerError> {
        let mut cursor = before.cloned().unwrap_or_default();
        match command {
            Command::Claim { epoch, .. } => cursor.claim(*epoch)?,
            Command::Commit { at, .. } if before.is_none() || at.epoch != cursor.fence => {
                return Err(fenced(at.epoch, cursor.fence));
            }
            Command::Commit { at, .. } => cursor.store(&(*at).into(), end)?,
            Command::Store { at, .. } => cursor.claim(at.epoch).and_then(|()| cursor.store(at, end))?,
            other => unreachable!("{other:?} changes no cursor"),
        }
        let added = cursor.metadata_bytes().saturating_sub(before.map_or(0, Cursor::metadata_bytes));
        if added > 0 && self.metadata_bytes + added > METADATA_BYTES {
            let text = format!(
                "the partition holds {} MiB of commit metadata, the limit; commit {FREE_METADATA_BYTES} bytes at most, \
                 or delete the offsets of unused consumer groups",
                METADATA_BYTES >> 20
            );
            return Err(ServerError::new(ErrorCode::MetadataTooLarge, text));
        }
        Ok(cursor)
    }

    pub fn put(&mut self, consumer_group: ConsumerGroupId, cursor: Cursor) {
        self.metadata_bytes += cursor.metadata_bytes();
        self.metadata_bytes -= self.by_group.insert(consumer_group, cursor).map_or(0, |it| it.metadata_bytes());
    }

    pub fn forget(&mut self, consumer_group: ConsumerGroupId) {
        self.metadata_bytes -= self.by_group.remove(&consumer_group).map_or(0, |it| it.metadata_bytes());
    }

    /// What a snapshot of format 1 has no place for.
    pub fn details(&self) -> Vec<(ConsumerGroupId, &CommittedOffset)> {
        self.by_group.iter().filter_map(|(id, cursor)| Some((*id, cursor.detail.as_deref()?))).collect()
    }

    /// Puts back what [`Cursors::details`] gave. `None` if that does not fit these cursors.
    pub fn restore_details(&mut self, details: Vec<(ConsumerGroupId, CommittedOffset)>) -> Option<()> {
        for (id, detail) in details {
            let mut cursor =
                self.get(id).filter(|it| it.offset == detail.position() && detail.check().is_ok())?.clone();
            cursor.set(Some(&detail));
            self.put(id, cursor);
        }
        Some(())
    }
}

impl Cursor {
    pub fn committed(&self) -> Option<CommittedOffset> {
        self.detail.as_deref().cloned().or(self.offset.map(CommittedOffset::plain))
    }

    /// Whether they differ in nothing but their numbers.
    pub fn holds_the_same(&self, other: &Self) -> bool {
        (self.fence, self.offset, &self.detail) == (other.fence, other.offset, &other.detail)
    }

    fn claim(&mut self, epoch: Epoch) -> Result<(), ServerError> {
        if epoch < self.fence {
            return Err(fenced(epoch, self.fence));
        }
        // A repeated claim keeps the number, or a delayed commit from before it could move the offset back.
        if epoch > self.fence {
            (self.fence, self.number) = (epoch, 0);
        }
        Ok(())
    }

    fn store(&mut self, at: &StoreAt, end: Offset) -> Result<(), ServerError> {
        let committed = at.committed.as_ref();
        committed.map_or(Ok(()), CommittedOffset::check)?;
        let position = committed.and_then(CommittedOffset::position);
        let (StoreRule::UpToEnd(number) | StoreRule::Anywhere(number)) = at.rule else {
            if position > self.offset {
                self.set(committed);
            }
            return Ok(());
        };
        let is_retry = number == self.number && at.committed == self.committed();
        if number <= self.number && !is_retry {
            let fault = format!("commit {number} comes after commit {} of the same grant", self.number);
            return Err(ServerError::new(ErrorCode::StaleCommit, format!("{fault}; the later one stands")));
        }
        if let (StoreRule::UpToEnd(_), Some(offset)) = (at.rule, position.filter(|offset| *offset > end)) {
            let fault = format!("offset {offset} lies beyond the partition's end, {end}");
            return Err(ServerError::new(ErrorCode::OffsetAhead, format!("{fault}; commit the next offset to read")));
        }
        self.number = number;
        self.set(committed);
        Ok(())
    }

    fn set(&mut self, committed: Option<&CommittedOffset>) {
        self.offset = committed.and_then(CommittedOffset::position);
        let plain = self.offset.map(CommittedOffset::plain);
        self.detail = committed.filter(|it| Some(*it) != plain.as_ref()).cloned().map(Box::new);
    }

    fn metadata_bytes(&self) -> usize {
        self.detail.as_ref().map_or(0, |detail| detail.metadata.len().saturating_sub(FREE_METADATA_BYTES))
    }
}

fn fenced(epoch: Epoch, fence: Epoch) -> ServerError {
    let fault = format!("the partition is claimed under epoch {fence}, not {epoch}");
    ServerError::new(ErrorCode::Fenced, format!("{fault}; sync with the consumer group and claim the current grant"))
}
