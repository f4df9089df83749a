//! The deadlines of consumer groups, and the long polls through which members learn of changes.
//!
//! None of this is logged. A new leader starts every deadline afresh, so a failover expires nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::{ExpireMember, ForceTransfer, Joined, SyncConsumerGroup};
use corelog_protocol::{DeadlineQueue, Reply, Request, Revision, limits};
use corelog_runtime::Io;

use crate::context::{Answers, Origin, ShardContext};

pub(super) struct Sessions {
    live: BTreeMap<Joined, Session>,
    timers: DeadlineQueue<(Joined, Timer)>,
    /// The members that this round has changed.
    changed: BTreeSet<Joined>,
    /// How many sessions have ended since the timers of such sessions were last cleared out.
    ended: usize,
}

struct Session {
    expires: Duration,
    /// The latest revocation that has a timer.
    timed: Revision,
    poll: Option<Poll>,
}

struct Poll {
    origin: Origin,
    known: Revision,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Poll,
    Expiry,
    Revocation(Revision),
}

impl Sessions {
    pub fn new(view: &View, now: Duration) -> Self {
        let (live, timers, changed) = Default::default();
        let mut sessions = Self { live, timers, changed, ended: 0 };
        view.consumer_groups.sessions().for_each(|session| sessions.changed(session, view, now));
        sessions
    }

    pub fn into_waiting(self) -> impl Iterator<Item = Origin> {
        self.live.into_values().filter_map(|session| Some(session.poll?.origin))
    }

    /// Takes a heartbeat. It is answered at once if there is news, and otherwise when there is or the wait ends.
    pub fn sync<I: Io>(&mut self, origin: Origin, sync: SyncConsumerGroup, view: &View, ctx: &mut ShardContext<I>) {
        let SyncConsumerGroup { session: id, known, max_wait_ms } = sync;
        self.answer_poll(id, view, &mut ctx.answers);
        if let (Ok(member), Some(session)) = (view.consumer_groups.member(id), self.live.get_mut(&id)) {
            session.expires = ctx.now + member.session_timeout;
            let wait = Duration::from_millis(max_wait_ms.into()).min(member.session_timeout / 3).min(limits::LONG_POLL);
            if member.version <= known && !wait.is_zero() {
                session.poll = Some(Poll { origin, known });
                self.timers.set((id, Timer::Poll), ctx.now + wait);
                return;
            }
        }
        ctx.answers.push(origin, view.sync(id, known).map(Reply::SyncConsumerGroup));
    }

    /// Takes a heartbeat that waits for nothing.
    pub fn renew(&mut self, id: Joined, view: &View, now: Duration) {
        if let (Some((silence, _)), Some(session)) = (view.consumer_groups.timeouts(id), self.live.get_mut(&id)) {
            // The group's settings may have shortened the timeout.
            if std::mem::replace(&mut session.expires, now + silence) > now + silence {
                self.timers.set((id, Timer::Expiry), now + silence);
            }
        }
    }

    /// Notes that a member has joined, has other grants, or is gone.
    pub fn changed(&mut self, id: Joined, view: &View, now: Duration) {
        self.changed.insert(id);
        let groups = &view.consumer_groups;
        let (Ok(member), Some((silence, revocation))) = (groups.member(id), groups.timeouts(id)) else { return };
        let session = self.live.entry(id).or_insert_with(|| {
            self.timers.set((id, Timer::Expiry), now + silence);
            Session { expires: now + silence, timed: Revision(0), poll: None }
        });
        if let Some(since) = member.newest_revocation().filter(|since| *since > session.timed) {
            session.timed = since;
            self.timers.set((id, Timer::Revocation(since)), now + revocation);
        }
    }

    /// Lengthens every session by a time in which the leader could hear nobody.
    pub fn postpone(&mut self, by: Duration) {
        self.live.values_mut().for_each(|session| session.expires += by);
    }

    /// Answers the polls that have news or are due, and returns what has to be logged.
    pub fn end_round<I: Io>(&mut self, view: &View, ctx: &mut ShardContext<I>) -> Vec<Request> {
        let now = ctx.now;
        for id in std::mem::take(&mut self.changed) {
            self.answer_poll(id, view, &mut ctx.answers);
            if view.consumer_groups.member(id).is_err() && self.live.remove(&id).is_some() {
                self.ended += 1;
            }
        }
        if self.ended > self.live.len() {
            self.ended = 0;
            self.timers.retain(|(id, _)| self.live.contains_key(id));
        }
        let mut overdue = Vec::new();
        while let Some((id, timer)) = self.timers.pop_due(now) {
            let Some(session) = self.live.get(&id) else { continue };
            match timer {
                Timer::Poll => self.answer_poll(id, view, &mut ctx.answers),
                Timer::Expiry if session.expires > now => self.timers.set((id, timer), session.expires),
                Timer::Expiry => overdue.push(ExpireMember { session: id }.into()),
                Timer::Revocation(since)
                    if view.consumer_groups.revoking_since(id).is_some_and(|oldest| oldest <= since) =>
                {
                    // A Kafka client cannot be told that one partition is gone, only that all are.
                    overdue.push(match view.consumer_groups.member(id).is_ok_and(|it| it.subscription().is_some()) {
                        true => ExpireMember { session: id }.into(),
                        false => ForceTransfer { session: id, since }.into(),
                    });
                }
                Timer::Revocation(_) => {}
            }
        }
        overdue
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    fn answer_poll(&mut self, id: Joined, view: &View, answers: &mut Answers) {
        if let Some(Poll { origin, known }) = self.live.get_mut(&id).and_then(|session| session.poll.take()) {
            self.timers.remove(&(id, Timer::Poll));
            answers.push(origin, view.sync(id, known).map(Reply::SyncConsumerGroup));
        }
    }
}
