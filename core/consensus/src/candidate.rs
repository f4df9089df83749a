//! Campaigning: first canvassing for pre-votes, which changes nothing, then standing in a new term.

use std::time::Duration;

use corelog_protocol::{Offset, Term};

use crate::follower::Follower;
use crate::leader::Leader;
use crate::local::Local;
use crate::message::Body;
use crate::replica::Role;
use crate::tally::{Tally, Vote};
use crate::{Context, Member, Replica};

/// Both tallies can be open at once: votes that slow disks deliver late still win the term they were cast in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Candidate {
    /// For the current term.
    votes: Tally,
    /// For the next one.
    pre_votes: Tally,
}

impl Candidate {
    /// A first leader, for which every founder votes by being founded.
    pub fn appointed(local: &Local) -> Self {
        Self { votes: Tally::unanimous(local), pre_votes: Tally::default() }
    }

    pub fn is_standing(&self) -> bool {
        self.votes.is_open()
    }

    pub fn is_canvassing(&self) -> bool {
        self.pre_votes.is_open()
    }

    pub fn stop_canvassing(&mut self) {
        self.pre_votes = Tally::default();
    }
}

impl Replica {
    /// When it is this replica's turn, among the linked voters other than the `lost` leader.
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

    pub(crate) fn canvass(&mut self, cx: &mut Context) {
        self.election_at = None;
        if self.leader().is_some() {
            self.role = Role::Follower(Follower::default());
        }
        if cx.now < self.abstains_until {
            // A leader that was only slow learns from this, as it would from a pre-vote, that it must speak again.
            self.greet(|_| true, cx);
            return self.campaign_at(self.abstains_until, cx);
        }
        // A completion sets the timer again.
        if !self.could_win(cx) || !self.local.ledger.is_settled() {
            return;
        }
        let votes = match &mut self.role {
            Role::Candidate(candidate) => std::mem::take(&mut candidate.votes),
            _ => Tally::default(),
        };
        let pre_votes = Tally::opened_by(&self.local);
        if pre_votes.outcome(&self.local).is_some() {
            return self.stand(cx);
        }
        pre_votes.ask_the_rest(&self.local, &Body::PreVote { last: self.local.log.last() }, cx);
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
                self.stand(cx);
            }
        }
    }

    pub(crate) fn stand(&mut self, cx: &mut Context) {
        self.local.promise(Term(self.term().0 + 1), Some(self.local.me.replica), cx);
        self.role = Role::Candidate(Candidate { votes: Tally::opened_by(&self.local), pre_votes: Tally::default() });
        self.election_at = None;
    }

    /// Runs once the candidate's own vote is durable, and with it the log that the request describes. Were it
    /// earlier, a crash could shorten that log and leave the votes for it in flight.
    pub(crate) fn request_votes(&mut self, cx: &mut Context) {
        let Role::Candidate(candidate) = &self.role else { return };
        if let Some(offset_floor) = candidate.votes.outcome(&self.local) {
            return self.lead(offset_floor, cx);
        }
        candidate.votes.ask_the_rest(&self.local, &Body::Vote { last: self.local.log.last() }, cx);
        self.campaign_at(self.local.election_ends_at(self.attempts, cx), cx);
    }

    pub(crate) fn handle_vote_granted(&mut self, from: Member, vote: Vote, cx: &mut Context) {
        if let Role::Candidate(candidate) = &mut self.role {
            candidate.votes.count(&self.local, from.replica, vote);
            if let Some(offset_floor) = candidate.votes.outcome(&self.local).filter(|_| self.local.ledger.is_settled())
            {
                self.lead(offset_floor, cx);
            }
        }
    }

    /// The voters that this candidate waits for although a majority supports it. Too many of that majority may have
    /// had entries which it lacks, and one of these voters may hold the last copy.
    pub fn awaited_voters(&self) -> Vec<Member> {
        let Role::Candidate(Candidate { votes, pre_votes }) = &self.role else { return Vec::new() };
        let tally = if pre_votes.is_open() { pre_votes } else { votes };
        tally.awaited(&self.local).collect()
    }

    /// Stops waiting for one of [`Replica::awaited_voters`] whose disk is gone for good. It holds for one tally, so
    /// look again after each input.
    pub fn write_off(&mut self, voter: Member, cx: &mut Context) {
        if matches!(&self.role, Role::Candidate(candidate) if candidate.is_canvassing()) {
            self.handle_pre_vote_granted(voter, self.term(), Vote::WrittenOff, cx);
        } else {
            self.handle_vote_granted(voter, Vote::WrittenOff, cx);
        }
    }

    fn lead(&mut self, offset_floor: Offset, cx: &mut Context) {
        (self.election_at, self.attempts, self.farewell) = (None, 0, None);
        self.role = Role::Leader(Box::new(Leader::take_office(&mut self.local, offset_floor, cx)));
    }
}
