//! The batching, pipelined, idempotent producer.

mod batch;
mod buffer;
mod conditional;
mod delivery;
mod encoder;
mod options;
mod ready_queues;
mod record;
mod sender;
#[cfg(test)]
mod tests;
mod window;

use std::fmt;
use std::sync::{Arc, Mutex};

use corelog_protocol::batch::BATCH_HEADER_BYTES;
use corelog_protocol::messages::AllocateProducer;
use corelog_protocol::{ErrorCode, Right, limits};
use tokio::sync::Notify;

pub use batch::Batch;
use buffer::Buffer;
use conditional::ConditionalAppends;
pub use delivery::{Ack, Delivery};
use encoder::Compressors;
pub use options::ProducerOptions;
pub use record::Record;
use sender::Sender;

use crate::calls::TopicWatch;
use crate::engine::lock;
use crate::{Client, Error, Result};

/// What the handles share with the producer's task.
struct Shared {
    client: Client,
    options: ProducerOptions,
    compressors: Arc<Compressors>,
    buffer: Mutex<Buffer>,
    /// Told when batches get their outcome, which also makes room.
    answered: Notify,
    conditional: ConditionalAppends,
}

/// Lets the task end, once it has sent what it holds.
struct CloseOnDrop(Arc<Shared>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let mut buffer = lock(&self.0.buffer);
        buffer.abandoned = true;
        buffer.sender.wake();
    }
}

/// Sends records to one topic. Each is stored once, in the order of sending within its partition.
///
/// A record goes out at once if the way is free, and is batched with others if not. Clones share the batches.
/// Records are still sent after the last clone is dropped, but only while the runtime lives, so [`flush`] first.
///
/// [`flush`]: Producer::flush
#[derive(Clone)]
pub struct Producer {
    owner: Arc<CloseOnDrop>,
}

impl Client {
    /// A producer for a topic that exists.
    pub async fn producer(&self, topic: &str, options: ProducerOptions) -> Result<Producer> {
        let denied = |error: Error| error.needing(Right::Produce, topic);
        let layout = Arc::new(self.layout(topic).await.map_err(denied)?);
        let id = self.call(AllocateProducer {}).await.map_err(denied)?.id;
        let watch = TopicWatch::new(self, layout.clone());
        let buffer = Mutex::new(Buffer::new(layout, options.clone(), &self.engine));
        let compressors = Arc::new(Compressors::new(options.compression, self.engine.buffers.clone()));
        let (answered, conditional) = Default::default();
        let shared = Arc::new(Shared { client: self.clone(), options, compressors, buffer, answered, conditional });
        self.engine.spawn(Sender::new(shared.clone(), id, watch).run());
        Ok(Producer { owner: Arc::new(CloseOnDrop(shared)) })
    }
}

impl Producer {
    /// Accepts a record, waiting only for room in the buffer. The [`Delivery`] tells what becomes of it.
    ///
    /// After an error, or if this future is dropped, the record has not been accepted.
    pub async fn send(&self, record: Record) -> Result<Delivery> {
        let size = record.size_bound();
        if BATCH_HEADER_BYTES + size > limits::BATCH_BYTES {
            return Err(too_large("record", size, "8 MiB, less a batch's header", "send smaller records"));
        }
        let engine = &self.owner.0.client.engine;
        let now = engine.wall();
        self.when(Buffer::has_room, |buffer| buffer.push(&record, size, now, engine)).await
    }

    /// Sends records as exactly one batch to `partition`, or else to the next partition in turn.
    ///
    /// They are stored together or not at all, and the [`Ack`] has the first one's offset. Their keys and their own
    /// partitions do not choose the partition. [`Producer::batch`] does the same from borrowed bytes.
    pub async fn send_batch(
        &self,
        partition: Option<u32>,
        records: impl IntoIterator<Item = Record>,
    ) -> Result<Delivery> {
        let records: Vec<_> = records.into_iter().collect();
        let size = records.iter().map(Record::size_bound).fold(BATCH_HEADER_BYTES, usize::saturating_add);
        batch::check_size(size)?;
        let mut batch = self.batch(size);
        records.into_iter().try_for_each(|record| batch.push_record(&record))?;
        batch.send(partition).await
    }

    /// Waits until every record accepted so far has its outcome. Fails if any has failed since the last flush,
    /// and [`Error::failed_records`] then tells how many.
    pub async fn flush(&self) -> Result<()> {
        let last = lock(&self.owner.0.buffer).last_number;
        self.when(|buffer| buffer.is_answered_through(last), Buffer::take_failure).await
    }

    /// How many partitions the topic has. A change shows within about a second.
    pub fn partitions(&self) -> u32 {
        lock(&self.owner.0.buffer).partitions()
    }

    async fn when<T>(&self, ready: impl Fn(&Buffer) -> bool, then: impl FnOnce(&mut Buffer) -> T) -> T {
        let shared = &self.owner.0;
        // A loop of sends that never has to wait must still let the producer's task run.
        tokio::task::coop::consume_budget().await;
        loop {
            let answered = {
                let mut buffer = lock(&shared.buffer);
                if ready(&buffer) {
                    return then(&mut buffer);
                }
                shared.answered.notified()
            };
            answered.await;
        }
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = lock(&self.owner.0.buffer).layout.name.clone();
        f.debug_struct("Producer").field("topic", &topic).finish_non_exhaustive()
    }
}

fn too_large(what: &str, size: usize, limit: &str, remedy: &str) -> Error {
    Error::coded(ErrorCode::LimitExceeded, format!("the {what} is {size} bytes, but the limit is {limit}; {remedy}"))
}
