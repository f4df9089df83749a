//! The fixed header of a batch, which the producer seals and the leader stamps.

use std::mem::offset_of;

use zerocopy::big_endian::{I16, I32, I64, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{BatchError, Compression};
use crate::{Offset, ProducerId, Term, Timestamp, limits};

/// The size of a batch's header.
pub const BATCH_HEADER_BYTES: usize = size_of::<Layout>();

const MAGIC: u8 = 2;
const CODEC_BITS: u16 = 0b111;
/// Says that every record has the batch's latest timestamp, which the leader has written.
const APPEND_TIME_BIT: u16 = 0b1000;
/// In place of the base offset, which no checksum covers and the leader overwrites. See [`mark_oldest`].
const OLDEST_OPEN: Offset = Offset(1 << 63);
/// The length counts what follows the length.
const LENGTH_FROM: usize = offset_of!(Layout, leader_epoch);
/// The offset and the leader's epoch lie before this, so the leader stamps them without a new checksum.
const CHECKSUM_FROM: usize = offset_of!(Layout, attributes);

const MISCOUNTED: BatchError =
    BatchError::Malformed("it has no records, or its last offset does not match their count");

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Layout {
    base_offset: U64,
    length: U32,
    leader_epoch: U32,
    magic: u8,
    checksum: U32,
    attributes: U16,
    last_offset_delta: I32,
    base_timestamp: I64,
    max_timestamp: I64,
    producer_id: I64,
    producer_epoch: I16,
    base_sequence: I32,
    records: I32,
}

/// What makes a batch idempotent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    /// The producer.
    pub id: ProducerId,
    /// At most `i16::MAX`. A higher epoch starts again at sequence 0, and fences the lower ones in that partition.
    pub epoch: u16,
    /// The sequence of the batch's first record. See [`sequence_after`].
    pub sequence: u32,
}

/// The sequence of the batch that follows one of `records` records. Sequences wrap to 0 after `i32::MAX`.
pub fn sequence_after(sequence: u32, records: u32) -> u32 {
    sequence.wrapping_add(records) & i32::MAX as u32
}

/// What the header of a batch says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchHeader {
    /// The offset of its first record, once the leader has stamped it.
    pub base_offset: Offset,
    /// How many records it holds.
    pub records: u32,
    /// How many offsets it spans: 1 or more. Only compaction makes that more than its records.
    pub offsets: u32,
    /// How they are compressed.
    pub compression: Compression,
    /// What the records' timestamps are relative to.
    pub base_timestamp: Timestamp,
    /// The latest of them.
    pub max_timestamp: Timestamp,
    /// Whether the leader has written `max_timestamp`, which then is that of every record.
    pub has_append_time: bool,
    /// Its producer, unless it is not idempotent.
    pub producer: Option<ProducerStamp>,
}

impl BatchHeader {
    /// Reads the header of exactly one batch. Checks neither the checksum nor the records.
    pub fn parse(batch: &[u8]) -> Result<Self, BatchError> {
        if batch.len() > limits::BATCH_BYTES {
            return Err(BatchError::TooLarge(batch.len()));
        }
        let layout = layout(batch)?;
        if layout.magic != MAGIC {
            return Err(BatchError::Unsupported("a format other than version 2"));
        }
        if layout.length.get() as usize != batch.len() - LENGTH_FROM {
            return Err(BatchError::Malformed("it does not have the length that it states"));
        }
        if layout.attributes.get() & !(CODEC_BITS | APPEND_TIME_BIT) != 0 {
            return Err(BatchError::Unsupported("transactions or control records"));
        }
        let (records, last) = (layout.records.get(), layout.last_offset_delta.get());
        if records < 0 || last < 0 || last < records - 1 {
            return Err(MISCOUNTED);
        }
        Ok(Self {
            base_offset: Offset(layout.base_offset.get()),
            records: records as u32,
            offsets: last as u32 + 1,
            compression: Compression::from_code(layout.attributes.get() & CODEC_BITS)?,
            base_timestamp: Timestamp(layout.base_timestamp.get()),
            max_timestamp: Timestamp(layout.max_timestamp.get()),
            has_append_time: layout.attributes.get() & APPEND_TIME_BIT != 0,
            producer: layout.producer()?,
        })
    }

    /// Like [`BatchHeader::parse`], and checks the checksum.
    pub fn verify(batch: &[u8]) -> Result<Self, BatchError> {
        let header = Self::parse(batch)?;
        let (stated, actual) = (layout(batch)?.checksum.get(), checksum(batch));
        if stated == actual { Ok(header) } else { Err(BatchError::Checksum { stated, actual }) }
    }

    /// The offset after the last that the batch spans.
    pub fn end_offset(&self) -> Offset {
        Offset(self.base_offset.0.saturating_add(self.offsets.into()))
    }

    /// Refuses a sparse batch, which no producer may send.
    pub fn dense(self) -> Result<Self, BatchError> {
        if self.records == self.offsets { Ok(self) } else { Err(MISCOUNTED) }
    }

    /// Whether its producer has called [`mark_oldest`] on it.
    pub fn is_marked_oldest(&self) -> bool {
        self.base_offset == OLDEST_OPEN
    }

    /// The timestamp of the record that states this one.
    pub(super) fn record_time(&self, stated: Timestamp) -> Timestamp {
        if self.has_append_time { self.max_timestamp } else { stated }
    }
}

/// Fills the room at the start of `batch`, all but what [`seal`] and [`stamp`] write. `times` are the base timestamp and
/// the latest.
pub(super) fn write_header(batch: &mut [u8], records: u32, compression: Compression, times: [Timestamp; 2]) {
    let length = (batch.len() - LENGTH_FROM) as u32;
    let layout = layout_mut(batch);
    layout.length = length.into();
    layout.magic = MAGIC;
    layout.attributes = (compression as u16).into();
    layout.last_offset_delta = (records as i32 - 1).into();
    [layout.base_timestamp, layout.max_timestamp] = times.map(|time| time.0.into());
    layout.records = (records as i32).into();
}

impl Layout {
    fn producer(&self) -> Result<Option<ProducerStamp>, BatchError> {
        let Ok(id) = u64::try_from(self.producer_id.get()) else { return Ok(None) };
        match (self.producer_epoch.get().try_into(), self.base_sequence.get().try_into()) {
            (Ok(epoch), Ok(sequence)) => Ok(Some(ProducerStamp { id: ProducerId(id), epoch, sequence })),
            _ => Err(BatchError::Malformed("it names a producer but no epoch or no sequence")),
        }
    }
}

/// The producer's last step: writes its id, epoch and sequence, and the checksum. A batch may be sealed again under a
/// new stamp.
pub fn seal(batch: &mut [u8], producer: Option<ProducerStamp>) {
    let layout = layout_mut(batch);
    layout.producer_id = producer.map_or(-1, |stamp| stamp.id.0 as i64).into();
    layout.producer_epoch = producer.map_or(-1, |stamp| stamp.epoch as i16).into();
    layout.base_sequence = producer.map_or(-1, |stamp| stamp.sequence as i32).into();
    write_checksum(batch);
}

/// Repairs a batch that is [`BatchError::Misstated`]. Some Kafka clients leave this field for the leader to fill.
pub fn restate_latest(batch: &mut [u8], latest: Timestamp) {
    layout_mut(batch).max_timestamp = latest.0.into();
    write_checksum(batch);
}

/// Gives every record of a sound batch this timestamp, without touching the records.
pub(super) fn set_append_time(batch: &mut [u8], time: Timestamp) {
    let layout = layout_mut(batch);
    layout.attributes = (layout.attributes.get() | APPEND_TIME_BIT).into();
    restate_latest(batch, time);
}

/// The producer's word that none of its earlier batches for this partition will be sent again. A partition that does not
/// know the producer then takes the batch whatever its sequence.
pub fn mark_oldest(batch: &mut [u8]) {
    layout_mut(batch).base_offset = OLDEST_OPEN.0.into();
}

/// The leader's step: writes the batch's offset and the leader's term in place.
pub fn stamp(batch: &mut [u8], base_offset: Offset, term: Term) {
    let layout = layout_mut(batch);
    layout.base_offset = base_offset.0.into();
    layout.leader_epoch = term.0.into();
}

/// Has a batch span more offsets than it has records. Call it before [`seal`].
pub(super) fn set_offsets(batch: &mut [u8], offsets: u32) {
    layout_mut(batch).last_offset_delta = (offsets as i32 - 1).into();
}

fn write_checksum(batch: &mut [u8]) {
    let checksum = checksum(batch);
    layout_mut(batch).checksum = checksum.into();
}

fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[CHECKSUM_FROM..])
}

fn layout(batch: &[u8]) -> Result<&Layout, BatchError> {
    let (layout, _) = Layout::ref_from_prefix(batch).map_err(|_| BatchError::Malformed("its header is cut short"))?;
    Ok(layout)
}

fn layout_mut(batch: &mut [u8]) -> &mut Layout {
    Layout::mut_from_prefix(batch).expect("the batch was built or parsed before").0
}
