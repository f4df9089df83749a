//! Applications that keep asking a real consumer for more, and note what they are handed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use corelog_client::{ClientOptions, Consumer, ConsumerOptions, Error, Event, Position, TopicPartition};
use corelog_runtime::Io;
use corelog_tests::{Application, sleep, within};

use super::fixture::*;

#[derive(Default)]
pub struct Notes {
    pub records: Vec<(Duration, TopicPartition, u64)>,
    /// All events but records.
    pub events: Vec<Event>,
    pub errors: Vec<Error>,
    pub assignment: Vec<TopicPartition>,
    pub member: Option<u64>,
    closing: bool,
    closed: Option<Result<(), Error>>,
}

pub struct Worker {
    pub app: Application,
    pub notes: Rc<RefCell<Notes>>,
}

impl Worker {
    /// Starts to join `billing`, and does not wait for it.
    pub fn start(cluster: &ScenarioCluster) -> Self {
        Self::with(cluster, &[TOPIC], ConsumerOptions::default())
    }

    pub fn with(cluster: &ScenarioCluster, topics: &'static [&str], options: ConsumerOptions) -> Self {
        let app = cluster.add_application();
        Self::spawn(app.clone(), async move {
            app.connect(ClientOptions::default()).await.unwrap().consumer(GROUP, topics, options).await.unwrap()
        })
    }

    pub fn adopt(app: Application, consumer: Consumer) -> Self {
        Self::spawn(app, async { consumer })
    }

    fn spawn(app: Application, consumer: impl Future<Output = Consumer> + 'static) -> Self {
        let (io, notes) = (app.io(), Rc::<RefCell<Notes>>::default());
        let shared = notes.clone();
        app.spawn(async move {
            let mut consumer = consumer.await;
            while !shared.borrow().closing {
                let next = within(&io, millis(50), consumer.next_event(100)).await;
                let failed = matches!(next, Some(Err(_)));
                shared.borrow_mut().note(io.now(), next, &consumer);
                if failed {
                    sleep(&io, millis(100)).await;
                }
            }
            let closed = consumer.close().await;
            shared.borrow_mut().closed = Some(closed);
        });
        Self { app, notes }
    }

    #[track_caller]
    pub fn close(&self, cluster: &ScenarioCluster) {
        self.notes.borrow_mut().closing = true;
        cluster.run_until(|| self.notes.borrow().closed.is_some());
        self.notes.borrow_mut().closed.take().unwrap().unwrap();
    }

    pub fn partitions(&self) -> Vec<u32> {
        self.notes.borrow().assignment.iter().map(|owned| owned.partition).collect()
    }

    pub fn member(&self) -> Option<u64> {
        self.notes.borrow().member
    }

    pub fn offsets(&self, partition: u32) -> Vec<u64> {
        let notes = self.notes.borrow();
        notes.records.iter().filter(|(_, from, _)| from.partition == partition).map(|(.., offset)| *offset).collect()
    }

    /// The longest time between two records of a partition.
    pub fn longest_gap(&self, partition: u32) -> Duration {
        let notes = self.notes.borrow();
        let of_partition = notes.records.iter().filter(|(_, from, _)| from.partition == partition);
        let times: Vec<_> = of_partition.map(|(at, ..)| *at).collect();
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    }

    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.notes.borrow_mut().events)
    }
}

impl Notes {
    fn note(&mut self, now: Duration, next: Option<Result<Event, Error>>, consumer: &Consumer) {
        match next {
            Some(Ok(Event::Records(records))) => {
                self.records.extend(records.iter().map(|record| (now, record.topic_partition(), record.offset)));
            }
            Some(Ok(event)) => self.events.push(event),
            Some(Err(error)) => self.errors.push(error),
            None => {}
        }
        (self.assignment, self.member) = (consumer.assignment(), consumer.member_id());
    }
}

/// Waits until these are the members, and they and the group agree on one owner for each partition. Returns how many
/// each has, in rising order.
#[track_caller]
pub fn settle<'a>(cluster: &ScenarioCluster, workers: impl IntoIterator<Item = &'a Worker>) -> Vec<usize> {
    let workers: Vec<_> = workers.into_iter().collect();
    cluster.run_until(|| workers.iter().all(|worker| worker.member().is_some()));
    cluster.eventually(|| {
        let group = cluster.membership();
        let mut owned = BTreeMap::<_, Vec<_>>::new();
        for ((_, topic), partitions) in group.summary.topics.iter().zip(&group.partitions) {
            for (number, ownership) in (0..).zip(partitions) {
                let Some(owner) = ownership.owner.filter(|_| ownership.owner == ownership.target) else { return false };
                owned.entry(owner.0).or_default().push(TopicPartition::new(topic.to_string(), number));
            }
        }
        let mut agrees = |worker: &&Worker| {
            let mut granted = worker.member().and_then(|member| owned.remove(&member)).unwrap_or_default();
            granted.sort();
            granted == worker.notes.borrow().assignment
        };
        group.members.len() == workers.len() && workers.iter().all(&mut agrees) && owned.is_empty()
    });
    let mut counts: Vec<_> = workers.iter().map(|worker| worker.partitions().len()).collect();
    counts.sort();
    counts
}

/// Between them, the workers get every record of a topic from offset `first` on, once and in order, and no error.
#[track_caller]
pub fn assert_each_once<'a>(
    cluster: &ScenarioCluster,
    topic: &str,
    first: u64,
    workers: impl IntoIterator<Item = &'a Worker>,
) {
    let workers: Vec<_> = workers.into_iter().collect();
    let ends = cluster.ok(cluster.admin.find_offsets(topic, Position::Latest));
    assert!(ends.iter().all(|end| *end > first), "a partition has nothing to deliver: {ends:?}");
    let delivered = || {
        let mut records: Vec<_> = workers.iter().flat_map(|worker| worker.notes.borrow().records.clone()).collect();
        records.sort_by_key(|(at, ..)| *at);
        let mut offsets = vec![Vec::new(); ends.len()];
        for (_, from, offset) in records.into_iter().filter(|(_, from, _)| &*from.topic == topic) {
            offsets[from.partition as usize].push(offset);
        }
        offsets
    };
    cluster.eventually(|| delivered().iter().zip(&ends).all(|(offsets, end)| offsets.contains(&(end - 1))));
    cluster.run_for(millis(200));
    assert_eq!(delivered(), ends.iter().map(|end| Vec::from_iter(first..*end)).collect::<Vec<_>>());
    for worker in workers {
        assert!(worker.notes.borrow().errors.is_empty(), "{:?}", worker.notes.borrow().errors);
    }
}
