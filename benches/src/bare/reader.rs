//! A consumer of given partitions, which fetches ahead by one reply.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::time::Instant;

use bytes::{Buf, BufMut, Bytes};
use corelog_client::Position;
use corelog_protocol::batch::Records;
use tokio::sync::mpsc;

use super::Node;
use super::wire::{FETCH, Wire, put_topic, take, take_success, take_topic};
use crate::check::Arrival;
use crate::payload::Stamp;
use crate::source::Span;
use crate::target::Topic;
use crate::{Error, Result};

const DOING: &str = "fetch through the Kafka port";
const NO_REPLICA: i32 = -1;
const WAIT_MS: u32 = 100;
const PARTITION_BYTES: u32 = 1 << 20;
const FETCH_BYTES: u32 = 4 << 20;
/// A batch's length follows its offset, and counts neither.
const BATCH_LENGTH: Range<usize> = 8..12;

pub(crate) struct Reader {
    fetched: mpsc::Receiver<io::Result<Vec<Fetched>>>,
    at_hand: VecDeque<Fetched>,
}

/// A batch whose checksum is right.
struct Fetched {
    partition: u32,
    wanted: Range<u64>,
    records: Records,
}

struct Fetcher {
    wire: Wire,
    topic: String,
    /// The offsets that are still to be fetched. None is empty.
    missing: BTreeMap<u32, Range<u64>>,
}

impl Reader {
    pub async fn open(node: &Node, topic: Topic, span: Span) -> Result<Self> {
        let starts = node.client.find_offsets(&topic.name, span.from).await?;
        let ends = match span.until_end {
            true => node.client.find_offsets(&topic.name, Position::Latest).await?,
            false => vec![u64::MAX; starts.len()],
        };
        let offsets = (0..).zip(starts.into_iter().zip(ends).map(|(start, end)| start..end));
        let missing = offsets.filter(|(partition, it)| span.partitions.contains(partition) && !it.is_empty()).collect();
        let wire = Wire::connect(node.address, node.timeout).await.map_err(Error::doing(DOING))?;
        let (ahead, fetched) = mpsc::channel(1);
        tokio::spawn(Fetcher { wire, topic: topic.name, missing }.run(ahead));
        Ok(Self { fetched, at_hand: VecDeque::new() })
    }

    /// As [`Source::receive`](crate::source::Source::receive).
    pub async fn receive(&mut self, most: usize, mut take: impl FnMut(Arrival<'_>, Instant)) -> Result {
        let mut taken = 0;
        while taken == 0 {
            if self.at_hand.is_empty() {
                let Some(batches) = self.fetched.recv().await else { return Ok(()) };
                self.at_hand = batches.map_err(Error::doing(DOING))?.into();
            }
            let now = Instant::now();
            while taken < most
                && let Some(Fetched { partition, wanted, records }) = self.at_hand.front_mut()
            {
                let Some(record) = records.next().transpose().map_err(io::Error::other).map_err(Error::doing(DOING))?
                else {
                    self.at_hand.pop_front();
                    continue;
                };
                if wanted.contains(&record.offset.0) {
                    let stamp = record.headers.first().and_then(|it| Stamp::decode(&it.key, it.value.as_deref()?));
                    let (key, value) = (record.key.as_deref(), record.value.as_deref());
                    take(Arrival { partition: *partition, offset: record.offset.0, stamp, key, value }, now);
                    taken += 1;
                }
            }
        }
        Ok(())
    }
}

impl Fetcher {
    async fn run(mut self, ahead: mpsc::Sender<io::Result<Vec<Fetched>>>) {
        while !self.missing.is_empty() {
            let batches = self.fetch().await;
            let has_failed = batches.is_err();
            if ahead.send(batches).await.is_err() || has_failed {
                return;
            }
        }
    }

    async fn fetch(&mut self) -> io::Result<Vec<Fetched>> {
        let request = self.request();
        let (mut reply, mut batches) = (self.wire.call(FETCH, &request).await?, Vec::new());
        let _throttle = reply.try_get_i32()?;
        for _ in 0..take_topic(&mut reply)? {
            let partition = reply.try_get_u32()?;
            take_success(&mut reply)?;
            let _ends_and_no_aborted_transactions = take(&mut reply, 20)?;
            let length = reply.try_get_i32()?.max(0);
            let mut bytes = take(&mut reply, length as usize)?;
            while let (Some(batch), Some(missing)) = (take_batch(&mut bytes), self.missing.get_mut(&partition)) {
                let records = Records::new(batch).map_err(io::Error::other)?;
                let wanted = missing.clone();
                missing.start = records.header().end_offset().0;
                batches.push(Fetched { partition, wanted, records });
            }
        }
        self.missing.retain(|_, missing| !missing.is_empty());
        Ok(batches)
    }

    fn request(&self) -> Vec<u8> {
        let (mut request, least_bytes, isolation) = (Vec::new(), 1, 0);
        request.put_i32(NO_REPLICA);
        [WAIT_MS, least_bytes, FETCH_BYTES].into_iter().for_each(|field| request.put_u32(field));
        request.put_u8(isolation);
        put_topic(&mut request, &self.topic, self.missing.len());
        for (partition, missing) in &self.missing {
            request.put_u32(*partition);
            request.put_u64(missing.start);
            request.put_u32(PARTITION_BYTES);
        }
        request
    }
}

/// The last batch of a partition may be cut short, and then comes again.
fn take_batch(bytes: &mut Bytes) -> Option<Bytes> {
    let length = bytes.get(BATCH_LENGTH)?.get_u32();
    take(bytes, BATCH_LENGTH.end + length as usize).ok()
}
