//! The members of the group under test.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use corelog_client::{Client, Consumer, ConsumerOptions, ErrorCode};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::ledger::Ledger;
use super::traffic::sequence_of;
use crate::target::{Topic, next_result};
use crate::{Error, Result, Target};

/// A consumer group that has the name of its topic.
pub(super) struct Group<'a> {
    target: &'a Target,
    name: &'a str,
    ledger: Arc<Mutex<Ledger>>,
    /// Oldest first. A member leaves when its sender is dropped.
    members: VecDeque<(u32, oneshot::Sender<()>)>,
    joined: u32,
    tasks: JoinSet<Result>,
}

impl<'a> Group<'a> {
    pub fn new(target: &'a Target, topic: &'a Topic) -> Self {
        let ledger = Arc::new(Mutex::new(Ledger::new(topic.partitions, Instant::now())));
        Self { target, name: &topic.name, ledger, members: VecDeque::new(), joined: 0, tasks: JoinSet::new() }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    /// Adds a member. Opens a window at the time of its call to join, and returns that time.
    pub async fn join(&mut self) -> Result<Instant> {
        let client = self.target.connect().await?;
        let called = self.open_window();
        let consumer = client.consumer(self.name, &[self.name], ConsumerOptions::default()).await?;
        let (stay, leave) = oneshot::channel();
        self.joined += 1;
        self.members.push_back((self.joined, stay));
        self.tasks.spawn(serve(consumer, self.joined, self.ledger.clone(), leave));
        Ok(called)
    }

    /// Tells the oldest member to leave. Opens a window at that time, and returns it.
    pub fn leave(&mut self) -> Instant {
        let called = self.open_window();
        self.members.pop_front();
        called
    }

    fn open_window(&self) -> Instant {
        let now = Instant::now();
        self.ledger().open_window(now);
        now
    }

    /// Waits until the present members deliver equal shares.
    pub async fn settle(&mut self) -> Result {
        let members: Vec<_> = self.members.iter().map(|(member, _)| *member).collect();
        self.wait("the members did not deliver equal shares", |ledger| ledger.is_balanced(members.iter().copied()))
            .await
    }

    /// Waits until every partition has delivered `records`.
    pub async fn drain(&mut self, records: u64) -> Result {
        self.wait("acknowledged records were not delivered", |ledger| ledger.has_reached(records)).await
    }

    async fn wait(&mut self, failure: &str, done: impl Fn(&Ledger) -> bool) -> Result {
        let began = Instant::now();
        while !done(&self.ledger()) {
            if began.elapsed() > self.target.timeout {
                let timeout = humantime::format_duration(self.target.timeout);
                let remedy = "if the machine is overloaded, raise --interval or --timeout";
                return Err(Error::Stalled(format!("{failure} within {timeout}; {remedy}")));
            }
            tokio::select! {
                Some(ended) = next_result(&mut self.tasks) => ended?,
                () = tokio::time::sleep(Duration::from_millis(20)) => {}
            }
        }
        Ok(())
    }

    /// Lets every member leave, and deletes the group.
    pub async fn disband(mut self, client: &Client) {
        self.members.clear();
        while let Some(ended) = next_result(&mut self.tasks).await {
            if let Err(error) = ended {
                eprintln!("warning: a member could not leave: {error}");
            }
        }
        if let Err(error) = client.delete_group(self.name).await
            && error.code() != Some(ErrorCode::ConsumerGroupNotFound)
        {
            eprintln!("warning: {error}; remove the temporary group with `corelog group delete {}`", self.name);
        }
    }
}

async fn serve(
    mut consumer: Consumer,
    member: u32,
    ledger: Arc<Mutex<Ledger>>,
    mut leave: oneshot::Receiver<()>,
) -> Result {
    loop {
        let messages = tokio::select! {
            biased;
            _ = &mut leave => break,
            messages = consumer.recv_many(1024) => messages?,
        };
        let (mut ledger, now) = (lock(&ledger), Instant::now());
        for message in &messages {
            ledger.deliver(member, message.partition, sequence_of(message), now);
        }
    }
    Ok(consumer.close().await?)
}

fn lock(ledger: &Mutex<Ledger>) -> MutexGuard<'_, Ledger> {
    ledger.lock().expect("no member panics while it holds the ledger")
}
