//! Leading: replicating, committing, handing over, and going idle.

use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::{Index, NodeId, Offset, ReplicaId};

use crate::durability::Ack;
use crate::local::Local;
use crate::message::Body;
use crate::progress::Progress;
use crate::quorum::majority_value;
use crate::read_index::ReadRounds;
use crate::{Context, Entry, Member, Position, ReadIndex, Refusal, Snapshot, Want};

/// A leader is always a voter: it hands over before it is removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Leader {
    /// The first entry of its term.
    pub first: Index,
    followers: Vec<Progress>,
    reads: ReadRounds,
    window_bytes: usize,
    /// Set while a linked follower has not confirmed everything, or a read waits.
    check_at: Option<Duration>,
    /// Checks since the leader was last idle, or restarted a follower's probing.
    checks: u8,
    /// Set while a commit index waits for an append to ride on.
    notice_at: Option<Duration>,
    /// Set while it has no links to a majority.
    resign_at: Option<Duration>,
    transfer: Option<Transfer>,
    /// The voters that have declined to take over, and until when they are not asked again. The earliest comes first.
    declined: Vec<(Member, Duration)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Transfer {
    to: Member,
    give_up_at: Duration,
    invited: bool,
}

impl Leader {
    /// The floor goes into the first entry, so that no log can have an entry of this term without it.
    pub fn new(local: &mut Local, offset_floor: Offset, cx: &mut Context) -> Self {
        let (first, window_bytes) = (local.log.last().index.next(), cx.timing.window_bytes);
        let mut leader = Self { first, window_bytes, ..Self::default() };
        leader.append(local, Entry::NO_OP, Entry::no_op_payload(offset_floor.max(local.state.offset_floor)), cx);
        leader.track_members(local, cx);
        leader
    }

    pub fn check_serving(&self, local: &Local) -> Result<(), Refusal> {
        match self.transfer {
            Some(_) => Err(Refusal::Transferring),
            None if local.log.commit() < self.first => Err(Refusal::NotReady),
            None => Ok(()),
        }
    }

    pub fn append(&mut self, local: &mut Local, kind: u8, payload: Bytes, cx: &mut Context) -> Index {
        local.append(vec![Entry { term: local.state.term, logged_at: cx.wall, kind, payload }], cx);
        self.set_timers(local, cx);
        local.log.last().index
    }

    pub fn read_index(&mut self, local: &mut Local, cx: &mut Context) -> ReadIndex {
        let term = local.state.term;
        if self.voters().next().is_none() {
            // Nobody else can have been elected.
            ReadIndex { term, round: self.reads.last_wanted(), index: local.log.commit() }
        } else if cx.has_format_2 {
            ReadIndex { term, round: self.reads.next(), index: local.log.commit() }
        } else {
            // A peer may not know the message yet. The commit of an entry proves the same.
            ReadIndex { term, round: 0, index: self.append(local, Entry::NO_OP, Bytes::new(), cx) }
        }
    }

    pub fn has_confirmed(&self, local: &Local, read: ReadIndex) -> bool {
        self.reads.is_confirmed(read.round) && read.index <= local.log.commit()
    }

    pub fn handle_confirmed(&mut self, local: &Local, from: Member, round: u64, cx: &Context) {
        if self.reads.was_sent(round)
            && let Some(follower) = self.follower(from)
        {
            follower.read_round = follower.read_round.max(round);
            self.count_confirmations();
            self.set_timers(local, cx);
        }
    }

    fn count_confirmations(&mut self) {
        self.reads.count(self.followers.iter().filter(|follower| follower.is_voter));
    }

    /// Makes the followers match the membership, just after an append.
    ///
    /// A removed voter is dropped before it gets the entry that removes it. If it alone held that entry, it could
    /// neither campaign nor vote for the shorter logs of those who still count on it.
    pub fn track_members(&mut self, local: &mut Local, cx: &mut Context) {
        self.followers.retain(|follower| local.membership().contains(follower.member.replica));
        self.followers.reserve_exact(local.peers().count() - self.followers.len());
        for peer in local.peers() {
            match self.follower(peer) {
                Some(follower) => follower.is_voter = local.membership().is_voter(peer.replica),
                None => self.followers.push(Progress::start(peer, local, cx)),
            }
        }
        self.check_quorum(cx);
        self.count_confirmations();
        self.advance(local, cx);
    }

    pub fn wants(&self, local: &Local) -> impl Iterator<Item = Want> {
        self.followers.iter().filter_map(|follower| follower.want(local, self.window_bytes))
    }

    pub fn send_entries(&mut self, local: &Local, to: Member, from: Index, entries: Vec<Entry>, cx: &mut Context) {
        let window_bytes = self.window_bytes;
        let Some(follower) = self.follower(to) else { return };
        let wanted =
            matches!(follower.want(local, window_bytes), Some(Want::Entries { from: next, .. }) if next == from);
        // A read can outlast a truncation and a new election.
        let is_in_log = |(entry, index): (&Entry, u64)| local.log.term_at(Index(index)) == Some(entry.term);
        if wanted && !entries.is_empty() && entries.iter().zip(from.0..).all(is_in_log) {
            follower.send_append(local, entries, cx);
            self.set_timers(local, cx);
        }
    }

    pub fn send_snapshot(&mut self, local: &Local, to: Member, snapshot: Snapshot, cx: &mut Context) {
        let window_bytes = self.window_bytes;
        if let Some(follower) = self.follower(to)
            && follower.want(local, window_bytes) == Some(Want::Snapshot { to })
            && snapshot.index >= local.log.base().index
        {
            follower.send_snapshot(local, snapshot, cx);
        }
    }

    pub fn handle_ack(&mut self, local: &mut Local, from: Member, ack: Ack, cx: &mut Context) {
        if let Some(follower) = self.follower(from)
            && (ack.held()..=local.log.last().index).contains(&ack.verified)
        {
            follower.handle_ack(ack);
            self.invite_successor(local, cx);
            self.advance(local, cx);
        }
    }

    pub fn handle_reject(&mut self, local: &Local, from: Member, previous: Index, hint: Position, cx: &mut Context) {
        if let Some(follower) = self.follower(from) {
            follower.handle_reject(local, previous, hint, cx);
            self.set_timers(local, cx);
        }
    }

    pub fn handle_hello(&mut self, local: &Local, from: Member, cx: &mut Context) {
        self.restart_followers(local, |follower, _| follower.member == from, cx);
    }

    pub fn handle_ask(&mut self, local: &Local, from: Member, cx: &mut Context) {
        if let Some(follower) = self.follower(from) {
            follower.ping(local, cx);
            self.set_timers(local, cx);
        }
    }

    pub fn handle_await_commit(&mut self, from: Member) {
        if let Some(follower) = self.follower(from) {
            follower.awaits_commit = true;
        }
    }

    pub fn handle_link_reset(&mut self, local: &Local, node: NodeId, cx: &mut Context) {
        // The invitation may be lost with the link, and writes should not wait for its timeout.
        self.transfer.take_if(|transfer| transfer.to.node == node && !local.reaches(transfer.to, cx));
        self.restart_followers(local, |follower, _| follower.member.node == node, cx);
    }

    pub fn sweep(&mut self, local: &Local, cx: &mut Context) {
        self.restart_followers(local, |follower, cx| follower.linked != local.reaches(follower.member, cx), cx);
    }

    fn restart_followers(&mut self, local: &Local, chosen: impl Fn(&Progress, &Context) -> bool, cx: &mut Context) {
        for follower in &mut self.followers {
            if chosen(follower, cx) {
                follower.restart(local, cx);
                self.checks = 0;
                self.reads.ask(local, follower.is_voter.then_some(&*follower).into_iter(), cx);
            }
        }
        self.check_quorum(cx);
        self.set_timers(local, cx);
    }

    /// Commits what a majority holds. An earlier term's entry is never committed by count, since a later leader
    /// could still overwrite it.
    pub fn advance(&mut self, local: &mut Local, cx: &Context) {
        let held = self.voters().map(|follower| follower.held).chain([local.durability.durable()]);
        let index = majority_value(held);
        if index >= self.first {
            local.log.commit_through(index);
        }
        self.set_timers(local, cx);
    }

    pub fn transfer(&mut self, local: &Local, to: ReplicaId, cx: &mut Context) {
        let successor = self.voters().find(|follower| follower.member.replica == to && follower.linked);
        if let Some(to) = successor.map(|follower| follower.member)
            && self.transfer.is_none()
        {
            self.transfer = Some(Transfer { to, give_up_at: cx.now + cx.timing.transfer_timeout, invited: false });
            self.invite_successor(local, cx);
        }
    }

    pub fn handle_declined(&mut self, from: Member, cx: &Context) {
        if self.transfer.take_if(|transfer| transfer.to == from).is_some() {
            self.declined.push((from, cx.now + cx.timing.max_retry));
        }
    }

    pub fn would_succeed(&self, local: &Local, voter: Member) -> bool {
        voter != local.me && self.keeps_up(local, voter) && self.declined.iter().all(|(member, _)| *member != voter)
    }

    pub fn followers(&self) -> impl Iterator<Item = (Member, Index, bool)> {
        self.followers.iter().map(|follower| (follower.member, follower.held, follower.keeps_up()))
    }

    /// Each learner, and how far its disk has come.
    pub fn learners(&self) -> impl Iterator<Item = (Member, Index)> {
        self.followers.iter().filter(|follower| !follower.is_voter).map(|follower| (follower.member, follower.held))
    }

    fn invite_successor(&mut self, local: &Local, cx: &mut Context) {
        let last = local.log.last().index;
        if let Some(transfer @ Transfer { invited: false, .. }) = &mut self.transfer
            && self.followers.iter().any(|follower| follower.member == transfer.to && follower.held == last)
        {
            transfer.invited = true;
            local.send(transfer.to, Body::TakeOver, cx);
        }
    }

    pub fn flush(&mut self, local: &Local, cx: &mut Context) {
        if self.reads.begin() {
            self.count_confirmations();
            self.reads.ask(local, self.voters(), cx);
            self.set_timers(local, cx);
        }
        let is_due = self.notice_at.take_if(|at| *at <= cx.now).is_some();
        for follower in &mut self.followers {
            if follower.lacks_awaited_commit(local) || (is_due && follower.needs_commit_notice(local)) {
                follower.ping(local, cx);
            }
        }
    }

    pub fn handle_timeout(&mut self, local: &Local, cx: &mut Context) {
        self.flush(local, cx);
        self.declined.retain(|(_, until)| *until > cx.now);
        if let Some(failed) = self.transfer.take_if(|transfer| transfer.give_up_at <= cx.now) {
            // It must answer again before it is chosen again.
            self.handle_hello(local, failed.to, cx);
        }
        if self.check_at.take_if(|at| *at <= cx.now).is_some() {
            self.checks = self.checks.saturating_add(1);
            for follower in self.followers.iter_mut().filter(|follower| follower.is_unconfirmed(local)) {
                follower.check(local, cx);
            }
            self.reads.ask(local, self.voters(), cx);
        }
        self.set_timers(local, cx);
    }

    pub fn deadline(&self) -> Option<Duration> {
        let transfer = self.transfer.as_ref().map(|transfer| transfer.give_up_at);
        let declined = self.declined.first().map(|(_, until)| *until);
        [self.check_at, self.notice_at, self.resign_at, transfer, declined].into_iter().flatten().min()
    }

    pub fn is_cut_off(&self, now: Duration) -> bool {
        self.resign_at.is_some_and(|at| at <= now)
    }

    pub fn keeps_up(&self, local: &Local, member: Member) -> bool {
        member == local.me || self.followers.iter().any(|follower| follower.member == member && follower.keeps_up())
    }

    fn check_quorum(&mut self, cx: &Context) {
        let (linked, all) = (self.voters().filter(|follower| follower.linked).count() + 1, self.voters().count() + 1);
        self.resign_at = (linked <= all / 2).then(|| self.resign_at.unwrap_or(cx.now + cx.timing.quorum_timeout));
    }

    /// A timer that is running is left alone, so that traffic cannot put it off for ever.
    fn set_timers(&mut self, local: &Local, cx: &Context) {
        if self.reads.is_pending() || self.followers.iter().any(|follower| follower.is_unconfirmed(local)) {
            self.check_at.get_or_insert_with(|| local.retry_at(cx.timing.probe_retry, self.checks, cx));
        } else {
            (self.check_at, self.checks) = (None, 0);
        }
        let notice = self.followers.iter().any(|follower| follower.needs_commit_notice(local));
        self.notice_at = notice.then(|| self.notice_at.unwrap_or(cx.now + cx.timing.commit_delay));
    }

    fn voters(&self) -> impl Iterator<Item = &Progress> + Clone {
        self.followers.iter().filter(|follower| follower.is_voter)
    }

    fn follower(&mut self, member: Member) -> Option<&mut Progress> {
        self.followers.iter_mut().find(|follower| follower.member == member)
    }
}
