//! One partition, handed between the members of a consumer group.
//!
//! The metadata and the partition are the real state machines. The members, and the checks that a shard makes before
//! it logs a request, are modelled here. A request that was sent may arrive at any later time, any number of times.
//! Each is checked against any view that the metadata has ever had, which covers a shard that lags and a failover to
//! one that lags further.

mod history;
mod log;
mod properties;

use std::fmt;

use corelog_partition::Command;
use corelog_protocol::messages::CommitAt;
use corelog_protocol::{Epoch, Offset};
use stateright::{Model, Property};

use self::history::{Change, History};
use self::log::Log;
use crate::{refute, verify};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    /// The partition refuses an epoch below the one that was claimed.
    Fence,
    /// A member releases only when all that it was handed is committed.
    CommitBeforeRelease,
    /// A member that has sent a release reads no more under that epoch, even if the revocation is cancelled.
    ReleaseIsFinal,
}

struct Handoff {
    members: usize,
    records: u64,
    without: Option<Rule>,
    history: History,
}

impl Handoff {
    fn new(members: usize, records: u64, without: Option<Rule>) -> Self {
        Self { members, records, without, history: History::of(members) }
    }

    fn obeys(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }
}

impl fmt::Debug for Handoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { members, records, history, .. } = self;
        write!(f, "Handoff {{ members: {members}, records: {records}, metadata states: {} }}", history.stages.len())
    }
}

/// What a member believes about a grant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Hold {
    epoch: Epoch,
    revoking: bool,
    /// The next offset to read, once the claim is answered.
    position: Option<Offset>,
    /// The number of its last commit.
    commits: u64,
    /// It has read since it sent that commit.
    uncommitted: bool,
    /// That commit is not answered yet.
    unanswered: bool,
    released: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Request {
    Claim { epoch: Epoch },
    Commit { epoch: Epoch, number: u64, offset: Offset },
    Release { epoch: Epoch },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    stage: usize,
    log: Log,
    holds: Vec<Option<Hold>>,
    /// Every request so far, sorted.
    sent: Vec<Request>,
    /// The offset after the last record that any application was handed.
    handed: Offset,
    repeated: bool,
    skipped: bool,
}

impl State {
    fn send(&mut self, request: Request) {
        if let Err(place) = self.sent.binary_search(&request) {
            self.sent.insert(place, request);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Change(Change),
    Sync(usize),
    Fetch(usize),
    Commit(usize),
    Release(usize),
    /// A claim or a commit reaches the partition's log. Its answer may be lost.
    Arrive {
        request: Request,
        answered: bool,
    },
}

impl Model for Handoff {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        let (log, holds, sent) = (Log::with_records(self.records), vec![None; self.members], Vec::new());
        vec![State { stage: 0, log, holds, sent, handed: Offset(0), repeated: false, skipped: false }]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        let stage = &self.history.stages[state.stage];
        let is_asked_for = |change: &Change| match *change {
            Change::Release(_, epoch) => state.sent.contains(&Request::Release { epoch }),
            _ => true,
        };
        steps.extend(stage.next.keys().copied().filter(is_asked_for).map(Step::Change));
        for (member, hold) in state.holds.iter().enumerate() {
            let granted = stage.grant.filter(|grant| grant.owner == member).map(|grant| (grant.epoch, grant.revoking));
            if granted != hold.map(|hold| (hold.epoch, hold.revoking)) {
                steps.push(Step::Sync(member));
            }
            let Some(hold) = hold else { continue };
            let is_done = hold.revoking || (hold.released && self.obeys(Rule::ReleaseIsFinal));
            if !is_done && hold.position.is_some_and(|position| position.0 < self.records) {
                steps.push(Step::Fetch(member));
            }
            steps.extend(hold.uncommitted.then_some(Step::Commit(member)));
            let owes = (hold.uncommitted || hold.unanswered) && self.obeys(Rule::CommitBeforeRelease);
            steps.extend((hold.revoking && !hold.released && !owes).then_some(Step::Release(member)));
        }
        for &request in state.sent.iter().filter(|request| !matches!(request, Request::Release { .. })) {
            steps.push(Step::Arrive { request, answered: false });
            steps.extend(waiter(state, request).map(|_| Step::Arrive { request, answered: true }));
        }
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut next = state.clone();
        match step {
            Step::Change(change) => next.stage = self.history.stages[state.stage].next[&change],
            Step::Sync(member) => self.sync(&mut next, member),
            Step::Fetch(member) => self.fetch(&mut next, member)?,
            Step::Commit(member) => {
                let hold = next.holds[member].as_mut()?;
                (hold.commits, hold.uncommitted, hold.unanswered) = (hold.commits + 1, false, true);
                let commit = Request::Commit { epoch: hold.epoch, number: hold.commits, offset: hold.position? };
                next.send(commit);
            }
            Step::Release(member) => {
                let hold = next.holds[member].as_mut()?;
                hold.released = true;
                let release = Request::Release { epoch: hold.epoch };
                next.send(release);
            }
            Step::Arrive { request, answered } => self.arrive(&mut next, request, answered)?,
        }
        (next != *state).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::all()
    }
}

impl Handoff {
    fn sync(&self, state: &mut State, member: usize) {
        let grant = self.history.stages[state.stage].grant.filter(|grant| grant.owner == member);
        let kept = state.holds[member].filter(|hold| grant.is_some_and(|grant| grant.epoch == hold.epoch));
        state.holds[member] =
            grant.map(|grant| Hold { epoch: grant.epoch, revoking: grant.revoking, ..kept.unwrap_or_default() });
        if let Some(grant) = grant {
            state.send(Request::Claim { epoch: grant.epoch });
        }
    }

    fn fetch(&self, state: &mut State, member: usize) -> Option<()> {
        let hold = state.holds[member].as_mut()?;
        self.view_that_grants(state.stage, hold.epoch, false)?;
        let record = hold.position?;
        (hold.position, hold.uncommitted) = (Some(Offset(record.0 + 1)), true);
        state.repeated |= record < state.handed;
        state.skipped |= record > state.handed;
        state.handed = state.handed.max(Offset(record.0 + 1));
        Some(())
    }

    /// A refused request changes nothing, so it is no step.
    fn arrive(&self, state: &mut State, request: Request, answered: bool) -> Option<()> {
        let (epoch, command) = self.command(request)?;
        self.view_that_grants(state.stage, epoch, true)?;
        if !self.obeys(Rule::Fence) && epoch < state.log.seen.claimed {
            state.log.lower_fence(self.history.group, epoch);
        }
        state.log.apply(self.history.group, command).then_some(())?;
        if let Some(member) = waiter(state, request).filter(|_| answered) {
            let hold = state.holds[member].as_mut()?;
            hold.position.get_or_insert(state.log.seen.committed);
            hold.unanswered = false;
        }
        Some(())
    }

    fn command(&self, request: Request) -> Option<(Epoch, Command)> {
        let group = self.history.group;
        match request {
            Request::Claim { epoch } => Some((epoch, Command::Claim { consumer_group: group, epoch })),
            Request::Commit { epoch, number, offset } => {
                Some((epoch, Command::Commit { consumer_group: group, at: CommitAt { epoch, number, offset } }))
            }
            Request::Release { .. } => None,
        }
    }

    /// A view under which a shard lets a request with this epoch through.
    fn view_that_grants(&self, stage: usize, epoch: Epoch, even_if_revoking: bool) -> Option<usize> {
        let grants = |view: &usize| {
            self.history.check_grant(*view, epoch).is_some_and(|grant| even_if_revoking || !grant.revoking)
        };
        self.history.stages[stage].views.iter().copied().find(grants)
    }
}

/// The member that still waits for the answer to this request.
fn waiter(state: &State, request: Request) -> Option<usize> {
    let waits = |hold: Hold| match request {
        Request::Claim { epoch } => hold.epoch == epoch && hold.position.is_none(),
        Request::Commit { epoch, number, .. } => (hold.epoch, hold.commits) == (epoch, number) && hold.unanswered,
        Request::Release { .. } => false,
    };
    state.holds.iter().position(|hold| hold.is_some_and(waits))
}

#[test]
fn a_partition_is_handed_between_two_members_safely_in_every_order_of_events() {
    verify(Handoff::new(2, 2, None));
}

#[test]
fn without_the_fence_a_former_owner_commits_through_a_lagging_shard() {
    let steps = refute(Handoff::new(2, 2, Some(Rule::Fence)), properties::ONE_COMMITTER);
    assert!(matches!(steps.last(), Some(Step::Arrive { request: Request::Commit { .. }, .. })), "{steps:?}");
}

#[test]
fn a_release_before_the_commit_repeats_a_record() {
    let steps = refute(Handoff::new(2, 1, Some(Rule::CommitBeforeRelease)), properties::NO_GRACEFUL_REPEAT);
    assert_eq!(steps.last(), Some(&Step::Fetch(1)));
}

#[test]
fn reading_on_after_a_cancelled_revocation_repeats_a_record_when_the_release_arrives_late() {
    let steps = refute(Handoff::new(2, 1, Some(Rule::ReleaseIsFinal)), properties::NO_GRACEFUL_REPEAT);
    assert!(steps.contains(&Step::Change(Change::Expire(1))), "{steps:?}");
}
