//! Following: taking a leader's entries, and noticing when it is gone.

use corelog_protocol::{Index, NodeId, Term};

use crate::local::Local;
use crate::message::{Body, Install};
use crate::replica::Role;
use crate::{Context, Entry, Member, Position, Replica};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Follower {
    pub leader: Option<Member>,
    /// The leader has spoken since its link was last reset.
    pub confirmed: bool,
    /// The candidate to tell when the vote for it is durable.
    pub owed_vote: Option<Member>,
    /// That candidate lacks entries which this replica may have had.
    pub votes_in_doubt: bool,
    /// How far the log is known to equal this leader's.
    verified: Index,
    /// How far the leader was told that the disk does.
    acknowledged: Index,
    /// The leader waits for an answer, even if nothing more becomes durable.
    owes_answer: bool,
}

impl Follower {
    pub fn expecting(leader: Member) -> Self {
        Self { leader: Some(leader), ..Self::default() }
    }

    pub fn voting_for(candidate: Member, votes_in_doubt: bool) -> Self {
        Self { owed_vote: Some(candidate), votes_in_doubt, ..Self::default() }
    }

    pub fn flush(&mut self, local: &Local, cx: &mut Context) {
        let (Some(leader), Some(ack)) = (self.leader, local.durability.ack(self.verified, local.log.commit())) else {
            return;
        };
        if self.owes_answer || ack.held() > self.acknowledged {
            (self.owes_answer, self.acknowledged) = (false, ack.held());
            local.send(leader, Body::Ack(ack), cx);
        }
    }

    /// Takes entries that follow `previous`, which the log holds.
    fn accept(&mut self, local: &mut Local, previous: Index, commit: Index, mut entries: Vec<Entry>, cx: &mut Context) {
        let after = |count: usize| Index(previous.0 + count as u64);
        let end = after(entries.len());
        let is_known =
            |(at, entry): &(usize, &Entry)| local.log.holds(Position { index: after(at + 1), term: entry.term });
        let known = entries.iter().enumerate().take_while(is_known).count();
        if let Some(entry) = entries.get(known) {
            let first = after(known + 1);
            if !self.may_write(local, Position { index: first, term: entry.term }) {
                return;
            }
            if first <= local.log.last().index {
                local.truncate(first, cx);
            }
            entries.drain(..known);
            local.append(entries, cx);
        } else {
            self.owes_answer = true;
        }
        self.verified = self.verified.max(end);
        local.log.commit_through(commit.min(self.verified));
    }

    /// No working leader contradicts itself, or what is committed.
    fn may_write(&self, local: &Local, at: Position) -> bool {
        let commit = local.log.commit();
        let fixed = commit.max(self.verified).max(local.state.memberships.committed(commit).index);
        at.index > fixed.min(local.log.last().index)
            && local.log.term_at(at.index.previous()).is_some_and(|before| before <= at.term)
    }
}

impl Replica {
    pub(crate) fn handle_append(
        &mut self,
        from: Member,
        previous: Position,
        commit: Index,
        entries: Vec<Entry>,
        cx: &mut Context,
    ) {
        let (follower, local) = self.follow(from, cx);
        if local.log.holds(previous) {
            follower.accept(local, previous.index, commit, entries, cx);
        } else if let Some(hint) = local.log.best_match(previous) {
            local.send(from, Body::Reject { previous: previous.index, hint }, cx);
        }
    }

    pub(crate) fn handle_install(&mut self, from: Member, install: Install, cx: &mut Context) {
        let (follower, local) = self.follow(from, cx);
        let base = install.base;
        if local.log.holds(base) {
            // A late or repeated install must not drop entries that were acknowledged since.
            follower.accept(local, base.index, base.index, Vec::new(), cx);
        } else if base.index > local.log.commit().max(follower.verified) {
            local.install(install, cx);
            (follower.verified, follower.owes_answer) = (base.index, true);
        }
    }

    /// Notes a message from the leader of this term.
    fn follow(&mut self, leader: Member, cx: &Context) -> (&mut Follower, &mut Local) {
        if self.leader() != Some(leader) {
            self.role = Role::Follower(Follower::expecting(leader));
        }
        // A message can outlive its link, and then no further reset would come to wake this replica.
        let linked = self.local.reaches(leader, cx);
        self.election_at = (!linked).then(|| self.ranked_turn(Some(leader), cx));
        self.attempts = 0;
        let Role::Follower(follower) = &mut self.role else { unreachable!("only a follower follows") };
        follower.confirmed = linked;
        (follower, &mut self.local)
    }

    pub(crate) fn enter_term(&mut self, term: Term, cx: &mut Context) {
        let ended = self.term();
        self.local.set_term_and_vote(term, None, cx);
        // A leader that is asleep, and has no link to its successor, would otherwise go on serving stale reads.
        if let Role::Follower(Follower { leader: Some(deposed), .. }) = self.role {
            self.local.send(deposed, Body::Outdated, cx);
        }
        self.become_leaderless(ended, cx);
        // An earlier turn is kept, or a candidate that cannot win could keep putting off one that can.
        let turn = self.local.retry_at(cx.timing.election_retry, 0, cx);
        self.campaign_at(self.election_at.map_or(turn, |at| at.min(turn)), cx);
    }

    /// Gives up whatever role the replica had in the term `held_in`.
    pub(crate) fn become_leaderless(&mut self, held_in: Term, cx: &mut Context) {
        if let Role::Leader(_) = std::mem::replace(&mut self.role, Role::Follower(Follower::default())) {
            self.announce_resignation(held_in, cx);
        }
    }

    /// `peer` has shown that it does not lead.
    pub(crate) fn forget_leader(&mut self, peer: Member, cx: &Context) {
        if self.leader() == Some(peer) {
            self.role = Role::Follower(Follower::default());
            self.campaign_at(self.ranked_turn(Some(peer), cx), cx);
        }
    }

    pub(crate) fn handle_hello(&mut self, from: Member, term: Term, cx: &mut Context) {
        match &mut self.role {
            Role::Leader(leader) => leader.handle_hello(&self.local, from, cx),
            _ if term >= self.local.state.term => self.forget_leader(from, cx),
            _ => {}
        }
    }

    /// Asks whether the leader still leads, and campaigns if it does not answer.
    pub(crate) fn probe_leader(&mut self, cx: &mut Context) {
        let Some(leader) = self.leader() else { return };
        if !self.local.reaches(leader, cx) {
            return self.forget_leader(leader, cx);
        }
        self.local.send(leader, Body::Ask, cx);
        if self.election_at.is_none() {
            self.election_at = Some(self.ranked_turn(Some(leader), cx) + cx.timing.silence_timeout);
        }
    }

    pub(crate) fn seek_leader_after_reset(&mut self, node: NodeId, cx: &mut Context) {
        match &mut self.role {
            Role::Follower(Follower { leader: Some(leader), confirmed, .. }) => {
                let leader = *leader;
                if leader.node != node {
                    return;
                }
                // A leader that is not confirmed already has a time by which it must speak.
                if std::mem::take(confirmed) {
                    self.election_at = Some(self.ranked_turn(Some(leader), cx));
                }
                self.probe_leader(cx);
            }
            _ if self.local.peers().any(|peer| peer.node == node) => {
                self.attempts = 0;
                self.seek_leader(|peer| peer.node == node, cx);
            }
            _ => {}
        }
    }

    /// Sends `Hello` to the `chosen` peers, one of which may lead, and campaigns soon if none does.
    pub(crate) fn seek_leader(&mut self, chosen: impl Fn(&Member) -> bool, cx: &mut Context) {
        // A candidate that is still storing its vote is about to speak, and may be about to lead.
        if matches!(self.role, Role::Candidate(_)) && !self.local.durability.has_term_and_vote() {
            return;
        }
        self.send_hello(chosen, cx);
        let turn = self.ranked_turn(None, cx);
        self.campaign_at(self.election_at.map_or(turn, |at| at.min(turn)), cx);
    }

    pub(crate) fn send_hello(&self, chosen: impl Fn(&Member) -> bool, cx: &mut Context) {
        for peer in self.local.peers().filter(chosen) {
            self.local.send(peer, Body::Hello, cx);
        }
    }
}
