//! Elections, on the candidate's side: first a pre-vote, which changes nothing, then a vote in a new term.

use std::time::Duration;

use corelog_protocol::{Offset, Term};

use crate::follower::Follower;
use crate::leader::Leader;
use crate::local::Local;
use crate::message::Body;
use crate::replica::Role;
use crate::votes::{Vote, Votes};
use crate::{Context, Member, Replica};

/// Both counts can be open at once: votes that slow disks deliver late still win the term they were cast in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Candidate {
    /// For the current term.
    votes: Votes,
    /// For the next one.
    pre_votes: Votes,
}

impl Candidate {
    /// A first leader, for which every founder votes by being founded.
    pub fn appointed(local: &Local) -> Self {
        Self { votes: Votes::unanimous(local), pre_votes: Votes::default() }
    }

    pub fn is_in_election(&self) -> bool {
        self.votes.is_open()
    }

    pub fn is_in_pre_vote(&self) -> bool {
        self.pre_votes.is_open()
    }

    pub fn stop_pre_vote(&mut self) {
        self.pre_votes = Votes::default();
    }
}

impl Replica {
    /// When this replica's turn to campaign comes, by its rank among the linked voters other than the `lost` leader.
    pub(crate) fn ranked_turn(&self, lost: Option<Member>, cx: &Context) -> Duration {
        let ahead = self.local.membership().voters.iter().take_while(|&&voter| voter != self.local.me);
        let rank = ahead.filter(|&&voter| Some(voter) != lost && self.local.reaches(voter, cx)).count();
        cx.now + cx.timing.election_delay + cx.timing.rank_stagger * rank as u32
    }

    /// A replica that could not win sleeps instead, until a link or a leader wakes it.
    pub(crate) fn campaign_at(&mut self, turn: Duration, cx: &Context) {
        self.election_at = self.could_win(cx).then_some(turn);
    }

    fn could_win(&self, cx: &Context) -> bool {
        self.local.may_lead() && self.local.reaches_majority(cx)
    }

    pub(crate) fn start_pre_vote(&mut self, cx: &mut Context) {
        self.election_at = None;
        if self.leader().is_some() {
            self.role = Role::Follower(Follower::default());
        }
        if cx.now < self.abstains_until {
            // A leader that was only slow learns from this, as it would from a pre-vote, that it must speak again.
            self.send_hello(|_| true, cx);
            return self.campaign_at(self.abstains_until, cx);
        }
        // The completion of the pending write sets the timer again.
        if !self.could_win(cx) || !self.local.durability.has_term_and_vote() {
            return;
        }
        let votes = match &mut self.role {
            Role::Candidate(candidate) => std::mem::take(&mut candidate.votes),
            _ => Votes::default(),
        };
        let pre_votes = Votes::opened_by(&self.local);
        if pre_votes.outcome(&self.local).is_some() {
            return self.start_election(cx);
        }
        pre_votes.ask_missing(&self.local, &Body::PreVote { last: self.local.log.last() }, cx);
        self.role = Role::Candidate(Candidate { votes, pre_votes });
        self.election_at = Some(self.local.retry_at(cx.timing.election_retry, self.attempts, cx));
        self.attempts = self.attempts.saturating_add(1);
    }

    pub(crate) fn handle_pre_vote_granted(&mut self, from: Member, asked_in: Term, vote: Vote, cx: &mut Context) {
        if let Role::Candidate(candidate) = &mut self.role
            && asked_in == self.local.state.term
        {
            candidate.pre_votes.count(&self.local, from.replica, vote);
            if candidate.pre_votes.outcome(&self.local).is_some() {
                self.start_election(cx);
            }
        }
    }

    pub(crate) fn start_election(&mut self, cx: &mut Context) {
        self.local.set_term_and_vote(Term(self.term().0 + 1), Some(self.local.me.replica), cx);
        self.role = Role::Candidate(Candidate { votes: Votes::opened_by(&self.local), pre_votes: Votes::default() });
        self.election_at = None;
    }

    /// Runs once the candidate's own vote is durable, and with it the log that the request describes. Were it
    /// earlier, a crash could shorten that log and leave the votes for it in flight.
    pub(crate) fn request_votes(&mut self, cx: &mut Context) {
        let Role::Candidate(candidate) = &self.role else { return };
        if let Some(offset_floor) = candidate.votes.outcome(&self.local) {
            return self.lead(offset_floor, cx);
        }
        candidate.votes.ask_missing(&self.local, &Body::Vote { last: self.local.log.last() }, cx);
        self.campaign_at(self.local.election_ends_at(self.attempts, cx), cx);
    }

    pub(crate) fn handle_vote_granted(&mut self, from: Member, vote: Vote, cx: &mut Context) {
        if let Role::Candidate(candidate) = &mut self.role {
            candidate.votes.count(&self.local, from.replica, vote);
            let is_durable = self.local.durability.has_term_and_vote();
            if let Some(offset_floor) = candidate.votes.outcome(&self.local).filter(|_| is_durable) {
                self.lead(offset_floor, cx);
            }
        }
    }

    /// The voters that this candidate waits for although a majority supports it. Too many of that majority may have
    /// had entries which it lacks, and one of these voters may hold the last copy.
    pub fn awaited_voters(&self) -> Vec<Member> {
        let Role::Candidate(Candidate { votes, pre_votes }) = &self.role else { return Vec::new() };
        let latest = if pre_votes.is_open() { pre_votes } else { votes };
        latest.awaited(&self.local).collect()
    }

    /// Stops waiting for one of [`Replica::awaited_voters`] whose disk is gone for good. It holds for one count of
    /// votes, so look again after each input.
    pub fn write_off(&mut self, voter: Member, cx: &mut Context) {
        if matches!(&self.role, Role::Candidate(candidate) if candidate.is_in_pre_vote()) {
            self.handle_pre_vote_granted(voter, self.term(), Vote::WrittenOff, cx);
        } else {
            self.handle_vote_granted(voter, Vote::WrittenOff, cx);
        }
    }

    fn lead(&mut self, offset_floor: Offset, cx: &mut Context) {
        (self.election_at, self.attempts, self.resignation) = (None, 0, None);
        self.role = Role::Leader(Box::new(Leader::new(&mut self.local, offset_floor, cx)));
    }
}
