//! What a consumer's handle shares with its task.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::{ConsensusGroupId, ErrorCode, MemberId};
use rustc_hash::FxHashMap;

use super::partition_state::{FencingToken, PartitionState, Phase, Revocation};
use super::{Event, Message, ResetPolicy};
use crate::engine::{Waiter, lock};
use crate::{Error, Result, TopicPartition};

/// How long a partition rests after an error that retrying is unlikely to cure.
pub(super) const REST: Duration = Duration::from_secs(1);

pub(super) type SharedInbox = Arc<Mutex<Inbox>>;

/// How the application has ended the consumer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Closing {
    /// A member with an instance name keeps its place.
    Close,
    Leave,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub partitions: BTreeMap<ConsensusGroupId, PartitionState>,
    names: FxHashMap<TopicPartition, ConsensusGroupId>,
    pub member: Option<MemberId>,
    /// Whether it commits by itself, and so has to know which messages are held.
    pub automatic_commits: bool,
    reset: ResetPolicy,
    /// With `until_end`, where each partition stops.
    ends: Option<BTreeMap<ConsensusGroupId, u64>>,
    /// Whether no partition is on its way to this consumer.
    pub complete: bool,

    /// The partitions that have batches, in the order of their turns.
    line: VecDeque<ConsensusGroupId>,
    /// The partitions that the application holds records of.
    held: Vec<ConsensusGroupId>,
    /// While the prefetch is full, the bytes that the application must take before fetching goes on.
    pub excess: Option<usize>,
    notices: VecDeque<Result<Event>>,
    notices_taken: u64,
    /// The notices that the application has seen and come back from.
    pub notices_done: u64,
    /// Set when records that were handed out can no longer be committed.
    pub forfeited: Option<Error>,
    /// Whether the last such loss has been logged. That is enough for an application that never commits by itself.
    pub loss_logged: bool,

    /// Set each time the application asks for records.
    pub polled: bool,
    /// Set once the first grants are known and placed.
    pub started: bool,
    pub closing: Option<Closing>,
    /// How the task has ended.
    pub outcome: Option<Result<()>>,
    /// Why there will be no more records.
    pub fatal: Option<Error>,
    pub task: Waiter,
    /// The same task, for when it need only go on fetching.
    pub fetcher: Waiter,
    pub application: Waiter,
}

impl Inbox {
    pub fn new(reset: ResetPolicy, automatic_commits: bool) -> Self {
        Self { reset, automatic_commits, ..Self::default() }
    }

    /// The partition's state, unless the token is stale.
    pub fn current(&mut self, token: FencingToken) -> Option<&mut PartitionState> {
        self.partitions.get_mut(&token.group).filter(|state| state.token() == token)
    }

    /// The partition's state, if its grant lasts.
    pub fn granted(&mut self, token: FencingToken) -> Option<&mut PartitionState> {
        self.partitions.get_mut(&token.group).filter(|state| state.epoch == token.epoch && state.is_live())
    }

    pub fn live(&mut self) -> impl Iterator<Item = &mut PartitionState> {
        self.partitions.values_mut().filter(|state| state.is_live())
    }

    pub fn find(&mut self, name: &TopicPartition) -> Result<&mut PartitionState> {
        let state = self.names.get(name).and_then(|group| self.partitions.get_mut(group));
        state.filter(|state| state.is_live()).ok_or_else(|| not_assigned(name))
    }

    /// Adds partitions, and tells the application.
    pub fn assign(&mut self, states: Vec<PartitionState>) {
        self.announce(Event::Assigned, states.iter().map(|state| state.name.clone()).collect());
        for mut state in states {
            let group = state.placement.group;
            state.end = self.ends.as_ref().map_or(u64::MAX, |ends| ends.get(&group).copied().unwrap_or(0));
            self.names.insert(state.name.clone(), group);
            self.partitions.insert(group, state);
        }
    }

    pub fn stop_at(&mut self, ends: BTreeMap<ConsensusGroupId, u64>) {
        self.partitions.iter_mut().for_each(|(group, state)| state.end = ends.get(group).copied().unwrap_or(0));
        self.ends = Some(ends);
    }

    pub fn is_at_end(&self) -> bool {
        self.ends.is_some() && self.partitions.values().all(|state| !state.is_live() || state.is_at_end())
    }

    /// Ends a partition without the commit of a handoff.
    pub fn lose(&mut self, group: ConsensusGroupId, cause: &Error) {
        let Some(state) = self.partitions.get_mut(&group).filter(|state| state.is_live()) else { return };
        let error = || cause.clone().context(format_args!("cannot commit {}", state.name));
        // Nobody will read the records of a deleted partition again.
        let deleted = cause.code() == Some(ErrorCode::PartitionNotFound);
        let is_kept = |offset| offset == state.handed || Some(offset) == state.before_resets;
        if state.placed && !state.commits.confirmed.is_some_and(is_kept) && !deleted {
            self.forfeited.get_or_insert_with(error);
            self.loss_logged = false;
        }
        if let Some(wish) = state.commits.wish.take() {
            wish.answer(&Err(error()));
        }
        state.rewind();
        state.phase = Phase::Ended { release_sent: false };
        let name = state.name.clone();
        match self.notices.back_mut() {
            Some(Ok(Event::Lost(names))) => names.push(name),
            _ => self.notify(Ok(Event::Lost(vec![name]))),
        }
    }

    /// Loses and forgets the partitions that `doomed` picks.
    pub fn remove(&mut self, cause: &Error, doomed: impl Fn(&PartitionState) -> bool) {
        let groups: Vec<_> =
            self.partitions.iter().filter(|(_, state)| doomed(state)).map(|(group, _)| *group).collect();
        for group in groups {
            self.lose(group, cause);
            self.partitions.remove(&group);
        }
        self.names.retain(|_, group| self.partitions.contains_key(group));
    }

    /// Queues an event about some partitions, if there are any.
    pub fn announce(&mut self, event: fn(Vec<TopicPartition>) -> Event, mut partitions: Vec<TopicPartition>) {
        if !partitions.is_empty() {
            partitions.sort();
            self.notify(Ok(event(partitions)));
        }
    }

    /// Queues an error that the consumer survives. One at a time is enough to break the silence.
    pub fn report(&mut self, error: Error) {
        if !self.notices.iter().any(Result::is_err) {
            self.notify(Err(error));
        }
    }

    pub fn notify(&mut self, notice: Result<Event>) {
        self.notices.push_back(notice);
        self.application.wake();
    }

    /// The number that the next notice will have.
    pub fn next_notice(&self) -> u64 {
        self.notices_taken + self.notices.len() as u64 + 1
    }

    pub fn has_notice(&self) -> bool {
        !self.notices.is_empty()
    }

    pub fn take_notice(&mut self) -> Option<Result<Event>> {
        let notice = self.notices.pop_front()?;
        self.notices_taken += 1;
        if matches!(notice, Ok(Event::Reset { .. })) {
            for state in self.partitions.values_mut() {
                state.unreported_reset.take_if(|(notice, _)| *notice == self.notices_taken);
            }
            self.task.wake();
        }
        Some(notice)
    }

    /// Moves a partition past offsets that are gone, and tells the application.
    pub fn reset(&mut self, token: FencingToken, to: u64) {
        let notice = self.next_notice();
        let Some(state) = self.current(token) else { return };
        let reset = Event::Reset { partition: state.name.clone(), from: state.handed, to };
        state.unreported_reset = Some((notice, state.shown()));
        state.before_resets.get_or_insert(state.handed);
        state.place(to);
        self.notify(Ok(reset));
    }

    /// Whether a reset forwards is an error for an application that is shown no events.
    pub fn reports_skip(&mut self, partition: &TopicPartition) -> bool {
        self.reset == ResetPolicy::Report && !self.find(partition).is_ok_and(|state| state.wants_earliest)
    }

    /// The application has been shown an [`Event::Lost`], so its next commit need not tell of that one.
    pub fn acknowledge_loss(&mut self) {
        if !self.notices.iter().any(|notice| matches!(notice, Ok(Event::Lost(_)))) {
            self.forfeited = None;
        }
    }

    /// The last notice taken was an [`Event::Revoked`] that the application has not been shown.
    pub fn pass_over_revocation(&mut self) {
        let told = Revocation::Told(self.notices_taken);
        for state in self.live().filter(|state| state.revocation == told) {
            state.revocation = if state.revoking { Revocation::Unheard } else { Revocation::None };
        }
        self.task.wake();
    }

    /// Gives a partition that has batches a turn.
    pub fn line_up(&mut self, group: ConsensusGroupId) {
        if let Some(state) =
            self.partitions.get_mut(&group).filter(|state| !state.lined_up && !state.batches.is_empty())
        {
            state.lined_up = true;
            self.line.push_back(group);
            self.application.wake();
        }
    }

    pub fn has_batches(&self) -> bool {
        !self.line.is_empty()
    }

    /// The next batch of the partition whose turn it is.
    pub fn take_batch(&mut self) -> Option<(&PartitionState, Bytes)> {
        let (group, batch) = loop {
            let group = self.line.pop_front()?;
            let Some(state) = self.partitions.get_mut(&group) else { continue };
            state.lined_up = false;
            if let Some(batch) = state.batches.pop_front() {
                state.bytes -= batch.len();
                break (group, batch);
            }
        };
        self.line_up(group);
        if let Some(excess) = self.excess {
            self.excess = excess.checked_sub(batch.len());
            if self.excess.is_none() {
                self.fetcher.wake();
            }
        }
        Some((&self.partitions[&group], batch))
    }

    /// Notes that `messages`, which end before `next`, go to the application, unless the token has become stale.
    pub fn hand_out(&mut self, token: FencingToken, next: u64, messages: &mut [Message]) -> bool {
        let automatic_commits = self.automatic_commits;
        let Some(state) = self.current(token) else { return false };
        (state.handed, state.before_resets, state.wants_earliest) = (next, None, false);
        if automatic_commits {
            messages.iter_mut().for_each(|message| message.hold = state.holds.issue(message.offset));
        }
        if !std::mem::replace(&mut state.held, true) {
            self.held.push(token.group);
        }
        true
    }

    /// The application has finished with the records that it was handed, but for the messages that it holds.
    pub fn finish_handout(&mut self) {
        for group in self.held.drain(..) {
            let Some(state) = self.partitions.get_mut(&group) else { continue };
            state.held = false;
            state.acknowledged = state.handed;
            state.update_finished();
            if state.revocation != Revocation::None {
                self.task.wake();
            }
        }
    }

    /// The application asks for more, so it has dealt with its notices and with the messages that it has dropped.
    pub fn come_back(&mut self) {
        self.polled = true;
        self.finish_handout();
        if self.notices_done != self.notices_taken || self.member.is_none() && !self.complete {
            self.notices_done = self.notices_taken;
            self.task.wake();
        }
    }
}

pub(super) fn not_assigned(name: &TopicPartition) -> Error {
    Error::coded(ErrorCode::Fenced, format!("{name} is not assigned to this consumer; name one that is"))
}

/// Held by the task, so that nobody waits for it if the runtime drops it.
pub(super) struct TaskGuard(pub SharedInbox);

impl Drop for TaskGuard {
    fn drop(&mut self) {
        let mut inbox = lock(&self.0);
        let cause = inbox.fatal.get_or_insert_with(Error::closed).clone();
        inbox.remove(&cause, |_| true);
        inbox.outcome.get_or_insert(Err(cause));
        inbox.application.wake();
    }
}
