//! Elections, on the voter's side. Learners answer too: a candidate may know of a promotion that they have not seen.

use std::cmp::Reverse;

use corelog_protocol::Term;

use crate::follower::Follower;
use crate::message::Body;
use crate::replica::Role;
use crate::{Context, Member, Position, Replica};

impl Replica {
    pub(crate) fn handle_pre_vote(&mut self, from: Member, term: Term, last: Position, cx: &mut Context) {
        self.handle_hello(from, term, cx);
        if term < self.term() {
            return self.local.send(from, Body::Outdated, cx);
        }
        match self.role {
            Role::Leader(_) => {}
            // The candidate may be right, so the refusal comes with a check.
            Role::Follower(Follower { leader: Some(leader), confirmed: true, .. })
                if self.local.reaches(leader, cx) =>
            {
                self.probe_leader(cx);
            }
            // A vote is on its way to the disk. Helping to start the next term now would let slow disks
            // void every election.
            _ if self.local.state.vote.is_some() && !self.local.durability.has_term_and_vote() => {}
            _ => self.answer_pre_vote(from, term, last, cx),
        }
    }

    fn answer_pre_vote(&mut self, from: Member, term: Term, last: Position, cx: &mut Context) {
        let mine = self.local.log.last();
        let acceptable = last.recency() >= mine.recency();
        if acceptable {
            let answer = match self.local.state.doubt_beyond(last) {
                None => Body::PreVoteGranted { asked_in: term },
                Some(_) => Body::PreVoteInDoubt { asked_in: term },
            };
            self.local.send(from, answer, cx);
        }
        // Of two concurrent pre-candidates, only the better goes on, so that they do not split the vote.
        let outranks = (mine.recency(), Reverse(self.local.me.replica)) > (last.recency(), Reverse(from.replica));
        match &mut self.role {
            Role::Candidate(candidate) if candidate.is_in_pre_vote() && outranks => {
                // The rival may have refused the first request, when it still believed in the old leader.
                self.local.send(from, Body::PreVote { last: mine }, cx);
                return;
            }
            Role::Candidate(candidate) => candidate.stop_pre_vote(),
            _ => {}
        }
        if acceptable {
            let turn = self.local.retry_at(cx.timing.election_retry, 0, cx);
            self.election_at = self.election_at.map(|at| at.max(turn));
        }
    }

    /// A candidate asks once, so a vote is sent once. If it is lost, the next term makes up for it.
    pub(crate) fn handle_vote(&mut self, from: Member, last: Position, cx: &mut Context) {
        let is_free = self.local.state.vote.is_none() && self.leader().is_none();
        if is_free && last.recency() >= self.local.log.last().recency() {
            self.local.set_term_and_vote(self.term(), Some(from.replica), cx);
            self.role = Role::Follower(Follower::voting_for(from, self.local.state.doubt_beyond(last).is_some()));
            self.election_at = None;
        }
    }

    /// The term and the vote are durable. The wait for a winner starts only now, however long the disk took.
    pub(crate) fn handle_vote_durable(&mut self, cx: &mut Context) {
        let Role::Follower(follower @ Follower { leader: None, .. }) = &mut self.role else { return };
        if let Some(grant) = self.local.durability.grant()
            && let Some(candidate) = follower.owed_vote.take()
        {
            let answer = match &self.local.state.doubt {
                Some(doubt) if follower.votes_in_doubt => Body::VoteInDoubt(grant, doubt.end_offset),
                _ => Body::VoteGranted(grant),
            };
            self.local.send(candidate, answer, cx);
            self.election_at = None;
        }
        if self.election_at.is_none() {
            self.campaign_at(self.local.election_ends_at(self.attempts, cx), cx);
        }
    }
}
