//! What a topic's settings ask of the batches that are produced to it.

use super::header::set_append_time;
use super::scan::{Scanned, validate_each};
use super::{BatchError, BatchHeader, Compression, restate_latest, validate_within, varint};
use crate::Timestamp;
use crate::frame::Payload;

/// Kafka's mark for a record without a timestamp. No limit applies to it.
const NO_TIMESTAMP: Timestamp = Timestamp(-1);
/// An error lists this many records, and one more for each `BYTES_PER_LISTED` of the batch. So a small compressed batch
/// cannot cause a large reply.
const LISTED: usize = 8;
const BYTES_PER_LISTED: usize = 64;

/// The rules of one topic. By default there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// The most bytes of a batch, as it is sent.
    pub batch_bytes: Option<u32>,
    /// The most bytes of one record of a compressed batch.
    pub record_bytes: Option<u32>,
    /// Whether the leader's time replaces the records' timestamps.
    pub append_time: bool,
    /// The most milliseconds that a timestamp may lie before the leader's time.
    pub before_ms: Option<u64>,
    /// The most milliseconds that it may lie after it.
    pub after_ms: Option<u64>,
    /// Whether every record must have a key.
    pub needs_keys: bool,
}

impl Rules {
    /// Checks all of a produced batch at the time `now`, and completes its header. `memory` is as in
    /// [`validate_within`].
    pub fn admit(&self, batch: Payload, memory: usize, now: Timestamp) -> Result<(BatchHeader, Payload), BatchError> {
        if let Some(limit) = self.batch_bytes.filter(|limit| batch.len() > *limit as usize) {
            return Err(BatchError::TooLargeForTopic { size: batch.len(), limit });
        }
        let checks_records =
            self.needs_keys || self.record_bytes.is_some() || self.before_ms.is_some() || self.after_ms.is_some();
        let verdict =
            if checks_records { self.check_records(&batch, memory, now) } else { validate_within(&batch, memory) };
        let misstated = match verdict {
            Ok(header) if header.has_append_time => return Err(BatchError::ClaimsAppendTime),
            Ok(header) if !self.append_time => return Ok((header, batch)),
            Ok(_) => None,
            Err(BatchError::Misstated(latest)) => Some(latest),
            Err(error) => return Err(error),
        };
        let mut batch = batch.into_mut();
        match misstated.filter(|_| !self.append_time) {
            Some(latest) => restate_latest(&mut batch, latest),
            None => set_append_time(&mut batch, now),
        }
        Ok((BatchHeader::parse(&batch)?, batch.into()))
    }

    fn check_records(&self, batch: &[u8], memory: usize, now: Timestamp) -> Result<BatchHeader, BatchError> {
        let earliest = Timestamp(self.before_ms.map_or(i64::MIN, |ms| now.0.saturating_sub_unsigned(ms)));
        let latest = Timestamp(self.after_ms.map_or(i64::MAX, |ms| now.0.saturating_add_unsigned(ms)));
        let (mut largest, mut positions, most) = (0, Vec::new(), LISTED + batch.len() / BYTES_PER_LISTED);
        let mut keyless = Vec::new();
        let verdict = validate_each(batch, memory, |Scanned { position, time, bytes, has_key }| {
            largest = largest.max(bytes);
            let is_timely = self.append_time || time == NO_TIMESTAMP || (earliest..=latest).contains(&time);
            for (is_wrong, list) in [(!is_timely, &mut positions), (self.needs_keys && !has_key, &mut keyless)] {
                if is_wrong && list.len() < most && list.last() < Some(&position) {
                    list.push(position);
                }
            }
        });
        if !matches!(verdict, Ok(_) | Err(BatchError::Misstated(_))) {
            return verdict;
        }
        let is_passed = |limit: &u32| largest > u64::from(*limit) + varint::size((*limit).into()) as u64;
        if let Some(limit) = self.record_bytes.filter(is_passed)
            && BatchHeader::parse(batch)?.compression != Compression::None
        {
            return Err(BatchError::RecordTooLarge(limit));
        }
        if !positions.is_empty() {
            return Err(BatchError::Untimely { earliest, latest, positions });
        }
        if keyless.is_empty() { verdict } else { Err(BatchError::Keyless(keyless)) }
    }
}
