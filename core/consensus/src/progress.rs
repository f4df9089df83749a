//! What a leader knows about one follower, and sends to it.

use corelog_protocol::Index;

use crate::durability::Ack;
use crate::local::Local;
use crate::message::{Body, Install};
use crate::{Context, Entry, Member, Position, Snapshot, Want};

/// Charged to the window for each entry, so that empty ones fill it too.
const ENTRY_OVERHEAD: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Progress {
    pub member: Member,
    pub is_voter: bool,
    pub linked: bool,
    /// How far its disk equals the leader's log. It falls only if the follower comes back with less.
    pub held: Index,
    /// The last round of reads in which it has confirmed the leader.
    pub read_round: u64,
    /// It has asked to hear of the next commit at once.
    pub awaits_commit: bool,
    /// The first entry not yet sent.
    next: Index,
    /// Nothing more is sent until it confirms the entry before `next`.
    probing: bool,
    /// A snapshot was the last thing sent, so any rejection answers something older.
    installing: bool,
    commit_sent: Index,
    commit_confirmed: Index,
    window: Window,
    /// What it must hold by the next check to count as keeping up.
    goal: Index,
    lagging: bool,
    /// It has stored more since the last check.
    advanced: bool,
}

/// Unacknowledged bytes. They are released in two groups, which overestimates a little but needs no queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Window {
    older: usize,
    older_through: Index,
    newer: usize,
}

impl Window {
    fn release(&mut self, held: Index, sent: Index) {
        if held >= sent {
            *self = Self::default();
        } else if held >= self.older_through {
            *self = Self { older: self.newer, older_through: sent, newer: 0 };
        }
    }
}

impl Progress {
    /// Starts by probing for the entry before the leader's last.
    pub fn start(member: Member, local: &Local, cx: &mut Context) -> Self {
        let last = local.log.last().index;
        let mut progress = Self {
            member,
            is_voter: local.membership().is_voter(member.replica),
            linked: false,
            held: Index(0),
            read_round: 0,
            awaits_commit: false,
            next: last,
            probing: true,
            installing: false,
            commit_sent: Index(0),
            commit_confirmed: Index(0),
            window: Window::default(),
            goal: last,
            lagging: true,
            advanced: false,
        };
        progress.restart(local, cx);
        progress
    }

    /// Messages were lost, or the follower restarted. Nothing more is sent until it says what it has.
    pub fn restart(&mut self, local: &Local, cx: &mut Context) {
        self.linked = local.reaches(self.member, cx);
        (self.probing, self.lagging, self.advanced) = (true, true, false);
        self.commit_confirmed = Index(0);
        self.goal = self.goal.max(local.log.commit());
        self.ping(local, cx);
    }

    /// An append without entries. It carries the commit index, and its answer shows whether anything was lost.
    pub fn ping(&mut self, local: &Local, cx: &mut Context) {
        let base = local.log.base().index;
        if self.next <= base {
            // A snapshot is costly, so it goes only to a follower that has answered that it needs one.
            (self.next, self.probing) = (base.next(), true);
        }
        self.send_append(local, Vec::new(), cx);
    }

    pub fn want(&self, local: &Local, window_bytes: usize) -> Option<Want> {
        if !self.linked || self.probing || self.next > local.log.last().index {
            return None;
        }
        if self.next <= local.log.base().index {
            return Some(Want::Snapshot { to: self.member });
        }
        let max_bytes = window_bytes.saturating_sub(self.window.older + self.window.newer);
        (max_bytes > 0).then_some(Want::Entries { to: self.member, from: self.next, max_bytes })
    }

    pub fn send_append(&mut self, local: &Local, entries: Vec<Entry>, cx: &mut Context) {
        let index = self.next.previous();
        let previous = Position { index, term: local.log.term_at(index).expect("`next` lies within the log") };
        self.next = Index(self.next.0 + entries.len() as u64);
        self.window.newer += entries.iter().map(|entry| entry.payload.len() + ENTRY_OVERHEAD).sum::<usize>();
        self.awaits_commit &= self.commit_sent == local.log.commit();
        (self.commit_sent, self.installing) = (local.log.commit(), false);
        local.send(self.member, Body::Append { previous, commit: self.commit_sent, entries }, cx);
    }

    pub fn send_snapshot(&mut self, local: &Local, snapshot: Snapshot, cx: &mut Context) {
        let base = local.log.base();
        self.next = base.index.next();
        (self.probing, self.installing, self.lagging) = (true, true, true);
        self.goal = self.goal.max(snapshot.index);
        let membership = local.state.memberships.committed(local.log.commit()).clone();
        local.send(self.member, Body::Install(Box::new(Install { base, snapshot, membership })), cx);
    }

    pub fn handle_ack(&mut self, ack: Ack) {
        if self.probing && ack.verified.next() >= self.next {
            (self.probing, self.window) = (false, Window::default());
        }
        self.next = self.next.max(ack.verified.next());
        self.advanced |= ack.held() > self.held;
        self.held = self.held.max(ack.held());
        self.commit_confirmed = self.commit_confirmed.max(ack.commit);
        self.lagging &= self.held < self.goal;
        self.window.release(self.held, self.next.previous());
    }

    pub fn handle_reject(&mut self, local: &Local, previous: Index, hint: Position, cx: &mut Context) {
        let is_newest = previous == self.next.previous();
        let is_in_flight = !self.probing && self.held < previous && previous < self.next;
        if !(is_newest || is_in_flight) || self.installing || previous == Index(0) {
            return;
        }
        if previous <= self.held {
            // Its disk has lost what it acknowledged. If the rejection is merely late, the probe will show that.
            (self.held, self.commit_confirmed, self.lagging) = (Index(0), Index(0), true);
            self.goal = self.goal.max(local.log.commit());
        }
        let shared = local.log.best_match(hint).map_or(Index(0), |at| at.index).clamp(self.held, previous.previous());
        self.next = shared.next();
        self.probing = shared >= local.log.base().index;
        if self.probing {
            self.ping(local, cx);
        }
    }

    /// The leader's periodic look at a follower that has not confirmed everything.
    pub fn check(&mut self, local: &Local, cx: &mut Context) {
        self.lagging = self.held < self.goal;
        self.goal = self.goal.max(local.log.commit());
        if !std::mem::take(&mut self.advanced) {
            self.ping(local, cx);
        }
    }

    /// Whether the leader must stay awake for it.
    pub fn is_unconfirmed(&self, local: &Local) -> bool {
        self.linked
            && (self.probing || self.held < local.log.last().index || self.commit_confirmed < local.log.commit())
    }

    /// Whether everything is committed and sent, so that no append will come to carry the commit index.
    pub fn needs_commit_notice(&self, local: &Local) -> bool {
        let last = local.log.last().index;
        self.linked && !self.probing && self.next > last && local.log.commit() == last && self.commit_sent < last
    }

    pub fn lacks_awaited_commit(&self, local: &Local) -> bool {
        self.awaits_commit && self.linked && !self.probing && self.commit_sent < local.log.commit()
    }

    pub fn keeps_up(&self) -> bool {
        self.linked && !self.probing && !self.lagging
    }
}
