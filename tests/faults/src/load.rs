//! The applications: producers, a consumer group of two, and readers.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use corelog_client::{
    Client, ConsumerOptions, Delivery, Error, ErrorKind, Message, Position, ProducerOptions, ReaderOptions, Record,
    ResetPolicy, TopicOptions,
};
use futures_util::future::try_join_all;
use tokio::sync::Notify;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::cluster::PATIENCE;
use crate::ledger::{Ledger, Offsets, Outcome, PARTITIONS, PRODUCERS, advance, value};
use crate::security::Security;
use crate::{Options, Result};

const TOPIC: &str = "faults";
const GROUP: &str = "checkers";
/// Shorter than the longest outage, so that some records fail.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);
/// Few and large rounds keep the nodes' processor time and files small.
const TICKS_A_SECOND: u32 = 10;
const MESSAGES_AT_ONCE: usize = 1000;

pub(crate) struct Load {
    pub client: Client,
    pub ledger: RefCell<Ledger>,
    pub producing: Cell<bool>,
    /// Rung when a producer has sent the records of a tick.
    pub sending: Notify,
    rate: u32,
}

impl Load {
    pub async fn prepare(servers: &str, security: &Security, options: &Options) -> Result<Self> {
        let topic = TopicOptions::default().partitions(PARTITIONS as u32).replicas(options.nodes.into());
        let root = Client::connect_with(servers, security.as_root()?).await?;
        root.create_topic(TOPIC, topic).await?;
        let login = security.add_user(&root).await?;
        let client = retried(|| Client::connect_with(servers, login.clone().timeout(TIMEOUT))).await?;
        let (ledger, sending) = Default::default();
        Ok(Self { client, ledger, producing: Cell::new(true), sending, rate: options.rate })
    }

    /// Ends only if a check fails.
    pub async fn run(&self) -> Result {
        let producers = try_join_all((0..PRODUCERS).map(|producer| self.produce(producer)));
        tokio::try_join!(producers, self.consume(), self.consume(), self.follow()).map(drop)
    }

    async fn produce(&self, id: usize) -> Result {
        let producer = retried(|| self.client.producer(TOPIC, ProducerOptions::default())).await?;
        // The producer's buffer bounds this queue.
        let (queue, mut unanswered) = unbounded_channel::<(usize, Delivery)>();
        let send = async move {
            let mut ticks = interval(Duration::from_secs(1) / TICKS_A_SECOND);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            let mut partitions = (0..PARTITIONS).cycle();
            while self.producing.get() {
                for partition in partitions.by_ref().take((self.rate / TICKS_A_SECOND) as usize / PRODUCERS) {
                    let number = self.ledger.borrow_mut().send(id, partition);
                    queue
                        .send((number, producer.send(Record::new(value(number)).partition(partition as u32)).await?))?;
                }
                self.sending.notify_waiters();
                ticks.tick().await;
            }
            Result::Ok(producer)
        };
        let settle = async {
            while let Some((number, delivery)) = unanswered.recv().await {
                let outcome = match delivery.await {
                    Ok(ack) => Outcome::Acknowledged(ack.offset),
                    Err(error) if error.outcome_unknown() => Outcome::Unknown,
                    Err(_) => Outcome::NotWritten,
                };
                self.ledger.borrow_mut().settle(number, outcome)?;
            }
            Ok(())
        };
        tokio::try_join!(send, settle).map(drop)
    }

    async fn consume(&self) -> Result {
        let options = || ConsumerOptions::default().reset(ResetPolicy::Fail).session_timeout(TIMEOUT);
        let mut consumer = retried(|| self.client.consumer(GROUP, &[TOPIC], options())).await?;
        loop {
            let received = consumer.recv_many(MESSAGES_AT_ONCE).await;
            self.deliver(received, Ledger::note_group)?;
        }
    }

    async fn follow(&self) -> Result {
        let mut reader = retried(|| self.client.reader(TOPIC, from(Position::Earliest))).await?;
        loop {
            let received = reader.recv_many(MESSAGES_AT_ONCE).await;
            self.deliver(received, Ledger::note_reader)?;
        }
    }

    /// Reads each partition anew, from `depth` records before the last that was seen through its present end.
    pub async fn reread(&self, depth: u64) -> Result<Offsets> {
        let seen = self.ledger.borrow().ends();
        let mut next = seen.map(|end| end.saturating_sub(depth));
        let ends = retried(|| self.client.find_offsets(TOPIC, Position::Latest)).await?;
        for (partition, end) in ends.into_iter().enumerate() {
            if end < seen[partition] {
                fail!("partition {partition} was read up to offset {}, and now ends at {end}", seen[partition]);
            }
            let start = Position::Offset(next[partition]);
            let mut reader = retried(|| self.client.reader(TOPIC, from(start).partitions([partition as u32]))).await?;
            while next[partition] < end {
                let Ok(received) = tokio::time::timeout(PATIENCE, retry_read(&mut reader)).await else {
                    fail!("offset {} of partition {partition} cannot be read for {PATIENCE:?}", next[partition]);
                };
                self.deliver(received, |ledger, partition, offset, value| {
                    advance(&mut next, partition, offset)?;
                    ledger.note(partition, offset, value)
                })?;
            }
        }
        Ok(next)
    }

    fn deliver(
        &self,
        received: corelog_client::Result<Vec<Message>>,
        mut note: impl FnMut(&mut Ledger, usize, u64, &[u8]) -> Result,
    ) -> Result {
        let messages = match received {
            Ok(messages) => messages,
            Err(error) if is_outage(&error) => Vec::new(),
            Err(error) => fail!("a consumer or a reader has failed: {error}"),
        };
        let ledger = &mut *self.ledger.borrow_mut();
        messages.into_iter().try_for_each(|Message { partition, offset, value, .. }| {
            note(ledger, partition as usize, offset, &value.unwrap_or_default())
        })
    }
}

fn from(position: Position) -> ReaderOptions {
    ReaderOptions::default().from(position).reset(ResetPolicy::Fail)
}

fn is_outage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Unreachable)
}

async fn retry_read(reader: &mut corelog_client::Reader) -> corelog_client::Result<Vec<Message>> {
    loop {
        match reader.recv_many(MESSAGES_AT_ONCE).await {
            Err(error) if is_outage(&error) => {}
            received => return received,
        }
    }
}

async fn retried<T, F: Future<Output = corelog_client::Result<T>>>(mut call: impl FnMut() -> F) -> Result<T> {
    let began = Instant::now();
    loop {
        match call().await {
            Err(error) if is_outage(&error) && began.elapsed() < PATIENCE => sleep(Duration::from_millis(100)).await,
            outcome => return Ok(outcome?),
        }
    }
}
