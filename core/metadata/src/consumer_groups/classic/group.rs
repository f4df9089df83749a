//! One classic group at the metadata leader: its phases, and the requests that wait for the next.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use corelog_protocol::limits::MIN_SESSION_TIMEOUT;
use corelog_protocol::messages::{
    ClassicGeneration, ClassicJoined, ClassicRound, ClassicSynced, Done, FORMAT_2, GroupState, RecordGeneration,
    RoundMember,
};
use corelog_protocol::{ConsumerGroupId, ErrorCode, QualifiedName, Reply, ServerError, UserId};

use super::members::{LiveMember, MemberTable, OVERHEAD};
use super::{Effect, StepContext, withholding};
use crate::View;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The members are joining the next generation, until then at most.
    Joining(Duration),
    /// The generation awaits its leader's assignments, until then at most.
    Syncing(Duration),
    /// The generation has its assignments, or there are no members.
    Stable,
}

pub(super) struct ClassicGroup<W> {
    pub name: QualifiedName,
    pub id: Option<ConsumerGroupId>,
    pub phase: Phase,
    pub generation: i32,
    /// Until this leader opens a generation, the highest number that a former one may have opened without logging it.
    pub inherited: Option<i32>,
    /// The first rebalance waits for more members until then.
    pub gathering: Option<Duration>,
    pub kind: String,
    pub assignor: String,
    pub leader: String,
    pub members: MemberTable,
    /// The user whose memory quota the group counts against: the one that joined it when it was empty.
    pub charged_to: UserId,
    /// The member ids that were given out and await a second join, with their users and the times at which they lapse.
    pub pending_ids: BTreeMap<String, (UserId, Duration)>,
    /// The members' waiting requests: joins while the group is joining, and otherwise syncs.
    pub waiting: BTreeMap<String, W>,
    /// The leaves of last members. They wait for the log, so that whatever their clients do next finds the group empty.
    pub leaving: Vec<W>,
    /// The log lacks the stable generation as it now is.
    pub unrecorded: bool,
    /// It has had members since it was last found empty.
    occupied: bool,
    /// The log lacks its kind, or the number that it has reached without a complete generation.
    unlisted: bool,
    /// An entry is on its way into the log. There is one at a time.
    pub recording: bool,
    /// No deadline passes before this.
    pub due: Option<Duration>,
}

impl<W> ClassicGroup<W> {
    /// The group as the log has it, with every session timeout restarted.
    pub fn new(name: QualifiedName, view: &View, now: Duration) -> Self {
        let group = view.consumer_groups.named(&name);
        let (kind, assignor, leader, members, pending_ids, waiting, leaving) = Default::default();
        let mut this = Self {
            name,
            id: group.map(|group| group.id),
            phase: Phase::Stable,
            generation: group.map_or(0, |group| group.former.number),
            inherited: None,
            gathering: None,
            kind,
            assignor,
            leader,
            members,
            charged_to: UserId::NODE,
            pending_ids,
            waiting,
            leaving,
            unrecorded: false,
            occupied: false,
            unlisted: false,
            recording: false,
            due: None,
        };
        if let Some(logged) = group.and_then(|group| group.classic.as_ref()) {
            let record = &logged.record;
            (this.inherited, this.occupied) = (Some(record.number), true);
            (this.generation, this.kind) = (record.number, record.kind.clone());
            (this.assignor, this.leader) = (record.assignor.clone(), record.leader.clone());
            this.charged_to = record.members.first().map_or(UserId::NODE, |member| member.user);
            for (place, member) in record.members.iter().enumerate() {
                let mut restored = LiveMember::restored(member, logged.host(place), &record.assignor, now);
                restored.withheld = withholding::withheld(&restored, view);
                this.members.insert(member.id.clone(), restored);
                this.renew(&member.id, now);
            }
        }
        this
    }

    pub fn weight(&self) -> usize {
        self.members.weight() + self.pending_ids.len() * OVERHEAD
    }

    pub fn is_vacant(&self) -> bool {
        self.members.is_empty() && self.pending_ids.is_empty() && !self.recording
    }

    pub fn state(&self) -> GroupState {
        match self.phase {
            Phase::Joining(_) => GroupState::Joining,
            Phase::Stable if self.members.is_empty() => GroupState::Empty,
            Phase::Stable if !self.unrecorded && !self.recording => GroupState::Stable,
            Phase::Syncing(_) | Phase::Stable => GroupState::Syncing,
        }
    }

    pub fn wake_by(&mut self, at: Duration) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    pub fn renew(&mut self, id: &str, now: Duration) {
        if let Some(expires) = self.members.renew(id, now) {
            self.wake_by(expires);
        }
    }

    /// Parks a member's request. An earlier request of that member is from an abandoned connection, and is refused.
    pub fn park(&mut self, id: String, waiter: W, ctx: &mut StepContext<W>) {
        if let Some(earlier) = self.waiting.insert(id, waiter) {
            ctx.answer(earlier, Err(self.rebalancing()));
        }
    }

    pub fn rebalancing(&self) -> ServerError {
        ServerError::new(ErrorCode::Rebalancing, format!("consumer group `{}` is rebalancing; join again", self.name))
    }

    /// Asks all members to join the next generation, unless that is under way.
    pub fn rebalance(&mut self, ctx: &mut StepContext<W>) {
        if !matches!(self.phase, Phase::Joining(_)) {
            self.answer_all(ctx, |this, _| Err(this.rebalancing()));
            self.enter(Phase::Joining, ctx.now);
            self.unrecorded = false;
        }
    }

    /// Notes a new member. The first one leads, and has the rebalance wait for those that start at about the same time.
    pub fn welcome(&mut self, id: &str, ctx: &StepContext<W>) {
        let is_first = !mem::replace(&mut self.occupied, true);
        if is_first {
            let kind = ctx.view.consumer_groups.named(&self.name).and_then(|group| group.former.kind.as_ref());
            (self.leader, self.unlisted) = (id.to_owned(), ctx.view.format() >= FORMAT_2 && kind != Some(&self.kind));
        }
        if !ctx.first_delay.is_zero() && (is_first || self.gathering.is_some()) {
            self.gathering = Some(ctx.now + ctx.first_delay);
            self.wake_by(ctx.now + ctx.first_delay);
        }
    }

    /// Removes a member, whose waiting request gets `error`.
    pub fn remove_member(&mut self, id: &str, error: &ServerError, ctx: &mut StepContext<W>) -> Option<LiveMember> {
        if let Some(waiter) = self.waiting.remove(id) {
            ctx.answer(waiter, Err(error.clone()));
        }
        self.members.remove(id)
    }

    pub fn dissolve(&mut self, error: &ServerError, ctx: &mut StepContext<W>) {
        self.answer_all(ctx, |_, _| Err(error.clone()));
        // Nothing more is logged for these members, since that would bring a deleted group back.
        (self.members, self.occupied, self.unlisted) = (MemberTable::default(), false, false);
        self.id = ctx.view.consumer_groups.names().get(&self.name).copied();
    }

    /// Removes the members that have timed out. A member with a parked request does not time out.
    pub fn expire(&mut self, ctx: &mut StepContext<W>) {
        let now = ctx.now;
        self.pending_ids.retain(|_, (_, lapses)| *lapses > now);
        let is_late = |member: &LiveMember| match self.phase {
            // A static member keeps its place for as long as its session lasts.
            Phase::Joining(until) => until <= now && member.instance.is_none(),
            Phase::Syncing(until) => until <= now,
            Phase::Stable => false,
        };
        let absent = || self.members.iter().filter(|(id, _)| !self.waiting.contains_key(*id));
        let gone = absent().filter(|(_, member)| member.expires() <= now || is_late(member));
        let gone: Vec<_> = gone.map(|(id, _)| id.clone()).collect();
        if !gone.is_empty() {
            gone.iter().for_each(|id| _ = self.members.remove(id));
            self.rebalance(ctx);
        }

        let absent = self.members.iter().filter(|(id, _)| !self.waiting.contains_key(*id));
        let phase = match self.phase {
            Phase::Joining(until) | Phase::Syncing(until) => Some(until).filter(|until| *until > now),
            Phase::Stable => None,
        };
        self.gathering.take_if(|until| *until <= now);
        let lapses = self.pending_ids.values().map(|(_, lapses)| *lapses).chain(self.gathering);
        self.due = absent.map(|(_, member)| member.expires()).chain(lapses).chain(phase).min();
    }

    /// Moves every deadline back.
    pub fn postpone(&mut self, by: Duration) {
        self.members.iter_mut().for_each(|(_, member)| member.heard += by);
        if let Phase::Joining(until) | Phase::Syncing(until) = &mut self.phase {
            *until += by;
        }
    }

    /// Makes the phase transitions that have become possible. Call it after every change.
    pub fn advance(&mut self, ctx: &mut StepContext<W>) {
        let is_logged = ctx.view.consumer_groups.generation(&self.name).is_some();
        if self.members.is_empty() {
            // As in Kafka, the group without members is a generation too.
            if mem::take(&mut self.occupied) {
                self.next_number();
                self.unlisted = ctx.view.format() >= FORMAT_2;
            }
            (self.phase, self.gathering, self.unrecorded) = (Phase::Stable, None, is_logged || self.unlisted);
        } else if self.unlisted && !is_logged && !self.recording && self.phase != Phase::Stable {
            self.log(None, ctx);
        }
        match self.phase {
            Phase::Joining(until) => {
                let all_came = self.waiting.len() == self.members.len() && self.gathering.is_none();
                // At the deadline, `expire` first removes those that have not come.
                let time_is_up = until <= ctx.now && self.due.is_none_or(|due| due > ctx.now);
                if all_came || time_is_up && !self.waiting.is_empty() {
                    self.open_generation(ctx);
                }
            }
            Phase::Stable if self.recording => {}
            Phase::Stable if self.unrecorded => {
                self.unrecorded = false;
                self.log(self.record(), ctx);
            }
            Phase::Stable => self.answer_all(ctx, |this, id| Ok(this.synced(id))),
            Phase::Syncing(_) => {}
        }
        if !self.recording {
            self.leaving.drain(..).for_each(|waiter| ctx.answer(waiter, Ok(Reply::LeaveClassicGroup(Done {}))));
        }
    }

    /// What a member is told of the present generation.
    pub fn round(&self, id: &str) -> ClassicRound {
        let describe = |(id, member): (&String, &LiveMember)| RoundMember {
            id: id.clone(),
            instance: member.instance.clone(),
            metadata: member.metadata(&self.assignor).unwrap_or_default().to_vec(),
        };
        ClassicRound {
            generation: self.generation,
            assignor: self.assignor.clone(),
            leader: self.leader.clone(),
            assigned: self.phase == Phase::Stable && id == self.leader,
            members: if id == self.leader { self.members.iter().map(describe).collect() } else { Vec::new() },
        }
    }

    fn open_generation(&mut self, ctx: &mut StepContext<W>) {
        self.next_number();
        self.gathering = None;
        self.assignor = self.members.choose_assignor();
        if !self.waiting.contains_key(&self.leader) {
            self.leader = self.waiting.keys().next().expect("a member has joined").clone();
        }
        self.enter(Phase::Syncing, ctx.now);
        self.answer_all(ctx, |this, id| Ok(joined(id, Some(this.round(id)))));
    }

    fn next_number(&mut self) {
        self.generation = self.inherited.take().unwrap_or(self.generation) % i32::MAX + 1;
    }

    fn enter(&mut self, phase: fn(Duration) -> Phase, now: Duration) {
        let longest = self.members.iter().map(|(_, member)| member.rebalance_ms).max().unwrap_or(0);
        let until = now + Duration::from_millis(longest.into()).max(MIN_SESSION_TIMEOUT);
        self.phase = phase(until);
        self.wake_by(until);
    }

    fn answer_all(&mut self, ctx: &mut StepContext<W>, answer: impl Fn(&Self, &str) -> Result<Reply, ServerError>) {
        for (id, waiter) in mem::take(&mut self.waiting) {
            self.renew(&id, ctx.now);
            ctx.answer(waiter, answer(self, &id));
        }
    }

    fn synced(&self, id: &str) -> Reply {
        let assignment = self.members.get(id).expect("only members wait").assignment.clone();
        Reply::SyncClassicGroup(ClassicSynced { kind: self.kind.clone(), assignor: self.assignor.clone(), assignment })
    }

    fn log(&mut self, generation: Option<ClassicGeneration>, ctx: &mut StepContext<W>) {
        let hosts = || self.members.iter().map(|(_, member)| member.host.clone());
        let has_hosts = generation.is_some() && hosts().any(|host| !host.is_empty());
        let hosts = hosts().filter(|_| has_hosts).collect();
        let empty = generation.is_none().then(|| (self.kind.clone(), self.generation));
        let record = RecordGeneration { name: self.name.clone(), group: self.id, generation, hosts, empty };
        ctx.effects.push(Effect::Record(Box::new(record)));
        (self.unlisted, self.recording) = (false, true);
    }

    fn record(&self) -> Option<ClassicGeneration> {
        (!self.members.is_empty()).then(|| ClassicGeneration {
            number: self.generation,
            kind: self.kind.clone(),
            assignor: self.assignor.clone(),
            leader: self.leader.clone(),
            members: self.members.iter().map(|(id, member)| member.record(id, &self.assignor)).collect(),
        })
    }
}

pub(super) fn joined(member: &str, round: Option<ClassicRound>) -> Reply {
    Reply::JoinClassicGroup(ClassicJoined { member: member.to_owned(), round })
}
