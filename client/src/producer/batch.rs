//! A batch that the application fills itself.

use std::fmt;

use bytes::BytesMut;
use corelog_protocol::batch::BatchBuilder;
use corelog_protocol::{ErrorCode, Timestamp, limits};

use super::buffer::Buffer;
use super::{Ack, Delivery, Producer, Record, too_large};
use crate::engine::lock;
use crate::{Error, Result};

const REMEDY: &str = "send fewer records at once";

/// Records that go to one partition together, and share one [`Delivery`].
///
/// This is the cheapest way to send: a record is copied once from borrowed bytes, and takes no lock, allocation or
/// look at the clock. Nothing is sent before [`Batch::send`].
#[must_use]
pub struct Batch<'a> {
    producer: &'a Producer,
    builder: BatchBuilder,
    now: Timestamp,
}

impl Producer {
    /// An empty batch that takes `capacity` bytes before it has to grow. Its records get the time of this call.
    pub fn batch(&self, capacity: usize) -> Batch<'_> {
        let engine = &self.owner.0.client.engine;
        let builder = BatchBuilder::new_in(engine.buffers.take(capacity.min(limits::DECOMPRESSED_BYTES)));
        Batch { producer: self, builder, now: engine.wall() }
    }
}

impl Batch<'_> {
    /// Adds a record. Its key does not choose the partition. After an error the batch is as it was.
    #[inline]
    pub fn push(&mut self, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        check_size(self.builder.size() + key.map_or(0, <[u8]>::len) + value.len())?;
        self.builder.push(self.now, key, Some(value), &[]);
        Ok(())
    }

    /// Like [`Batch::push`], for a record with headers, a time of its own or no value.
    pub fn push_record(&mut self, record: &Record) -> Result<()> {
        check_size(self.builder.size() + record.size_bound())?;
        record.append_to(&mut self.builder, self.now);
        Ok(())
    }

    /// Sends it to `partition`, or else to the next partition in turn, waiting only for room in the buffer.
    ///
    /// The records are stored together or not at all, and the [`Ack`] has the first one's offset.
    pub async fn send(self, partition: Option<u32>) -> Result<Delivery> {
        let (producer, records) = (self.producer, self.builder.records());
        let (shared, batch) = (&producer.owner.0, self.finish()?);
        let push = |buffer: &mut Buffer| buffer.push_batch(partition, batch, records, &shared.client.engine);
        producer.when(Buffer::has_room, push).await
    }

    /// Stores it only if `partition` ends at `offset`, so that its first record gets that offset, and waits for the
    /// outcome. Otherwise the error has [`ErrorCode::OffsetMismatch`]. A retry after a failover is recognised.
    ///
    /// It does not queue behind what the producer has accepted before, so [`flush`](Producer::flush) that first.
    pub async fn send_at(self, partition: u32, offset: u64) -> Result<Ack> {
        let shared = &self.producer.owner.0;
        let layout = lock(&shared.buffer).layout.clone();
        shared.conditional.append(&shared.client, &layout, Ack { partition, offset }, self.finish()?).await
    }

    fn finish(self) -> Result<BytesMut> {
        let (shared, builder) = (&self.producer.owner.0, self.builder);
        if builder.records() == 0 {
            return Err(Error::coded(ErrorCode::InvalidArgument, "the batch has no records; send at least one"));
        }
        check_size(builder.size())?;
        let batch = shared.compressors.finish(builder);
        if batch.len() > limits::BATCH_BYTES {
            return Err(too_large("batch", batch.len(), "8 MiB", REMEDY));
        }
        Ok(batch)
    }
}

#[inline]
pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > limits::DECOMPRESSED_BYTES {
        return Err(too_large("batch", bytes, "8 MiB, or 64 MiB before compression", REMEDY));
    }
    Ok(())
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("records", &self.builder.records()).finish_non_exhaustive()
    }
}
