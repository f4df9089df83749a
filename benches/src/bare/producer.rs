//! An idempotent producer that sends each batch in a request of its own, with `acks=all`.

use std::io;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, BytesMut};
use corelog_protocol::batch::{BatchBuilder, Compression, ProducerStamp, RecordHeader, seal, sequence_after};
use corelog_protocol::{ProducerId, Timestamp};
use tokio::sync::{mpsc, oneshot};

use super::Node;
use super::wire::{INIT_PRODUCER_ID, PRODUCE, Replies, Requests, Wire, put_topic, take, take_success, take_topic};
use crate::payload::Batch;
use crate::target::Topic;
use crate::{Error, LoadOptions, Result};

const DOING: &str = "produce through the Kafka port";
const NO_TRANSACTION: i16 = -1;
const ALL_REPLICAS: i16 = -1;

type Answer = oneshot::Sender<io::Result<()>>;

pub(crate) struct Producer {
    requests: Requests,
    unanswered: mpsc::UnboundedSender<Answer>,
    topic: String,
    /// For the next batch of each partition.
    stamps: Vec<ProducerStamp>,
    batch_bytes: usize,
    timeout: Duration,
}

pub(crate) struct Receipt(oneshot::Receiver<io::Result<()>>);

impl Producer {
    pub async fn open(node: &Node, topic: &Topic, load: &LoadOptions) -> Result<Self> {
        let opening = async {
            let mut wire = Wire::connect(node.address, node.timeout).await?;
            io::Result::Ok((first_stamp(&mut wire).await?, wire))
        };
        let (stamp, Wire { requests, replies }) = opening.await.map_err(Error::doing(DOING))?;
        let (unanswered, answers) = mpsc::unbounded_channel();
        tokio::spawn(hand_out(replies, answers));
        Ok(Self {
            requests,
            unanswered,
            topic: topic.name.clone(),
            stamps: vec![stamp; topic.partitions as usize],
            batch_bytes: load.batch_bytes() as usize,
            timeout: node.timeout,
        })
    }

    pub async fn send(&mut self, batch: &Batch<'_>) -> Result<Receipt> {
        let (mut built, stamp) = (build(batch, self.batch_bytes), &mut self.stamps[batch.partition() as usize]);
        seal(&mut built, Some(*stamp));
        stamp.sequence = sequence_after(stamp.sequence, batch.stamp.records);

        let mut fields = Vec::new();
        fields.put_i16(NO_TRANSACTION);
        fields.put_i16(ALL_REPLICAS);
        fields.put_u32(self.timeout.as_millis() as u32);
        put_topic(&mut fields, &self.topic, 1);
        fields.put_u32(batch.partition());
        fields.put_u32(built.len() as u32);
        let sent = tokio::time::timeout(self.timeout, self.requests.send(PRODUCE, &fields, &built)).await;
        sent.map_err(Error::doing(DOING))?.map_err(Error::doing(DOING))?;

        let (answer, answered) = oneshot::channel();
        // If nobody reads replies any more, the receipt tells.
        let _ = self.unanswered.send(answer);
        Ok(Receipt(answered))
    }
}

impl Receipt {
    pub async fn acknowledged(self) -> Result {
        self.0.await.unwrap_or_else(|_| Err(io::ErrorKind::ConnectionAborted.into())).map_err(Error::doing(DOING))
    }
}

async fn first_stamp(wire: &mut Wire) -> io::Result<ProducerStamp> {
    let mut request = Vec::new();
    request.put_i16(NO_TRANSACTION);
    request.put_i32(i32::MAX);
    let mut reply = wire.call(INIT_PRODUCER_ID, &request).await?;
    let _throttle = reply.try_get_i32()?;
    take_success(&mut reply)?;
    Ok(ProducerStamp { id: ProducerId(reply.try_get_u64()?), epoch: reply.try_get_u16()?, sequence: 0 })
}

fn build(batch: &Batch<'_>, bytes: usize) -> BytesMut {
    let now = Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);
    let stamp = [RecordHeader { key: batch.stamp.header().to_owned(), value: Some(batch.stamp.encode()) }];
    let mut builder = BatchBuilder::with_capacity(bytes);
    for (index, (key, value)) in batch.records().enumerate() {
        builder.push(now, key, Some(value), if index == 0 { &stamp } else { &[] });
    }
    builder.finish(Compression::None)
}

/// Gives each request its reply. After a failure the replies may be out of step, so it ends there.
async fn hand_out(mut replies: Replies, mut answers: mpsc::UnboundedReceiver<Answer>) {
    while let Some(answer) = answers.recv().await {
        let outcome = replies.next().await.and_then(|mut reply| {
            take_topic(&mut reply)?;
            let _partition = take(&mut reply, 4)?;
            take_success(&mut reply)
        });
        let has_failed = outcome.is_err();
        if answer.send(outcome).is_err() || has_failed {
            return;
        }
    }
}
