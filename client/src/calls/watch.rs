//! A topic's partitions, and following their changes.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use corelog_protocol::messages::{DescribeTopic, Placement, TopicDescription, TopicSummary};
use corelog_protocol::{ErrorCode, Revision};

use crate::engine::{Task, Timer};
use crate::{Client, Error, ErrorKind, Result, TopicPartition};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// An idle producer whose login has ended should not fill the audit with failures.
const LOCKED_OUT_INTERVAL: Duration = Duration::from_secs(30);

/// A topic at one moment.
pub(crate) struct Layout {
    pub name: Arc<str>,
    pub summary: TopicSummary,
    pub partitions: Vec<Arc<Placement>>,
    changed: Revision,
}

impl Layout {
    fn new(topic: TopicDescription) -> Result<Self> {
        let partitions: Vec<_> = topic.partitions.into_iter().flatten().map(Arc::new).collect();
        if partitions.is_empty() {
            let message = "the node described a topic without partitions; upgrade the older of client and node";
            return Err(Error::coded(ErrorCode::Malformed, message));
        }
        let name = topic.summary.name.to_string().into();
        Ok(Self { name, summary: topic.summary, partitions, changed: topic.changed })
    }

    pub fn partition(&self, partition: u32) -> TopicPartition {
        TopicPartition::new(self.name.clone(), partition)
    }

    pub fn placement(&self, partition: u32) -> Result<Arc<Placement>> {
        self.partitions.get(partition as usize).cloned().ok_or_else(|| self.no_such_partition(partition))
    }

    pub fn no_such_partition(&self, partition: u32) -> Error {
        let (name, last) = (&self.name, self.partitions.len() - 1);
        let message = format!("topic `{name}` has no partition {partition}; choose one from 0 to {last}");
        Error::coded(ErrorCode::PartitionNotFound, message)
    }
}

impl Client {
    pub(crate) async fn layout(&self, topic: &str) -> Result<Layout> {
        Layout::new(self.call(DescribeTopic { name: topic.parse()?, known: Revision(0) }).await?)
    }
}

/// Asks about a topic now and then.
pub(crate) struct TopicWatch {
    client: Client,
    known: Arc<Layout>,
    due: Duration,
    timer: Timer,
    call: Option<Task<Result<TopicDescription>>>,
}

impl TopicWatch {
    pub fn new(client: &Client, known: Arc<Layout>) -> Self {
        let (due, timer) = (client.engine.now() + REFRESH_INTERVAL, client.engine.timer());
        Self { client: client.clone(), known, due, timer, call: None }
    }

    /// Asks at the next poll, because there is a sign of a change.
    pub fn hurry(&mut self) {
        self.due = Duration::ZERO;
    }

    /// The next change. An error means that there will be no other: the topic is gone, whatever now has its name.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Arc<Layout>>> {
        loop {
            let Some(call) = &mut self.call else {
                ready!(self.timer.poll_until(cx, self.due));
                let (name, known) = (self.known.summary.name.clone(), self.known.changed);
                self.call = Some(self.client.call(DescribeTopic { name, known }));
                continue;
            };
            let answer = ready!(call.as_mut().poll(cx));
            self.call = None;
            self.due = self.client.engine.now() + REFRESH_INTERVAL;
            match answer {
                Ok(topic) if topic.summary.id != self.known.summary.id => return Poll::Ready(Err(self.deleted())),
                Ok(topic) if topic.changed > self.known.changed => {
                    self.known = Arc::new(Layout::new(topic)?);
                    return Poll::Ready(Ok(self.known.clone()));
                }
                Err(error) if error.kind() == ErrorKind::NotFound => return Poll::Ready(Err(self.deleted())),
                Err(error) if error.kind() == ErrorKind::Closed => return Poll::Ready(Err(error)),
                Err(error) if error.kind() == ErrorKind::Unauthenticated => self.due += LOCKED_OUT_INTERVAL,
                // Known partitions work without the metadata group.
                Ok(_) | Err(_) => {}
            }
        }
    }

    fn deleted(&self) -> Error {
        let remedy = "to use a new topic of that name, make a new producer or reader";
        Error::coded(ErrorCode::TopicNotFound, format!("topic `{}` has been deleted; {remedy}", self.known.name))
    }
}
