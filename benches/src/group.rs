//! Consumers that are the members of a temporary group.
//!
//! They read nothing until each has its share, because the check follows a partition at one consumer only.

use std::time::{Duration, Instant};

use corelog_client::{Consumer, ConsumerOptions, Message, ResetPolicy, TopicPartition};

#[cfg(feature = "kafka")]
use crate::kafka;
use crate::source::{Source, Span};
use crate::target::{Connection, Topic};
use crate::{Error, Result, bare};

const SETTLE_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Group {
    name: String,
}

/// A member on the native port.
pub(crate) struct Member {
    consumer: Consumer,
    /// The partitions that wait for the run to begin.
    paused: Vec<TopicPartition>,
}

/// A member that may not have its share yet.
enum Joining {
    Native(Box<Consumer>),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Reader),
}

impl Group {
    pub fn temporary() -> Self {
        Self { name: format!("bench-{:08x}", fastrand::u32(..)) }
    }

    /// Makes a member of each link. Returns each with its partitions, once they have equal shares of the whole `span`.
    pub async fn join(
        &self,
        links: &[Connection],
        topic: &Topic,
        span: Span,
        timeout: Duration,
    ) -> Result<Vec<(Vec<u32>, Source)>> {
        #[cfg(feature = "kafka")]
        if let Some(Connection::Kafka(brokers)) = links.first() {
            brokers.commit_start(&self.name, topic, span.from).await?;
        }
        let mut members = Vec::new();
        for link in links {
            members.push(match link {
                Connection::Native(client) | Connection::Bare(bare::Node { client, .. }) => {
                    let options = ConsumerOptions::default().reset(ResetPolicy::Earliest).start(span.from);
                    let topics = [topic.name.as_str()];
                    Joining::Native(Box::new(
                        client.consumer(&self.name, &topics, options.until_end(span.until_end)).await?,
                    ))
                }
                #[cfg(feature = "kafka")]
                Connection::Kafka(brokers) => {
                    Joining::Kafka(kafka::Reader::join(brokers, &self.name, topic.clone(), span.clone()).await?)
                }
            });
        }
        let began = Instant::now();
        loop {
            let shares = members.iter().map(Joining::share).collect::<Result<Vec<_>>>()?;
            if is_balanced(&shares, topic.partitions) {
                return members.into_iter().zip(shares).map(|(it, share)| Ok((share, it.settle()?))).collect();
            }
            if began.elapsed() > timeout {
                let timeout = humantime::format_duration(timeout);
                return Err(Error::Stalled(format!(
                    "the members got no equal shares within {timeout}; raise --timeout"
                )));
            }
            tokio::time::sleep(SETTLE_POLL).await;
        }
    }

    /// Has the members leave, and deletes the group. They stay until now, or the first to end would cause a rebalance.
    pub async fn disband(self, link: &Connection, members: Vec<Source>) {
        let disband = async {
            futures_util::future::try_join_all(members.into_iter().map(Source::close)).await?;
            link.delete_group(&self.name).await
        };
        if let Err(error) = disband.await {
            eprintln!("warning: {error}; delete the temporary group {} yourself", self.name);
        }
    }
}

/// Whether each partition has one owner, and the shares differ by one at most.
fn is_balanced(shares: &[Vec<u32>], partitions: u32) -> bool {
    let (mut all, least) = (shares.concat(), partitions as usize / shares.len());
    all.sort_unstable();
    all.into_iter().eq(0..partitions) && shares.iter().all(|share| (least..=least + 1).contains(&share.len()))
}

impl Joining {
    fn share(&self) -> Result<Vec<u32>> {
        match self {
            Self::Native(consumer) => Ok(consumer.assignment().iter().map(|it| it.partition).collect()),
            #[cfg(feature = "kafka")]
            Self::Kafka(reader) => reader.share(),
        }
    }

    fn settle(self) -> Result<Source> {
        match self {
            Self::Native(consumer) => {
                // This drops what it has fetched ahead, which would otherwise come for free.
                let paused = consumer.assignment();
                paused.iter().try_for_each(|partition| consumer.pause(partition))?;
                Ok(Source::Member(Box::new(Member { consumer: *consumer, paused })))
            }
            #[cfg(feature = "kafka")]
            Self::Kafka(reader) => reader.settle().map(Source::Kafka),
        }
    }
}

impl Member {
    pub async fn receive(&mut self, most: usize) -> Result<Vec<Message>> {
        self.paused.drain(..).try_for_each(|partition| self.consumer.resume(&partition))?;
        Ok(self.consumer.recv_many(most).await?)
    }

    pub async fn close(self) -> Result {
        Ok(self.consumer.close().await?)
    }
}

#[cfg(test)]
mod tests {
    use super::is_balanced;

    #[test]
    fn shares_are_balanced_only_when_they_are_even_whole_and_apart() {
        assert!(is_balanced(&[vec![2, 0], vec![1]], 3));
        for shares in [[vec![0, 1, 2], vec![]], [vec![0], vec![1]], [vec![0, 1], vec![1]]] {
            assert!(!is_balanced(&shares, 3), "{shares:?}");
        }
    }
}
