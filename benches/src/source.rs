//! A reader of either protocol.

use std::ops::Range;
use std::time::Instant;

use corelog_client::{Message, Position, Reader, ReaderOptions, ResetPolicy};

use crate::check::Arrival;
use crate::group::Member;
#[cfg(feature = "kafka")]
use crate::kafka;
use crate::payload::Stamp;
use crate::target::{Connection, Topic};
use crate::{Result, bare};

/// What a reader reads.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub partitions: Range<u32>,
    pub from: Position,
    /// Whether it stops at the ends that it finds when it opens.
    pub until_end: bool,
}

pub(crate) enum Source {
    Native(Box<Reader>),
    Member(Box<Member>),
    Bare(bare::Reader),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Reader),
}

impl Source {
    pub async fn open(connection: Connection, topic: Topic, span: Span) -> Result<Self> {
        match connection {
            Connection::Native(client) => {
                // A named topic may have a retention. The check finds out by itself which records are missing.
                let options = ReaderOptions::default().reset(ResetPolicy::Earliest);
                let options = options.partitions(span.partitions).from(span.from);
                Ok(Self::Native(Box::new(client.reader(&topic.name, options.until_end(span.until_end)).await?)))
            }
            Connection::Bare(node) => bare::Reader::open(&node, topic, span).await.map(Self::Bare),
            #[cfg(feature = "kafka")]
            Connection::Kafka(brokers) => kafka::Reader::open(&brokers, topic, span).await.map(Self::Kafka),
        }
    }

    /// Waits for records, and hands at most `most` to `take`, with the time when they came. At the end it hands over
    /// none. Safe to cancel.
    pub async fn receive(&mut self, most: usize, mut take: impl FnMut(Arrival<'_>, Instant)) -> Result {
        let messages = match self {
            Self::Native(reader) => reader.recv_many(most).await?,
            Self::Member(member) => member.receive(most).await?,
            Self::Bare(reader) => return reader.receive(most, take).await,
            #[cfg(feature = "kafka")]
            Self::Kafka(reader) => return reader.receive(most, take).await,
        };
        let now = Instant::now();
        messages.iter().for_each(|message| take(arrival(message), now));
        Ok(())
    }

    /// Returns once a member has committed and left its group.
    pub async fn close(self) -> Result {
        match self {
            Self::Native(_) | Self::Bare(_) => {}
            Self::Member(member) => member.close().await?,
            #[cfg(feature = "kafka")]
            Self::Kafka(reader) => reader.close().await,
        }
        Ok(())
    }
}

fn arrival(message: &Message) -> Arrival<'_> {
    Arrival {
        partition: message.partition,
        offset: message.offset,
        stamp: message.headers.first().and_then(|header| Stamp::decode(&header.key, header.value.as_deref()?)),
        key: message.key.as_deref(),
        value: message.value.as_deref(),
    }
}
