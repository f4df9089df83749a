//! A steady load that reaches every partition.

use std::time::Duration;

use corelog_client::{Message, Producer, Record};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::Result;
use crate::target::next_result;

const RECORD_BYTES: usize = 100;

/// Sends one numbered record to each partition in every round, until it is stopped or dropped.
pub(super) struct Traffic {
    running: oneshot::Sender<()>,
    task: JoinSet<Result<u64>>,
}

impl Traffic {
    pub fn start(producer: Producer, interval: Duration) -> Self {
        let (running, stopped) = oneshot::channel();
        let mut task = JoinSet::new();
        task.spawn(send_rounds(producer, interval, stopped));
        Self { running, task }
    }

    /// Waits for every acknowledgement, and tells how many records each partition got.
    pub async fn stop(mut self) -> Result<u64> {
        drop(self.running);
        next_result(&mut self.task).await.expect("the task was spawned")
    }
}

/// The round in which a record was sent.
pub(super) fn sequence_of(message: &Message) -> Option<u64> {
    message.value.as_ref()?.first_chunk().copied().map(u64::from_le_bytes)
}

async fn send_rounds(producer: Producer, interval: Duration, mut stopped: oneshot::Receiver<()>) -> Result<u64> {
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut rounds = 0_u64;
    loop {
        tokio::select! {
            biased;
            _ = &mut stopped => break,
            _ = ticks.tick() => {}
        }
        let mut value = rounds.to_le_bytes().to_vec();
        value.resize_with(RECORD_BYTES, || fastrand::u8(..));
        let value = bytes::Bytes::from(value);
        for partition in 0..producer.partitions() {
            // The flush below reports any record that failed.
            drop(producer.send(Record::new(value.clone()).partition(partition)).await?);
        }
        rounds += 1;
    }
    producer.flush().await?;
    Ok(rounds)
}
