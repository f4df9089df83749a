//! Creating and deleting topics and groups, and finding offsets.

use std::time::{Duration, Instant, UNIX_EPOCH};

use corelog_client::Position;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication, TopicResult};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::{Offset, TopicPartitionList};

use super::{Brokers, Handle, blocking};
use crate::Error;
use crate::target::{Topic, TopicSpec};

const DEFAULT_REPLICAS: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

impl Brokers {
    /// Returns once every partition has a leader that answers.
    pub async fn ensure(&self, name: &str, plan: &TopicSpec<'_>) -> Result<Topic, Error> {
        let known = self.metadata(name).await?;
        if plan.name.is_none() || known.topics().iter().all(|topic| topic.partitions().is_empty()) {
            let replicas = plan.replicas.unwrap_or(known.brokers().len().min(DEFAULT_REPLICAS) as u32);
            let [partitions, replicas] = [plan.partitions, replicas].map(|count| count.min(i32::MAX as u32) as i32);
            let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
            match outcome(self.admin()?.create_topics([&topic], &self.admin_options()).await?) {
                Err(KafkaError::AdminOp(RDKafkaErrorCode::TopicAlreadyExists)) if plan.name.is_some() => {}
                created => created?,
            }
        }
        let began = Instant::now();
        loop {
            match self.describe(name).await {
                Err(_) if began.elapsed() < self.timeout => tokio::time::sleep(RETRY_PAUSE).await,
                described => return described,
            }
        }
    }

    pub async fn delete(&self, topic: &Topic) -> Result<(), Error> {
        Ok(outcome(self.admin()?.delete_topics(&[&topic.name], &self.admin_options()).await?)?)
    }

    /// Makes a group that starts at `from`. Members that looked their start up by themselves could miss the first records.
    pub async fn commit_start(&self, group: &str, topic: &Topic, from: Position) -> Result<(), Error> {
        let mut list = TopicPartitionList::new();
        for (partition, start) in (0..).zip(self.offsets(topic, from).await?) {
            list.add_partition_offset(&topic.name, partition, Offset::Offset(start as i64))?;
        }
        let config = self.config(&[("group.id", &group), ("enable.auto.commit", &false)]);
        let consumer = Handle::new(config.create::<BaseConsumer>()?);
        Ok(blocking(move || consumer.commit(&list, CommitMode::Sync)).await?)
    }

    pub async fn delete_group(&self, name: &str) -> Result<(), Error> {
        Ok(outcome(self.admin()?.delete_groups(&[name], &self.admin_options()).await?)?)
    }

    /// How many brokers the cluster has.
    pub async fn count(&self) -> Result<usize, Error> {
        Ok(self.metadata("corelog-bench").await?.brokers().len())
    }

    pub async fn offsets(&self, topic: &Topic, position: Position) -> Result<Vec<u64>, Error> {
        let consumer = Handle::new(self.config(&[]).create::<BaseConsumer>()?);
        let (topic, timeout) = (topic.clone(), self.timeout);
        blocking(move || find(&*consumer, &topic.name, 0..topic.partitions, position, timeout)).await
    }

    async fn describe(&self, name: &str) -> Result<Topic, Error> {
        let metadata = self.metadata(name).await?;
        let partitions = metadata.topics().first().map_or(&[][..], |topic| topic.partitions());
        let Some(first) = partitions.first().filter(|_| partitions.iter().all(|partition| partition.leader() >= 0))
        else {
            return Err(Error::Stalled(format!("{name} is missing, or has a partition without a leader")));
        };
        let (partitions, replicas) = (partitions.len() as u32, first.replicas().len() as u32);
        let topic = Topic { name: name.to_owned(), partitions, replicas };
        self.offsets(&topic, Position::Latest).await.map(|_| topic)
    }

    async fn metadata(&self, name: &str) -> Result<Metadata, Error> {
        let (brokers, name) = (self.clone(), name.to_owned());
        blocking(move || {
            brokers.admin()?.inner().fetch_metadata(Some(&name), brokers.timeout).map_err(|error| {
                Error::Stalled(format!(
                    "no Kafka broker answers at {}: {error}; check the address, --tls-ca, and any login in --kafka-config",
                    brokers.servers
                ))
            })
        })
        .await
    }

    fn admin(&self) -> Result<&AdminClient<DefaultClientContext>, Error> {
        if let Some(admin) = self.admin.get() {
            return Ok(admin);
        }
        let admin = self.config(&[]).create()?;
        Ok(self.admin.get_or_init(|| admin))
    }

    fn admin_options(&self) -> AdminOptions {
        AdminOptions::new().request_timeout(Some(self.timeout)).operation_timeout(Some(self.timeout))
    }
}

fn outcome(results: Vec<TopicResult>) -> Result<(), KafkaError> {
    results.into_iter().try_for_each(|result| result.map(drop).map_err(|(_, code)| KafkaError::AdminOp(code)))
}

/// The offset of `position` in each of `partitions`. It blocks.
pub(super) fn find<C: ConsumerContext>(
    consumer: &impl Consumer<C>,
    topic: &str,
    partitions: std::ops::Range<u32>,
    position: Position,
    timeout: Duration,
) -> Result<Vec<u64>, Error> {
    let ask = |time: Offset| {
        let mut list = TopicPartitionList::new();
        partitions.clone().try_for_each(|partition| list.add_partition_offset(topic, partition as i32, time))?;
        let answer = consumer.offsets_for_times(list, timeout)?;
        let found = answer.elements().into_iter().map(|element| match element.error().map(|()| element.offset())? {
            Offset::Offset(offset) => Ok(Some(offset as u64)),
            _ => Ok(None),
        });
        found.collect::<Result<Vec<_>, KafkaError>>()
    };
    let mut found = ask(match position {
        Position::Earliest => Offset::Beginning,
        Position::Time(time) => Offset::Offset(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64),
        _ => Offset::End,
    })?;
    // A partition with no record as late as that has no answer.
    if found.contains(&None) {
        found.iter_mut().zip(ask(Offset::End)?).for_each(|(found, end)| *found = found.or(end));
    }
    let found: Option<_> = found.into_iter().collect();
    found.ok_or_else(|| Error::Stalled(format!("the broker names no end for a partition of {topic}")))
}
