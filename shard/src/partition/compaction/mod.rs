//! Compaction: a leader cleans its partition, and sends the result through the partition's own log.
//!
//! A shard runs one job at a time. It first *reviews* whether a pass that may be due is, and then runs that pass.

mod pass;
mod review;
mod schedule;

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::messages::{Compact, Outcomes, Part, PassProgress, PassTicket};
use corelog_protocol::{ConsensusGroupId, DeadlineQueue, ErrorCode, Reply, ServerError, Term};
use corelog_runtime::Io;

use self::pass::Pass;
use self::review::{Review, Verdict};
use self::schedule::{Backlog, Policy};
pub(super) use self::schedule::{PassSchedule, dirty_bytes};
use super::replicas::{LedPartition, Scope};
use crate::config::{Budgets, Tuning};
use crate::context::Origin;

/// The reviews that may end in one round.
const SLICE: usize = 64;
/// How long a node that was cut off waits, and how soon a job looks again at what has no event.
const PAUSE: Duration = Duration::from_millis(250);
/// A pass that has had no room for this long gives way to those of other partitions.
const LONGEST_BLOCK: Duration = Duration::from_secs(60);
/// A smaller history is rewritten in the space that the store keeps free anyway.
const NOTABLE_HISTORY: u64 = 1 << 20;
/// The pause after a failed pass doubles with each that leaves waste, this many times at most.
const DOUBLINGS: u32 = 10;

/// The sizes and times of a shard's passes.
#[derive(Clone, Copy)]
struct Limits {
    memory: usize,
    chunk_bytes: usize,
    backoff: Duration,
    erase_within: Duration,
}

/// Schedules and runs the passes of the partitions that this shard leads.
pub(crate) struct Compactor {
    limits: Limits,
    due: DeadlineQueue<ConsensusGroupId>,
    job: Option<Job>,
    /// As for retention: the node may not have heard that compaction was switched off.
    held_until: Duration,
    /// The bytes of each large history on this shard, led or not.
    histories: BTreeMap<ConsensusGroupId, u64>,
}

struct Job {
    group: ConsensusGroupId,
    term: Term,
    policy: Policy,
    /// The last request for a pass that had come when it began.
    serves: u64,
    stage: Stage,
}

enum Stage {
    Review(Review),
    Pass(Box<Pass>),
}

/// How a job has ended.
enum Ending {
    /// It has cleaned all that was old enough, or has found no pass due.
    Complete,
    /// Another has to follow.
    Partial,
    Failed(ServerError),
}

impl Compactor {
    pub(super) fn new(tuning: &Tuning, budgets: &Budgets) -> Self {
        let limits = Limits {
            memory: budgets.compaction,
            chunk_bytes: tuning.chunk_bytes,
            backoff: tuning.compaction_backoff,
            erase_within: tuning.store.erase_within,
        };
        let (due, job, held_until, histories) = Default::default();
        Self { limits, due, job, held_until, histories }
    }

    /// Postpones all passes. Call it in each round in which the node has no metadata leader.
    pub fn hold(&mut self, now: Duration) {
        self.held_until = now + 4 * PAUSE;
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        match &self.job {
            Some(Job { stage: Stage::Pass(pass), .. }) => pass.wake_at,
            Some(_) => None,
            None => self.due.next().map(|at| at.max(self.held_until)),
        }
    }

    /// Forgets a group that this shard no longer leads.
    pub(super) fn cancel(&mut self, group: ConsensusGroupId) {
        self.due.remove(&group);
        self.job.take_if(|job| job.group == group);
    }

    /// Has the store keep room for rewriting the largest history twice, since a pass may be cut short. Call it when a
    /// replica's has changed.
    pub(super) fn note_history<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        let state = scope.replicas.groups.get(group).map(|hosted| &hosted.machine.state);
        let former = match state.map_or(0, |state| state.history_bytes_from(state.start())) {
            bytes @ NOTABLE_HISTORY.. => self.histories.insert(group, bytes).or(Some(0)),
            _ => self.histories.remove(&group),
        };
        if former.is_some() {
            scope.ctx.store.keep_free(2 * self.histories.values().copied().max().unwrap_or(0));
        }
    }

    /// Sets the deadline of a partition that is served here. Call it whenever the partition is processed.
    pub(super) fn watch<I: Io>(&mut self, group: ConsensusGroupId, scope: &mut Scope<I>) {
        let Some(hosted) = scope.replicas.groups.get_mut(group) else { return };
        let Some(leader) = &mut hosted.machine.leader else { return };
        if leader.compaction.follow(group, scope.view) {
            self.cancel(group);
        }
        let is_idle = leader.compaction.policy.compaction.is_none() && !hosted.machine.state.has_waste();
        if is_idle || self.job.as_ref().is_some_and(|job| job.group == group) {
            return;
        }
        let backlog = Backlog::of(hosted, scope.ctx);
        let (state, leader) = (&hosted.machine.state, hosted.machine.leader.as_mut().expect("it leads"));
        match leader.compaction.due(state, &backlog, &self.limits, scope.ctx) {
            Some(due) => self.due.set_earlier(group, due),
            None => self.due.remove(&group),
        }
    }

    /// Serves `Compact`.
    pub(super) fn compact<I: Io>(&mut self, origin: Origin, call: Compact, scope: &mut Scope<I>) {
        let partitions = call.partitions.iter().map(|&Part { group, ask }| self.progress(group, ask, scope)).collect();
        scope.ctx.answers.push(origin, Ok(Reply::Compact(Outcomes { partitions })));
    }

    fn progress<I: Io>(
        &self,
        group: ConsensusGroupId,
        ticket: Option<PassTicket>,
        scope: &mut Scope<I>,
    ) -> Result<PassProgress, ServerError> {
        let LedPartition { hosted, rules, .. } = scope.served(group)?;
        if !rules.needs_keys {
            let text = "the topic is not compacted; switch that on with `corelog topic alter --compact`";
            return Err(ServerError::new(ErrorCode::InvalidArgument, text));
        }
        let leader = hosted.machine.leader.as_mut().expect("it serves");
        if ticket.is_none() {
            leader.compaction.not_before = Duration::ZERO;
        }
        let (term, requests) = (leader.term, &mut leader.compaction.requests);
        let number = ticket
            .filter(|it| it.term == term && requests.knows(it.number))
            .map_or_else(|| requests.add(), |it| it.number);
        let (percent, lacks_space) = match (requests.outcome(number), &self.job) {
            (Some(outcome), _) => outcome.map(|()| (100, false))?,
            (None, Some(Job { group: own, stage: Stage::Pass(pass), .. })) if *own == group => {
                (((pass.progress * 100.0) as u8).min(99), pass.blocked_since.is_some())
            }
            (None, _) => (0, false),
        };
        scope.replicas.groups.touch(group);
        Ok(PassProgress { ticket: PassTicket { term, number }, percent, lacks_space })
    }

    /// Takes the job a step further, or starts the next. Call it once a round, after the groups are processed.
    pub(super) fn advance<I: Io>(&mut self, scope: &mut Scope<I>) {
        for _ in 0..SLICE {
            let Some(mut job) = self.job.take().or_else(|| self.begin(scope)) else { return };
            match self.step(&mut job, scope) {
                Some(ending) => self.end(job, ending, scope),
                None => return self.job = Some(job),
            }
        }
    }

    fn begin<I: Io>(&mut self, scope: &mut Scope<I>) -> Option<Job> {
        while self.held_until <= scope.ctx.now {
            let group = self.due.pop_due(scope.ctx.now)?;
            if let Some(leader) = scope.replicas.leader_mut(group) {
                let (term, policy, serves) = (leader.term, leader.compaction.policy, leader.compaction.requests.last());
                return Some(Job { group, term, policy, serves, stage: Stage::Review(Review::new(group)) });
            }
        }
        None
    }

    fn step<I: Io>(&mut self, job: &mut Job, scope: &mut Scope<I>) -> Option<Ending> {
        let hosted = scope.replicas.groups.get(job.group);
        // The group may be yet to be processed after a change of its term or its settings.
        if hosted.is_none_or(|it| it.raft.term() != job.term || !it.raft.is_leader())
            || Policy::of(job.group, scope.view) != job.policy
        {
            return Some(Ending::Partial);
        }
        if let Stage::Review(review) = &mut job.stage {
            match review.advance(job.policy, &self.limits, scope)? {
                Verdict::Run(options) => job.stage = Stage::Pass(Box::new(Pass::new(job.group, options, scope))),
                Verdict::End(ending) => return Some(ending),
            }
        }
        let Stage::Pass(pass) = &mut job.stage else { return None };
        let (now, next) = (scope.ctx.now, self.due.next());
        if next.is_some_and(|next| next <= now) && pass.blocked_since.is_some_and(|since| since + LONGEST_BLOCK <= now)
        {
            return Some(Ending::Failed(ServerError::new(ErrorCode::DiskFull, "the disks lack room; make some")));
        }
        let are_others_late = next.is_some_and(|next| next + self.limits.backoff < now);
        pass.advance(are_others_late, self.held_until <= now, scope)
    }

    fn end<I: Io>(&mut self, Job { group, term, serves, stage, .. }: Job, ending: Ending, scope: &mut Scope<I>) {
        // Processing the group sets its next deadline.
        scope.replicas.groups.touch(group);
        let (now, counters) = (scope.ctx.now, &mut scope.ctx.counters.compaction);
        let Some(leader) = scope.replicas.leader_mut(group).filter(|leader| leader.term == term) else { return };
        let schedule = &mut leader.compaction;
        let patience = 1 << schedule.wasted_passes.min(DOUBLINGS);
        if let (Ending::Failed(_), Stage::Pass(pass)) = (&ending, &stage) {
            schedule.wasted_passes += u32::from(pass.has_written());
        }
        match ending {
            Ending::Complete => {
                schedule.requests.finish(serves, Ok(()));
                if let Stage::Pass(_) = stage {
                    schedule.start_over();
                }
            }
            Ending::Partial => schedule.not_before = now + PAUSE,
            Ending::Failed(error) if error.code.is_retriable() => schedule.not_before = now + 4 * PAUSE * patience,
            Ending::Failed(error) => {
                tracing::warn!("consensus group {group} cannot be compacted: {error}");
                counters.failures += 1;
                schedule.not_before = now + self.limits.backoff * patience;
                schedule.requests.finish(serves, Err(error));
            }
        }
    }
}
