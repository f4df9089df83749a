//! One session in a group: the sync that is always outstanding, and the order in which the other parts take turns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use corelog_protocol::messages::{Joined, SyncConsumerGroup, Synced, TopicGrants};
use corelog_protocol::{ConsensusGroupId, ErrorCode, QualifiedName, Revision};

use super::ConsumerOptions;
use super::fetcher::Fetcher;
use super::finish::EndCheck;
use super::handoff::Handoffs;
use super::inbox::{Closing, Inbox};
use super::offsets::Offsets;
use super::partition_state::{PartitionState, Phase, Revocation};
use crate::engine::{Task, Timer, WakeFlag};
use crate::position::to_millis;
use crate::{Client, Error, Position, Result, TopicPartition};

const MAX_SYNC_WAIT: Duration = Duration::from_secs(5);
/// How much longer than its wait a sync may take before it is tried through another node.
const SYNC_SLACK: Duration = Duration::from_secs(1);

/// Why a session has ended.
pub(super) enum Exit {
    /// The group no longer knows the member.
    Expelled(Error),
    /// The application has stopped asking for records.
    Idle,
    /// The application has closed the consumer, and this is how the last commits went.
    Closed(Closing, Result<()>),
    Failed(Error),
}

pub(super) struct Session {
    client: Client,
    name: QualifiedName,
    joined: Joined,
    options: ConsumerOptions,
    /// As of the last sync.
    pub topics: Option<Vec<QualifiedName>>,
    /// Whether it goes on without topics, since a prefix may come to match one.
    pub awaits_topics: bool,
    known: Revision,
    sync: Option<Task<Result<Synced>>>,
    offsets: Offsets,
    handoffs: Handoffs,
    fetcher: Fetcher,
    finish: EndCheck,
    commit_at: Duration,
    /// When the application was last known to be asking for records, and when that is next checked.
    polled_at: Duration,
    check_at: Duration,
    idle: bool,
    /// Whether the last commits have been asked for.
    ending: bool,
    /// Whether that was on closing. An application that comes back late may have finished with more since.
    closed: bool,
    timer: Timer,
    /// Wakes all but the fetching. That walks every partition several times, which is too much to do for each fetch.
    upkeep: WakeFlag,
}

impl Session {
    pub fn new(
        client: &Client,
        name: QualifiedName,
        joined: Joined,
        options: ConsumerOptions,
        newest: Option<ConsensusGroupId>,
    ) -> Self {
        let now = client.engine.now();
        Self {
            client: client.clone(),
            joined,
            topics: None,
            awaits_topics: false,
            known: Revision(0),
            sync: None,
            offsets: Offsets::new(client, joined, options.start, newest),
            handoffs: Handoffs::new(client, joined, &options),
            fetcher: Fetcher::new(client, Some(joined.group), options.reset, options.prefetch_bytes),
            finish: EndCheck::new(client, name.clone(), joined.member),
            commit_at: now + options.commit_interval,
            polled_at: now,
            check_at: now,
            idle: false,
            ending: false,
            closed: false,
            timer: client.engine.timer(),
            upkeep: WakeFlag::default(),
            name,
            options,
        }
    }

    pub fn poll(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>) -> Poll<Exit> {
        let now = self.client.engine.now();
        if let Some(waker) = self.upkeep.take(cx)
            && let Poll::Ready(exit) = self.poll_upkeep(inbox, &mut Context::from_waker(&waker), now)
        {
            return Poll::Ready(exit);
        }
        self.fetcher.fetch(inbox, cx, now);
        Poll::Pending
    }

    fn poll_upkeep(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, now: Duration) -> Poll<Exit> {
        inbox.task.register(cx);
        if let Err(exit) = self.poll_sync(inbox, cx, now) {
            return Poll::Ready(exit);
        }
        self.watch_application(inbox, now);
        self.offsets.claim(inbox, cx, now);
        self.fetcher.locate(inbox, cx, now);
        self.commit_automatically(inbox, now);
        let handoff_at = if self.ending { None } else { self.handoffs.prepare(inbox, now) };
        self.offsets.commit(inbox, cx, now);
        self.handoffs.release(inbox, cx, now);
        self.finish.poll(inbox, cx, now);
        self.timer.wake_at(cx, [self.commit_at, self.check_at].into_iter().chain(handoff_at).min());

        let placing = self.options.start != Position::Earliest && inbox.live().any(|state| state.is_being_placed(now));
        if !inbox.started && self.known > Revision(0) && !placing {
            inbox.started = true;
            inbox.application.wake();
        }
        if !self.ending || placing || inbox.live().any(|state| state.is_claimed() && !state.commits.is_idle()) {
            return Poll::Pending;
        }
        let committed = self.offsets.failure.take().map_or(Ok(()), Err);
        Poll::Ready(inbox.closing.map_or(Exit::Idle, |closing| Exit::Closed(closing, committed)))
    }

    fn poll_sync(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, now: Duration) -> Result<(), Exit> {
        loop {
            let sync = self.sync.get_or_insert_with(|| {
                let wait = (self.options.session_timeout / 3).min(MAX_SYNC_WAIT);
                let sync = SyncConsumerGroup { session: self.joined, known: self.known, max_wait_ms: to_millis(wait) };
                self.client.call_within(sync, wait + SYNC_SLACK, now + wait + self.client.engine.timeout)
            });
            let Poll::Ready(answer) = sync.as_mut().poll(cx) else { return Ok(()) };
            self.sync = None;
            match answer {
                Ok(Synced { version, topics: Some(topics) }) if version > self.known => {
                    self.known = version;
                    self.apply(inbox, topics).map_err(Exit::Failed)?;
                }
                Ok(_) => {}
                Err(error) if error.is_retriable() => {
                    let error = error.context(format_args!("cannot reach the coordinator of group `{}`", self.name));
                    if !inbox.started {
                        return Err(Exit::Failed(error));
                    }
                    inbox.report(error);
                }
                Err(error) if error.code() == Some(ErrorCode::NotAMember) => return Err(Exit::Expelled(error)),
                Err(error) => return Err(Exit::Failed(error)),
            }
        }
    }

    /// Makes the partitions match the member's grants.
    fn apply(&mut self, inbox: &mut Inbox, topics: Vec<TopicGrants>) -> Result<()> {
        self.topics = Some(topics.iter().map(|topic| topic.name.clone()).collect());
        if topics.is_empty() && !self.awaits_topics {
            let message = format!("every topic of group `{}` has been deleted; join again with others", self.name);
            return Err(Error::coded(ErrorCode::TopicNotFound, message));
        }
        let grants = topics.iter().flat_map(|topic| &topic.grants);
        let epochs: BTreeMap<_, _> = grants.map(|grant| (grant.placement.group, grant.epoch)).collect();
        let message = "it was deleted, or was taken away at the revocation deadline; finish with records sooner";
        let gone = |state: &PartitionState| epochs.get(&state.placement.group) != Some(&state.epoch);
        inbox.remove(&Error::coded(ErrorCode::Fenced, message), gone);

        let mut added = Vec::new();
        for topic in topics {
            let name: Arc<str> = topic.name.to_string().into();
            for grant in topic.grants {
                if let Some(state) = inbox.partitions.get_mut(&grant.placement.group) {
                    follow(state, grant.revoking);
                } else {
                    let name = TopicPartition::new(name.clone(), grant.partition);
                    let mut state =
                        PartitionState::new(name, topic.id, grant.placement.into(), grant.epoch, Phase::Unclaimed);
                    follow(&mut state, grant.revoking);
                    added.push(state);
                }
            }
        }
        inbox.assign(added);
        inbox.complete = false;
        self.finish.restart();
        Ok(())
    }

    fn watch_application(&mut self, inbox: &mut Inbox, now: Duration) {
        if now < self.check_at {
            return;
        }
        self.check_at = now + self.options.max_poll_interval / 4;
        if std::mem::take(&mut inbox.polled) {
            self.polled_at = now;
        }
        self.idle |= now >= self.polled_at + self.options.max_poll_interval;
        // An application that is waiting polls again when woken. One that has dropped its future does not.
        inbox.application.wake();
    }

    fn commit_automatically(&mut self, inbox: &mut Inbox, now: Duration) {
        let mut due = false;
        if now >= self.commit_at {
            self.commit_at = now + self.options.commit_interval;
            due = !self.ending;
        }
        if !self.ending && self.idle || !self.closed && inbox.closing.is_some() {
            self.closed = inbox.closing.is_some();
            (self.ending, due, self.offsets.failure) = (true, true, None);
        }
        if due && !self.options.manual_commit {
            // Messages that are dropped from the closing on may belong to tasks that a shutdown aborts.
            if inbox.closing.is_none() {
                inbox.live().for_each(PartitionState::update_finished);
            }
            for state in inbox.live() {
                state.commits.retry_refused();
                state.commit_finished();
            }
        }
    }
}

fn follow(state: &mut PartitionState, revoking: bool) {
    (state.revoking, state.retry_at) = (revoking, Duration::ZERO);
    match (state.revocation, revoking) {
        (Revocation::None, true) => {
            state.revocation = Revocation::SeenRequest;
            state.rewind();
        }
        (Revocation::SeenRequest | Revocation::Unheard, false) => state.revocation = Revocation::None,
        _ => {}
    }
}
