//! Filling the reply to a fetch within its limits.

use corelog_protocol::messages::{FetchFrom, Fetched, Outcomes};
use corelog_protocol::{Offset, Reply, ServerError};
use corelog_store::Entry;

use crate::context::{Answers, Origin};
use crate::partition::damage::lost_until;

/// A batch counts as this much more than its length, which bounds the reply's control body.
const BATCH_OVERHEAD: usize = 8;

/// A reply that takes batches until it is full.
pub(super) struct PartialReply {
    pub partitions: Vec<Result<Fetched, ServerError>>,
    pub bytes: usize,
    pub limit: usize,
    /// The first partition of the request that has records.
    pub first: Option<usize>,
}

impl PartialReply {
    pub fn take(&mut self, position: usize, from: FetchFrom, read: Result<Vec<Entry>, ServerError>) {
        let entries = match read {
            Ok(entries) => entries,
            Err(error) => return self.partitions[position] = Err(error),
        };
        let size = |entry: &Entry| entry.payload.len() + BATCH_OVERHEAD;
        // The first partition's first batch comes whatever its size, or a large record could never be read. If it had
        // to wait for the disk, the other partitions' batches are dropped to make room.
        if self.first == Some(position) && entries.first().is_some_and(|entry| self.bytes + size(entry) > self.limit) {
            self.partitions.iter_mut().flatten().for_each(|fetched| fetched.batches.clear());
            self.bytes = 0;
        }
        let Ok(fetched) = &mut self.partitions[position] else { return };
        // A replica that has passed over lost entries may not know of every gap.
        let begins = entries.first().and_then(|entry| entry.records).map(|records| Offset(records.first_offset));
        fetched.lost_until = entries.first().and_then(lost_until).or(begins.filter(|begins| *begins > from.offset));
        if fetched.lost_until.is_some() {
            return;
        }
        // The batches stop at a gap, so that the next fetch starts in it and reports it.
        let mut next = None;
        let is_adjacent = |entry: &Entry| {
            let offsets = entry.records.map(|it| (it.first_offset, it.first_offset + u64::from(it.count)));
            offsets.is_some_and(|(first, end)| next.replace(end).is_none_or(|next| next == first))
        };
        let mut room = from.max_bytes.map_or(usize::MAX, |most| most as usize);
        for entry in entries.into_iter().take_while(|entry| lost_until(entry).is_none()).take_while(is_adjacent) {
            let is_first = self.first == Some(position) && fetched.batches.is_empty();
            if (self.bytes > 0 && self.bytes + size(&entry) > self.limit) || (entry.payload.len() > room && !is_first) {
                break;
            }
            room = room.saturating_sub(entry.payload.len());
            self.bytes += size(&entry);
            fetched.batches.push(entry.payload.into());
        }
    }

    pub fn answer(self, origin: Origin, answers: &mut Answers) {
        answers.push(origin, Ok(Reply::Fetch(Outcomes { partitions: self.partitions })));
    }
}
