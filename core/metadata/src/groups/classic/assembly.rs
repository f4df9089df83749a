//! One classic group at the metadata leader: its phases, and the requests that wait for the next.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use corelog_protocol::limits::MIN_SESSION_TIMEOUT;
use corelog_protocol::messages::{
    ClassicGeneration, ClassicJoined, ClassicRound, ClassicSynced, Done, GroupState, RecordGeneration, RoundMember,
};
use corelog_protocol::{ConsumerGroupId, ErrorCode, QualifiedName, Reply, ServerError, UserId};

use super::roster::{Attendee, OVERHEAD, Roster};
use super::{Effect, Turn};
use crate::groups::Group;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The members are joining the next generation, until then at most.
    Joining(Duration),
    /// The generation awaits its leader's assignments, until then at most.
    Syncing(Duration),
    /// The generation has its assignments, or there are no members.
    Stable,
}

pub(super) struct Assembly<W> {
    pub name: QualifiedName,
    pub id: Option<ConsumerGroupId>,
    pub phase: Phase,
    pub generation: i32,
    pub kind: String,
    pub assignor: String,
    pub leader: String,
    pub roster: Roster,
    /// The user whose share of the memory the group counts against: the one that came when it was empty.
    pub payer: UserId,
    /// The ids that were given out for a second join, with their users and the times at which they lapse.
    pub invited: BTreeMap<String, (UserId, Duration)>,
    /// The members' waiting requests: joins while the group is joining, and otherwise syncs.
    pub waiting: BTreeMap<String, W>,
    /// The leaves of last members. They wait for the log, so that whatever their clients do next finds the group empty.
    pub leaving: Vec<W>,
    /// The log lacks the stable generation as it now is.
    pub unrecorded: bool,
    /// An entry is on its way into the log. There is one at a time.
    pub recording: bool,
    /// No deadline passes before this.
    pub due: Option<Duration>,
}

impl<W> Assembly<W> {
    /// The group as the log has it, with every session started afresh.
    pub fn new(name: QualifiedName, group: Option<&Group>, now: Duration) -> Self {
        let (kind, assignor, leader, roster, invited, waiting, leaving) = Default::default();
        let mut assembly = Self {
            name,
            id: group.map(|group| group.id),
            phase: Phase::Stable,
            generation: 0,
            kind,
            assignor,
            leader,
            roster,
            payer: UserId::NODE,
            invited,
            waiting,
            leaving,
            unrecorded: false,
            recording: false,
            due: None,
        };
        if let Some(record) = group.and_then(|group| Some(&group.classic.as_ref()?.record)) {
            (assembly.generation, assembly.kind) = (record.number, record.kind.clone());
            (assembly.assignor, assembly.leader) = (record.assignor.clone(), record.leader.clone());
            assembly.payer = record.members.first().map_or(UserId::NODE, |member| member.user);
            for member in &record.members {
                assembly.roster.insert(member.id.clone(), Attendee::restored(member, &record.assignor, now));
                assembly.hear(&member.id, now);
            }
        }
        assembly
    }

    pub fn weight(&self) -> usize {
        self.roster.weight() + self.invited.len() * OVERHEAD
    }

    pub fn is_vacant(&self) -> bool {
        self.roster.is_empty() && self.invited.is_empty() && !self.recording
    }

    pub fn state(&self) -> GroupState {
        match self.phase {
            Phase::Joining(_) => GroupState::Joining,
            Phase::Stable if self.roster.is_empty() => GroupState::Empty,
            Phase::Stable if !self.unrecorded && !self.recording => GroupState::Stable,
            Phase::Syncing(_) | Phase::Stable => GroupState::Syncing,
        }
    }

    pub fn wake_by(&mut self, at: Duration) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    pub fn hear(&mut self, id: &str, now: Duration) {
        if let Some(expires) = self.roster.hear(id, now) {
            self.wake_by(expires);
        }
    }

    /// Keeps a member's request. Its earlier one is from a connection that it has given up.
    pub fn park(&mut self, id: String, waiter: W, turn: &mut Turn<'_, W>) {
        if let Some(earlier) = self.waiting.insert(id, waiter) {
            turn.answer(earlier, Err(self.rebalancing()));
        }
    }

    pub fn rebalancing(&self) -> ServerError {
        ServerError::new(ErrorCode::Rebalancing, format!("consumer group `{}` is rebalancing; join again", self.name))
    }

    /// Asks all members to join the next generation, unless that is under way.
    pub fn rebalance(&mut self, turn: &mut Turn<'_, W>) {
        if !matches!(self.phase, Phase::Joining(_)) {
            self.answer_all(turn, |assembly, _| Err(assembly.rebalancing()));
            self.enter(Phase::Joining, turn.now);
            self.unrecorded = false;
        }
    }

    /// Removes a member, whose waiting request gets `error`.
    pub fn dismiss(&mut self, id: &str, error: &ServerError, turn: &mut Turn<'_, W>) -> Option<Attendee> {
        if let Some(waiter) = self.waiting.remove(id) {
            turn.answer(waiter, Err(error.clone()));
        }
        self.roster.remove(id)
    }

    pub fn dissolve(&mut self, error: &ServerError, turn: &mut Turn<'_, W>) {
        self.answer_all(turn, |_, _| Err(error.clone()));
        self.roster = Roster::default();
        self.id = turn.view.groups.names().get(&self.name).copied();
    }

    /// Removes the members whose time is up. One that waits for us is not silent.
    pub fn expire(&mut self, turn: &mut Turn<'_, W>) {
        let now = turn.now;
        self.invited.retain(|_, (_, lapses)| *lapses > now);
        let is_late = |member: &Attendee| match self.phase {
            // A static member keeps its place for as long as its session lasts.
            Phase::Joining(until) => until <= now && member.instance.is_none(),
            Phase::Syncing(until) => until <= now,
            Phase::Stable => false,
        };
        let absent = || self.roster.iter().filter(|(id, _)| !self.waiting.contains_key(*id));
        let gone = absent().filter(|(_, member)| member.expires() <= now || is_late(member));
        let gone: Vec<_> = gone.map(|(id, _)| id.clone()).collect();
        for id in &gone {
            self.roster.remove(id);
        }
        if !gone.is_empty() {
            self.rebalance(turn);
        }

        let absent = self.roster.iter().filter(|(id, _)| !self.waiting.contains_key(*id));
        let phase = match self.phase {
            Phase::Joining(until) | Phase::Syncing(until) => Some(until).filter(|until| *until > now),
            Phase::Stable => None,
        };
        let lapses = self.invited.values().map(|(_, lapses)| *lapses);
        self.due = absent.map(|(_, member)| member.expires()).chain(lapses).chain(phase).min();
    }

    /// Moves every deadline back.
    pub fn postpone(&mut self, by: Duration) {
        self.roster.iter_mut().for_each(|(_, member)| member.heard += by);
        if let Phase::Joining(until) | Phase::Syncing(until) = &mut self.phase {
            *until += by;
        }
    }

    /// Takes the steps that have become possible. It follows every change.
    pub fn advance(&mut self, turn: &mut Turn<'_, W>) {
        if self.roster.is_empty() {
            (self.phase, self.unrecorded) = (Phase::Stable, turn.view.generation(&self.name).is_some());
        }
        match self.phase {
            Phase::Joining(until) => {
                let all_came = self.waiting.len() == self.roster.len();
                // At the deadline, `expire` first removes those that have not come.
                let time_is_up = until <= turn.now && self.due.is_none_or(|due| due > turn.now);
                if all_came || time_is_up && !self.waiting.is_empty() {
                    self.open_generation(turn);
                }
            }
            Phase::Stable if self.recording => {}
            Phase::Stable if self.unrecorded => {
                (self.unrecorded, self.recording) = (false, true);
                turn.effects.push(Effect::Record(self.record()));
            }
            Phase::Stable => self.answer_all(turn, |assembly, id| Ok(assembly.synced(id))),
            Phase::Syncing(_) => {}
        }
        if !self.recording {
            self.leaving.drain(..).for_each(|waiter| turn.answer(waiter, Ok(Reply::LeaveClassicGroup(Done {}))));
        }
    }

    /// What a member is told of the present generation.
    pub fn round(&self, id: &str) -> ClassicRound {
        let describe = |(id, member): (&String, &Attendee)| RoundMember {
            id: id.clone(),
            instance: member.instance.clone(),
            metadata: member.metadata(&self.assignor).unwrap_or_default().to_vec(),
        };
        ClassicRound {
            generation: self.generation,
            assignor: self.assignor.clone(),
            leader: self.leader.clone(),
            assigned: self.phase == Phase::Stable && id == self.leader,
            members: if id == self.leader { self.roster.iter().map(describe).collect() } else { Vec::new() },
        }
    }

    fn open_generation(&mut self, turn: &mut Turn<'_, W>) {
        self.generation = self.generation % i32::MAX + 1;
        self.assignor = self.roster.choose_assignor();
        if !self.waiting.contains_key(&self.leader) {
            self.leader = self.waiting.keys().next().expect("a member has joined").clone();
        }
        self.enter(Phase::Syncing, turn.now);
        self.answer_all(turn, |assembly, id| Ok(joined(id, Some(assembly.round(id)))));
    }

    fn enter(&mut self, phase: fn(Duration) -> Phase, now: Duration) {
        let longest = self.roster.iter().map(|(_, member)| member.rebalance_timeout_ms).max().unwrap_or(0);
        let until = now + Duration::from_millis(longest.into()).max(MIN_SESSION_TIMEOUT);
        self.phase = phase(until);
        self.wake_by(until);
    }

    fn answer_all(&mut self, turn: &mut Turn<'_, W>, answer: impl Fn(&Self, &str) -> Result<Reply, ServerError>) {
        for (id, waiter) in mem::take(&mut self.waiting) {
            self.hear(&id, turn.now);
            turn.answer(waiter, answer(self, &id));
        }
    }

    fn synced(&self, id: &str) -> Reply {
        let assignment = self.roster.get(id).expect("only members wait").assignment.clone();
        Reply::SyncClassicGroup(ClassicSynced { kind: self.kind.clone(), assignor: self.assignor.clone(), assignment })
    }

    fn record(&self) -> RecordGeneration {
        let generation = (!self.roster.is_empty()).then(|| ClassicGeneration {
            number: self.generation,
            kind: self.kind.clone(),
            assignor: self.assignor.clone(),
            leader: self.leader.clone(),
            members: self.roster.iter().map(|(id, member)| member.record(id, &self.assignor)).collect(),
        });
        RecordGeneration { name: self.name.clone(), group: self.id, generation }
    }
}

pub(super) fn joined(member: &str, round: Option<ClassicRound>) -> Reply {
    Reply::JoinClassicGroup(ClassicJoined { member: member.to_owned(), round })
}
