//! Kafka's classic groups, whose members rebalance all together, and one of whom computes the assignment.
//!
//! A rebalance runs in the metadata leader's memory. Only its outcome is logged, and no member learns its assignment
//! before that. So a new leader goes on from the last generation in which anyone can have read or committed.

mod assembly;
mod generation;
mod joining;
pub(crate) mod layouts;
mod roster;
mod sessions;

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::messages::{
    ClassicHeartbeat, ConsumerGroupSummary, JoinClassicGroup, LeaveClassicGroup, PrepareCommit, RecordGeneration,
    SyncClassicGroup,
};
use corelog_protocol::{DeadlineQueue, QualifiedName, Reply, Revision, UserId};

use self::assembly::Assembly;
pub(crate) use self::generation::Generation;
use super::offsets::is_from_outside;
use crate::limits::CLASSIC_BYTES;
use crate::{Result, View};

/// The classic groups, as the metadata leader holds them for one term. `W` is whoever waits for an answer.
///
/// Every waiter comes back exactly once: in an [`Effect`], or from [`ClassicGroups::into_waiting`].
pub struct ClassicGroups<W> {
    groups: BTreeMap<QualifiedName, Assembly<W>>,
    timers: DeadlineQueue<QualifiedName>,
    weight: usize,
    /// The parts of it that count against each user.
    shares: BTreeMap<UserId, usize>,
    took_office: Revision,
    ids_given: u64,
    effects: Vec<Effect<W>>,
}

/// What the leader has to do for its classic groups.
#[derive(Debug)]
pub enum Effect<W> {
    /// Answer a request.
    Answer(W, Result<Reply>),
    /// Log this, and pass the outcome to [`ClassicGroups::recorded`].
    Record(RecordGeneration),
}

/// What one step of a group sees and does.
struct Turn<'a, W> {
    view: &'a View,
    now: Duration,
    /// The bytes that the members of all groups may still gain.
    room: usize,
    /// What each user's other groups hold.
    shares: &'a BTreeMap<UserId, usize>,
    took_office: Revision,
    ids_given: &'a mut u64,
    effects: &'a mut Vec<Effect<W>>,
}

impl<W> Turn<'_, W> {
    fn answer(&mut self, waiter: W, answer: Result<Reply>) {
        self.effects.push(Effect::Answer(waiter, answer));
    }
}

/// What becomes of a request that is not refused.
enum Step {
    Answer(Reply),
    /// It waits under this member's id.
    Wait(String),
    /// It is the last member's leave.
    Emptied,
}

impl<W> ClassicGroups<W> {
    /// The groups as the log has them, with every deadline started afresh. The view must hold an entry of the
    /// leader's own term.
    pub fn new(view: &View, now: Duration) -> Self {
        let (groups, timers, shares, effects) = Default::default();
        let mut all = Self { groups, timers, weight: 0, shares, took_office: view.revision, ids_given: 0, effects };
        for group in view.groups.iter().filter(|group| group.classic.is_some()) {
            all.put(Assembly::new(group.name.clone(), Some(group), now));
        }
        all
    }

    /// Takes a join, which may wait for the other members.
    pub fn join(&mut self, waiter: W, user: UserId, join: JoinClassicGroup, view: &View, now: Duration) {
        self.serve(waiter, &join.name.clone(), view, now, |group, turn| group.join(user, join, turn));
    }

    /// Takes a sync, which may wait for the group's leader and for the log.
    pub fn sync(&mut self, waiter: W, user: UserId, sync: SyncClassicGroup, view: &View, now: Duration) {
        self.serve(waiter, &sync.name.clone(), view, now, |group, turn| group.sync(user, sync, turn));
    }

    /// Takes a heartbeat.
    pub fn heartbeat(&mut self, waiter: W, user: UserId, beat: &ClassicHeartbeat, view: &View, now: Duration) {
        self.serve(waiter, &beat.name, view, now, |group, turn| group.heartbeat(user, &beat.session, turn));
    }

    /// Takes a member's leave.
    pub fn leave(&mut self, waiter: W, user: UserId, leave: &LeaveClassicGroup, view: &View, now: Duration) {
        self.serve(waiter, &leave.name, view, now, |group, turn| group.leave(user, leave, turn));
    }

    /// Refuses a commit for what the log does not know yet. [`View::plan_commit`] checks the rest.
    pub fn check_commit(&mut self, user: UserId, commit: &PrepareCommit, view: &View, now: Duration) -> Result<()> {
        if !self.groups.contains_key(&commit.name) {
            return Ok(());
        }
        self.step(&commit.name, view, now, |group, turn| {
            if group.roster.is_empty() && view.generation(&commit.name).is_none() {
                return Ok(());
            }
            // The last member has left, and the log is about to say so.
            if group.roster.is_empty() && is_from_outside(commit) {
                refuse!(Unavailable, "the last member of consumer group `{}` is leaving; retry", commit.name);
            }
            group.check_commit(user, commit.session.as_ref(), turn)
        })
    }

    /// Takes the outcome of an [`Effect::Record`], with the view that it has led to.
    pub fn recorded(&mut self, name: &QualifiedName, outcome: &Result<Reply>, view: &View, now: Duration) {
        self.step(name, view, now, |group, turn| {
            group.recording = false;
            match outcome {
                Ok(_) => group.id = view.groups.names().get(name).copied(),
                Err(error) => group.dissolve(error, turn),
            }
        });
    }

    /// Acts on the deadlines that have passed.
    pub fn expire(&mut self, view: &View, now: Duration) {
        while let Some(name) = self.timers.pop_due(now) {
            self.step(&name, view, now, Assembly::expire);
        }
    }

    /// Moves every deadline back, after a time in which the leader could hear nobody.
    pub fn postpone(&mut self, by: Duration) {
        self.groups.values_mut().for_each(|group| group.postpone(by));
    }

    /// When [`ClassicGroups::expire`] may next have work.
    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    /// Corrects a summary's state for a rebalance that is under way.
    pub fn annotate(&self, summary: &mut ConsumerGroupSummary) {
        if let Some(group) = self.groups.get(&summary.name).filter(|group| !group.roster.is_empty()) {
            summary.state = group.state();
        }
    }

    /// What has to be done, in order.
    pub fn take_effects(&mut self) -> Vec<Effect<W>> {
        std::mem::take(&mut self.effects)
    }

    /// All who have had no answer.
    pub fn into_waiting(self) -> impl Iterator<Item = W> {
        let unsent = self.effects.into_iter().filter_map(|effect| match effect {
            Effect::Answer(waiter, _) => Some(waiter),
            Effect::Record(_) => None,
        });
        self.groups.into_values().flat_map(|group| group.waiting.into_values().chain(group.leaving)).chain(unsent)
    }

    fn serve(
        &mut self,
        waiter: W,
        name: &QualifiedName,
        view: &View,
        now: Duration,
        work: impl FnOnce(&mut Assembly<W>, &mut Turn<'_, W>) -> Result<Step>,
    ) {
        if let Err(error) = name.check() {
            return self.effects.push(Effect::Answer(waiter, Err(error)));
        }
        self.step(name, view, now, |group, turn| match work(group, turn) {
            Ok(Step::Wait(id)) => group.park(id, waiter, turn),
            Ok(Step::Emptied) => group.leaving.push(waiter),
            Ok(Step::Answer(reply)) => turn.answer(waiter, Ok(reply)),
            Err(error) => turn.answer(waiter, Err(error)),
        });
    }

    /// The one place where a group changes, so the timers and the weight always match the groups.
    fn step<T>(
        &mut self,
        name: &QualifiedName,
        view: &View,
        now: Duration,
        work: impl FnOnce(&mut Assembly<W>, &mut Turn<'_, W>) -> T,
    ) -> T {
        let room = CLASSIC_BYTES.saturating_sub(self.weight);
        let mut group = self.take(name).unwrap_or_else(|| Assembly::new(name.clone(), view.groups.named(name), now));
        let Self { shares, took_office, ids_given, effects, .. } = self;
        let mut turn = Turn { view, now, room, shares, took_office: *took_office, ids_given, effects };
        if group.id.is_some_and(|id| view.consumer_group_deleted(id)) {
            let error = group.not_a_member();
            group.dissolve(&error, &mut turn);
        }
        let outcome = work(&mut group, &mut turn);
        group.advance(&mut turn);
        self.put(group);
        outcome
    }

    fn take(&mut self, name: &QualifiedName) -> Option<Assembly<W>> {
        let (name, group) = self.groups.remove_entry(name)?;
        self.weight -= group.weight();
        let share = self.shares.remove(&group.payer).unwrap_or(0) - group.weight();
        self.shares.extend((share > 0).then_some((group.payer, share)));
        self.timers.remove(&name);
        Some(group)
    }

    fn put(&mut self, group: Assembly<W>) {
        if !group.is_vacant() {
            self.weight += group.weight();
            *self.shares.entry(group.payer).or_default() += group.weight();
            group.due.into_iter().for_each(|due| self.timers.set(group.name.clone(), due));
            self.groups.insert(group.name.clone(), group);
        }
    }
}
