//! Kafka's classic groups, whose members rebalance all together, and one of whom computes the assignment.
//!
//! A rebalance runs in the metadata leader's memory. Only its outcome is logged, and no member learns its assignment
//! before that. So a new leader goes on from the last generation in which anyone can have read or committed.

mod generation;
mod group;
mod joining;
pub(crate) mod layouts;
mod members;
mod sessions;
mod withholding;

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::messages::{
    ClassicHeartbeat, ConsumerGroupDescription, ConsumerGroupSummary, GroupProtocol, GroupState, JoinClassicGroup,
    LeaveClassicGroup, PrepareCommit, RebalancingMember, RecordGeneration, SyncClassicGroup,
};
use corelog_protocol::{DeadlineQueue, QualifiedName, Reply, Revision, UserId};

pub(crate) use self::generation::{FormerGeneration, Generation, record_generation, void_shared_epochs};
use self::group::ClassicGroup;
use self::members::LiveMember;
use self::withholding::IsOffline;
use super::offsets::is_from_outside;
use crate::limits::CLASSIC_BYTES;
use crate::{Partition, Result, View};

/// The classic groups, as the metadata leader holds them for one term. `W` is whoever waits for an answer.
///
/// Every waiter comes back exactly once: in an [`Effect`], or from [`ClassicGroups::into_waiting`].
pub struct ClassicGroups<W> {
    groups: BTreeMap<QualifiedName, ClassicGroup<W>>,
    timers: DeadlineQueue<QualifiedName>,
    weight: usize,
    /// How much of `weight` is charged to each user.
    shares: BTreeMap<UserId, usize>,
    term_start: Revision,
    ids_given: u64,
    first_delay: Duration,
    is_offline: Box<dyn Fn(&Partition) -> bool>,
    effects: Vec<Effect<W>>,
}

/// What the leader has to do for its classic groups.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a reply is the usual case, and is moved on at once")]
pub enum Effect<W> {
    /// Answer a request.
    Answer(W, Result<Reply>),
    /// Log this, and pass the outcome to [`ClassicGroups::recorded`].
    Record(Box<RecordGeneration>),
}

/// What one step of a group sees and does.
struct StepContext<'a, W> {
    view: &'a View,
    now: Duration,
    /// The bytes that the members of all groups may still gain.
    room: usize,
    /// What each user's other groups hold.
    shares: &'a BTreeMap<UserId, usize>,
    term_start: Revision,
    ids_given: &'a mut u64,
    first_delay: Duration,
    is_offline: IsOffline<'a>,
    effects: &'a mut Vec<Effect<W>>,
}

impl<W> StepContext<'_, W> {
    fn answer(&mut self, waiter: W, answer: Result<Reply>) {
        self.effects.push(Effect::Answer(waiter, answer));
    }
}

/// What becomes of a request that is not refused.
#[allow(clippy::large_enum_variant, reason = "a reply is the usual case, and is moved on at once")]
enum Disposition {
    Answer(Reply),
    /// It waits under this member's id.
    Wait(String),
    /// It is the last member's leave.
    Emptied,
}

impl<W> ClassicGroups<W> {
    /// The logged groups, with every timeout restarted. The view must hold an entry of the leader's own term.
    ///
    /// The first rebalance of an empty group waits until no new member has come for `first_delay`. A partition that
    /// `is_offline` is withheld from a member that would have to read its offset first.
    pub fn new(
        view: &View,
        first_delay: Duration,
        is_offline: impl Fn(&Partition) -> bool + 'static,
        now: Duration,
    ) -> Self {
        let (term_start, is_offline) = (view.revision, Box::new(is_offline));
        let (groups, timers, shares, effects) = Default::default();
        let mut all =
            Self { groups, timers, weight: 0, shares, term_start, ids_given: 0, first_delay, is_offline, effects };
        for group in view.consumer_groups.iter().filter(|group| group.classic.is_some()) {
            all.put(ClassicGroup::new(group.name.clone(), view, now));
        }
        all
    }

    /// Takes a join, which may wait for the other members.
    pub fn join(&mut self, waiter: W, user: UserId, join: JoinClassicGroup, view: &View, now: Duration) {
        self.serve(waiter, &join.name.clone(), view, now, |group, ctx| group.join(user, join, ctx));
    }

    /// Takes a sync, which may wait for the group's leader and for the log.
    pub fn sync(&mut self, waiter: W, user: UserId, sync: SyncClassicGroup, view: &View, now: Duration) {
        self.serve(waiter, &sync.name.clone(), view, now, |group, ctx| group.sync(user, sync, ctx));
    }

    /// Takes a heartbeat.
    pub fn heartbeat(&mut self, waiter: W, user: UserId, beat: &ClassicHeartbeat, view: &View, now: Duration) {
        self.serve(waiter, &beat.name, view, now, |group, ctx| group.heartbeat(user, &beat.session, ctx));
    }

    /// Takes a member's leave.
    pub fn leave(&mut self, waiter: W, user: UserId, leave: &LeaveClassicGroup, view: &View, now: Duration) {
        self.serve(waiter, &leave.name, view, now, |group, ctx| group.leave(user, leave, ctx));
    }

    /// Refuses a commit for what the log does not know yet. [`View::plan_commit`] checks the rest.
    pub fn check_commit(&mut self, user: UserId, commit: &PrepareCommit, view: &View, now: Duration) -> Result<()> {
        if !self.groups.contains_key(&commit.name) {
            return Ok(());
        }
        self.step(&commit.name, view, now, |group, ctx| {
            if group.members.is_empty() && view.consumer_groups.generation(&commit.name).is_none() {
                return Ok(());
            }
            // The last member has left, and the log is about to say so.
            if group.members.is_empty() && is_from_outside(commit) {
                refuse!(Unavailable, "the last member of consumer group `{}` is leaving; retry", commit.name);
            }
            // Members may commit while the group is joining, since that is when they give up their partitions.
            group.check_generation(user, commit.session.as_ref().ok_or_else(|| group.not_a_member())?, ctx)?;
            view.consumer_groups.generation(&commit.name).map(drop).ok_or_else(|| group.rebalancing())
        })
    }

    /// Takes the outcome of an [`Effect::Record`], with the view that it has led to.
    pub fn recorded(&mut self, name: &QualifiedName, outcome: &Result<Reply>, view: &View, now: Duration) {
        self.step(name, view, now, |group, ctx| {
            group.recording = false;
            match outcome {
                Ok(_) => group.id = view.consumer_groups.names().get(name).copied(),
                Err(error) => group.dissolve(error, ctx),
            }
        });
    }

    /// Acts on the deadlines that have passed.
    pub fn expire(&mut self, view: &View, now: Duration) {
        while let Some(name) = self.timers.pop_due(now) {
            self.step(&name, view, now, ClassicGroup::expire);
        }
    }

    /// Moves every deadline back, after a time in which the leader could receive no heartbeats.
    pub fn postpone(&mut self, by: Duration) {
        self.groups.values_mut().for_each(|group| group.postpone(by));
    }

    /// When [`ClassicGroups::expire`] may next have work.
    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    /// Corrects a summary's state for a rebalance that is under way.
    pub fn annotate(&self, summary: &mut ConsumerGroupSummary) {
        if let Some(group) = self.with_members(&summary.name) {
            summary.state = group.state();
            if summary.members == 0 {
                summary.protocol = GroupProtocol::Classic { kind: group.kind.clone(), assignor: String::new() };
            }
        }
    }

    /// The same for a description, which also gets the members of that rebalance.
    pub fn annotate_members(&self, description: &mut ConsumerGroupDescription) {
        self.annotate(&mut description.summary);
        let group = self.with_members(&description.summary.name).filter(|group| group.state() != GroupState::Stable);
        let describe = |(id, it): (&String, &LiveMember)| RebalancingMember {
            id: id.clone(),
            instance: it.instance.clone(),
            client: it.client.clone(),
            host: it.host.clone(),
        };
        description.rebalancing = group.iter().flat_map(|group| group.members.iter()).map(describe).collect();
    }

    /// Refuses a group that has members, also if the log does not know them yet.
    pub fn check_empty(&self, name: &QualifiedName) -> Result<()> {
        if self.with_members(name).is_some() {
            refuse!(NotEmpty, "consumer group `{name}` still has members; stop them first");
        }
        Ok(())
    }

    fn with_members(&self, name: &QualifiedName) -> Option<&ClassicGroup<W>> {
        self.groups.get(name).filter(|group| !group.members.is_empty())
    }

    /// What has to be done, in order.
    pub fn take_effects(&mut self) -> Vec<Effect<W>> {
        std::mem::take(&mut self.effects)
    }

    /// The waiters that have had no answer.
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
        work: impl FnOnce(&mut ClassicGroup<W>, &mut StepContext<W>) -> Result<Disposition>,
    ) {
        if let Err(error) = name.check_group() {
            return self.effects.push(Effect::Answer(waiter, Err(error)));
        }
        self.step(name, view, now, |group, ctx| match work(group, ctx) {
            Ok(Disposition::Wait(id)) => group.park(id, waiter, ctx),
            Ok(Disposition::Emptied) => group.leaving.push(waiter),
            Ok(Disposition::Answer(reply)) => ctx.answer(waiter, Ok(reply)),
            Err(error) => ctx.answer(waiter, Err(error)),
        });
    }

    /// The one place where a group changes, so the timers and the weight always match the groups.
    fn step<T>(
        &mut self,
        name: &QualifiedName,
        view: &View,
        now: Duration,
        work: impl FnOnce(&mut ClassicGroup<W>, &mut StepContext<W>) -> T,
    ) -> T {
        let room = CLASSIC_BYTES.saturating_sub(self.weight);
        let mut group = self.take(name).unwrap_or_else(|| ClassicGroup::new(name.clone(), view, now));
        let Self { ref shares, term_start, ref mut ids_given, first_delay, ref is_offline, ref mut effects, .. } =
            *self;
        let mut ctx = StepContext { view, now, room, shares, term_start, ids_given, first_delay, is_offline, effects };
        if group.id.is_some_and(|id| view.consumer_groups.is_deleted(id)) {
            let error = group.not_a_member();
            group.dissolve(&error, &mut ctx);
        }
        let outcome = work(&mut group, &mut ctx);
        group.advance(&mut ctx);
        self.put(group);
        outcome
    }

    fn take(&mut self, name: &QualifiedName) -> Option<ClassicGroup<W>> {
        let (name, group) = self.groups.remove_entry(name)?;
        self.weight -= group.weight();
        let share = self.shares.remove(&group.charged_to).unwrap_or(0) - group.weight();
        self.shares.extend((share > 0).then_some((group.charged_to, share)));
        self.timers.remove(&name);
        Some(group)
    }

    fn put(&mut self, group: ClassicGroup<W>) {
        if !group.is_vacant() {
            self.weight += group.weight();
            *self.shares.entry(group.charged_to).or_default() += group.weight();
            group.due.into_iter().for_each(|due| self.timers.set(group.name.clone(), due));
            self.groups.insert(group.name.clone(), group);
        }
    }
}
