//! A replica's public interface, which passes each input to the role that handles it.

use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::{Index, NodeId, Offset, ReplicaId, Revision, Term};

use crate::candidate::Candidate;
use crate::follower::Follower;
use crate::leader::Leader;
use crate::local::Local;
use crate::message::Body;
use crate::resignation::Resignation;
use crate::votes::Vote;
use crate::{Context, Entry, Member, Membership, Message, Position, ReadIndex, ReadStatus, Snapshot, Ticket, Want};

/// One member of one replicated log.
///
/// It can be cloned and hashed so that a model checker can branch on it. A host must run only one copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Replica {
    pub(crate) local: Local,
    pub(crate) role: Role,
    /// When to give up on hearing from a leader.
    pub(crate) election_at: Option<Duration>,
    /// Campaigns since a leader last spoke or a link changed.
    pub(crate) attempts: u8,
    /// It does not campaign before this.
    pub(crate) abstains_until: Duration,
    pub(crate) resignation: Option<Box<Resignation>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Follower(Follower),
    Candidate(Candidate),
    Leader(Box<Leader>),
}

/// Why a proposal was not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// This replica does not lead.
    #[error("this replica does not lead its consensus group; ask the leader")]
    NotLeader {
        /// Who does, if that is known.
        leader: Option<Member>,
    },
    /// It has not yet committed an entry of its own term.
    #[error("the leader was only just elected; retry shortly")]
    NotReady,
    /// It is handing over.
    #[error("the leader is handing over to another replica; retry shortly")]
    Transferring,
}

/// Inputs.
impl Replica {
    /// Takes a message, with its payloads put back. One that no working replica could have sent is ignored.
    pub fn handle_message(&mut self, from: Member, message: Message, cx: &mut Context) {
        if from.replica == self.local.me.replica || !message.is_well_formed() {
            return;
        }
        let Message { term, body } = message;
        // A pre-vote must disturb nobody, so it alone does not spread its term.
        if term > self.term() && !matches!(body, Body::PreVote { .. }) {
            self.enter_term(term, cx);
        }
        self.note_resignation_ack(from, term, &body);
        match body {
            Body::PreVote { last } => self.handle_pre_vote(from, term, last, cx),
            Body::PreVoteGranted { asked_in } => self.handle_pre_vote_granted(from, asked_in, Vote::Certain, cx),
            Body::PreVoteInDoubt { asked_in } => {
                self.handle_pre_vote_granted(from, asked_in, Vote::InDoubt(Offset(0)), cx);
            }
            Body::Hello => self.handle_hello(from, term, cx),
            Body::Ask => self.handle_ask(from, term, cx),
            body if term == self.term() => self.handle_current(from, body, cx),
            Body::Append { .. }
            | Body::Install(_)
            | Body::Vote { .. }
            | Body::Resigned
            | Body::ConfirmLeader { .. } => {
                self.local.send(from, Body::Outdated, cx);
            }
            _ => {}
        }
    }

    fn handle_current(&mut self, from: Member, body: Body, cx: &mut Context) {
        match (body, &mut self.role) {
            (Body::Ack(ack), Role::Leader(leader)) => leader.handle_ack(&mut self.local, from, ack, cx),
            (Body::Reject { previous, hint }, Role::Leader(leader)) => {
                leader.handle_reject(&self.local, from, previous, hint, cx);
            }
            (Body::AwaitCommit, Role::Leader(leader)) => leader.handle_await_commit(from),
            (Body::Declined, Role::Leader(leader)) => leader.handle_declined(from, cx),
            (Body::LeaderConfirmed { round }, Role::Leader(leader)) => {
                leader.handle_confirmed(&self.local, from, round, cx);
            }
            (Body::Resigned, _) => self.handle_resigned(from, cx),
            (_, Role::Leader(_)) => {}
            (Body::Append { previous, commit, entries }, _) => self.handle_append(from, previous, commit, entries, cx),
            (Body::Install(install), _) => self.handle_install(from, *install, cx),
            (Body::Vote { last }, _) => self.handle_vote(from, last, cx),
            (Body::VoteGranted(_), _) => self.handle_vote_granted(from, Vote::Certain, cx),
            (Body::VoteInDoubt(_, end_offset), _) => self.handle_vote_granted(from, Vote::InDoubt(end_offset), cx),
            // It has voted in no later term, which needs nothing on the disk.
            (Body::ConfirmLeader { round }, _) => self.local.send(from, Body::LeaderConfirmed { round }, cx),
            (Body::TakeOver, _) if self.local.may_lead() && cx.now >= self.abstains_until => self.start_election(cx),
            (Body::TakeOver, _) => self.decline(from, cx),
            _ => {}
        }
    }

    /// Answers an invitation that the host does not want taken up, so that the leader goes on serving at once.
    pub fn decline(&mut self, leader: Member, cx: &mut Context) {
        self.local.send(leader, Body::Declined, cx);
    }

    /// On a follower, asks the leader to announce its next commit without waiting for
    /// [`Timing::commit_delay`](crate::Timing::commit_delay). Before format 2 it does nothing.
    pub fn await_commit(&mut self, cx: &mut Context) {
        if let Role::Follower(Follower { leader: Some(leader), .. }) = self.role
            && cx.has_format_2
        {
            self.local.send(leader, Body::AwaitCommit, cx);
        }
    }

    /// Reports that a write, and every earlier one of this replica, is durable.
    ///
    /// # Panics
    /// If tickets come back out of order.
    pub fn handle_durable(&mut self, ticket: Ticket, cx: &mut Context) {
        let was_durable = self.local.durability.has_term_and_vote();
        self.local.durability.redeem(ticket);
        let became_durable = !was_durable && self.local.durability.has_term_and_vote();
        match &mut self.role {
            Role::Leader(leader) => leader.advance(&mut self.local, cx),
            Role::Candidate(_) if became_durable => self.request_votes(cx),
            Role::Follower(_) if became_durable => self.handle_vote_durable(cx),
            _ => {}
        }
    }

    /// Reports that the link to `node` went down, came up or both, so messages either way may have been lost.
    pub fn handle_link_reset(&mut self, node: NodeId, cx: &mut Context) {
        self.skip_unlinked_peer(node, cx);
        match &mut self.role {
            Role::Leader(leader) => leader.handle_link_reset(&self.local, node, cx),
            _ => self.seek_leader_after_reset(node, cx),
        }
    }

    /// Does what is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, cx: &mut Context) {
        self.repeat_resignation(cx);
        match &mut self.role {
            Role::Leader(leader) if leader.is_cut_off(cx.now) => self.step_down(cx),
            Role::Leader(leader) => leader.handle_timeout(&self.local, cx),
            _ if self.election_at.is_some_and(|at| at <= cx.now) => self.start_pre_vote(cx),
            _ => {}
        }
    }

    /// The slow backstop for a lost wake-up. A follower asks whether its leader still leads.
    pub fn sweep(&mut self, cx: &mut Context) {
        match &mut self.role {
            Role::Leader(leader) => leader.sweep(&self.local, cx),
            Role::Follower(Follower { leader: Some(_), .. }) => self.probe_leader(cx),
            _ => self.seek_leader(|_| true, cx),
        }
    }

    /// Sends the acknowledgement or commit notice that has built up. Call it at the end of each round in which
    /// the replica got any input.
    pub fn flush(&mut self, cx: &mut Context) {
        match &mut self.role {
            Role::Leader(leader) => leader.flush(&self.local, cx),
            Role::Follower(follower) => follower.flush(&self.local, cx),
            Role::Candidate(_) => {}
        }
    }

    /// Stops leading or campaigning, and neither campaigns nor accepts a transfer before `until`. It still votes
    /// and follows. A host whose log is damaged calls this, so that the others may elect a healthy leader.
    ///
    /// A later call can only lengthen the time, and a restart forgets it. A sole voter ignores the call.
    pub fn abstain(&mut self, until: Duration, cx: &mut Context) {
        if self.membership().voters == [self.local.me] || until <= cx.now {
            return;
        }
        self.abstains_until = self.abstains_until.max(until);
        if !matches!(self.role, Role::Follower(_)) {
            self.become_leaderless(self.term(), cx);
            self.campaign_at(self.abstains_until, cx);
        }
    }

    /// Like [`Replica::abstain`], but a leader goes on, and so does a candidate past its pre-vote: others are waiting
    /// for it.
    pub fn start_no_election(&mut self, until: Duration, cx: &mut Context) {
        match &mut self.role {
            Role::Leader(_) => {}
            Role::Candidate(candidate) if candidate.is_in_election() => {
                candidate.stop_pre_vote();
                self.abstains_until = self.abstains_until.max(until);
            }
            _ => self.abstain(until, cx),
        }
    }

    /// Moves the log's base up to `through`, once the host has dropped those entries.
    ///
    /// # Panics
    /// If `through` is not committed.
    pub fn compact(&mut self, through: Index) {
        self.local.log.compact(through);
    }
}

/// Leading. On any other replica these do nothing, or refuse.
impl Replica {
    /// Appends an entry. It is committed when [`Replica::commit`] reaches its index and it still has this term.
    ///
    /// # Panics
    /// If `kind` is below [`Entry::FIRST_HOST_KIND`].
    pub fn propose(&mut self, kind: u8, payload: Bytes, cx: &mut Context) -> Result<Index, Refusal> {
        assert!(kind >= Entry::FIRST_HOST_KIND, "entry kind {kind} is reserved");
        let Role::Leader(leader) = &mut self.role else { return Err(Refusal::NotLeader { leader: self.leader() }) };
        leader.check_serving(&self.local)?;
        Ok(leader.append(&mut self.local, kind, payload, cx))
    }

    /// Begins a read that must see every write which was acknowledged before now, by any leader. Answer it once
    /// [`Replica::read_status`] has confirmed it and its index is applied. Nothing is written.
    ///
    /// Reads are confirmed in the order in which they began.
    pub fn read_index(&mut self, cx: &mut Context) -> Result<ReadIndex, Refusal> {
        let Role::Leader(leader) = &mut self.role else { return Err(Refusal::NotLeader { leader: self.leader() }) };
        leader.check_serving(&self.local)?;
        Ok(leader.read_index(&mut self.local, cx))
    }

    /// Where a read stands. Look again after each input.
    pub fn read_status(&self, read: ReadIndex) -> ReadStatus {
        match self.leading().filter(|_| self.term() == read.term) {
            Some(leader) if leader.has_confirmed(&self.local, read) => ReadStatus::Confirmed,
            Some(_) => ReadStatus::Pending,
            None => ReadStatus::Deposed,
        }
    }

    /// What linked followers with room in their windows need. A want stays until it is met.
    pub fn wants(&self) -> impl Iterator<Item = Want> {
        self.leading().into_iter().flat_map(|leader| leader.wants(&self.local))
    }

    /// Meets a [`Want::Entries`], at once or after a disk read. Entries that are no longer wanted are dropped.
    pub fn send_entries(&mut self, to: Member, from: Index, entries: Vec<Entry>, cx: &mut Context) {
        if let Role::Leader(leader) = &mut self.role {
            leader.send_entries(&self.local, to, from, entries, cx);
        }
    }

    /// Meets a [`Want::Snapshot`]. One that is no longer wanted, or is older than the base, is dropped.
    pub fn send_snapshot(&mut self, to: Member, snapshot: Snapshot, cx: &mut Context) {
        if let Role::Leader(leader) = &mut self.role {
            leader.send_snapshot(&self.local, to, snapshot, cx);
        }
    }

    /// Takes the next safe step, if there is one now, towards the voters `target` and the learners
    /// `target_learners`. Call it again after any input.
    ///
    /// Newcomers start as learners and are promoted once they keep up. Only then are other voters removed. A
    /// leader that must go hands over first. A removed replica is not told: its host deletes it.
    pub fn reconfigure(&mut self, target: &[Member], target_learners: &[Member], cx: &mut Context) {
        self.reconfigure_as_of(Revision(0), target, target_learners, cx);
    }

    /// Like [`Replica::reconfigure`], for targets that come from outside the group's own log, so that a leader may know
    /// an older one than its predecessor did. `revision` orders them.
    ///
    /// The revision is logged, even if no member changes, and a target with an earlier one is ignored. So once
    /// [`Replica::committed_revision`] has reached it, nobody steers back.
    pub fn reconfigure_as_of(&mut self, revision: Revision, target: &[Member], learners: &[Member], cx: &mut Context) {
        if let Role::Leader(leader) = &mut self.role {
            leader.reconfigure(&mut self.local, target, learners, revision, cx);
        }
    }

    /// Logs the present membership again, for replicas that will never see the entry which made it. It does nothing
    /// while a change is uncommitted, since that entry names all members too.
    pub fn restate_membership(&mut self, cx: &mut Context) {
        if let Role::Leader(leader) = &mut self.role {
            leader.restate_membership(&mut self.local, cx);
        }
    }

    /// Hands leadership to `to`, if that is another linked voter and no transfer is under way. Proposals are
    /// refused until it takes over, or [`Timing::transfer_timeout`](crate::Timing::transfer_timeout) passes.
    pub fn transfer(&mut self, to: ReplicaId, cx: &mut Context) {
        if let Role::Leader(leader) = &mut self.role {
            leader.transfer(&self.local, to, cx);
        }
    }

    /// Stops leading, and tells the followers. They get the first chance to be elected.
    pub fn step_down(&mut self, cx: &mut Context) {
        if self.is_leader() {
            self.become_leaderless(self.term(), cx);
            let turn = self.local.retry_at(cx.timing.election_retry, 1, cx);
            self.campaign_at(turn, cx);
        }
    }

    fn leading(&self) -> Option<&Leader> {
        match &self.role {
            Role::Leader(leader) => Some(leader),
            _ => None,
        }
    }
}

/// Queries.
impl Replica {
    /// When to call [`Replica::handle_timeout`]. An idle replica has no deadline.
    pub fn deadline(&self) -> Option<Duration> {
        let resignation = self.resignation.as_ref().map(|resignation| resignation.retry_at);
        [self.election_at, resignation, self.leading().and_then(Leader::deadline)].into_iter().flatten().min()
    }

    /// Whether a leader that is not outdated sends another entry than this replica has committed at that index. That
    /// takes replicas which have forgotten what they acknowledged. The message would be ignored for ever.
    pub fn is_contradicted_by(&self, message: &Message) -> bool {
        let Body::Append { previous, entries, .. } = &message.body else { return false };
        let terms = [previous.term].into_iter().chain(entries.iter().map(|entry| entry.term));
        let mut committed = (previous.index.0..=self.commit().0).map(Index).zip(terms);
        message.term >= self.term() && committed.any(|(index, term)| self.term_at(index).is_some_and(|it| it != term))
    }

    /// This replica.
    pub fn me(&self) -> Member {
        self.local.me
    }

    /// The last entry known to be committed. It is in the log, but may not be on this disk yet.
    pub fn commit(&self) -> Index {
        self.local.log.commit()
    }

    /// The last entry's index, or the base's if the log is empty.
    pub fn last(&self) -> Index {
        self.local.log.last().index
    }

    /// The position just before the first entry.
    pub fn base(&self) -> Position {
        self.local.log.base()
    }

    /// The highest term seen.
    pub fn term(&self) -> Term {
        self.local.state.term
    }

    /// The term of an index from the base to the last entry.
    pub fn term_at(&self, index: Index) -> Option<Term> {
        self.local.log.term_at(index)
    }

    /// Who leads, as far as this replica knows.
    pub fn leader(&self) -> Option<Member> {
        match &self.role {
            Role::Leader(_) => Some(self.local.me),
            Role::Follower(follower) => follower.leader,
            Role::Candidate(_) => None,
        }
    }

    /// Whether this replica leads its term.
    pub fn is_leader(&self) -> bool {
        self.leading().is_some()
    }

    /// Whether it leads, has committed an entry of its own term, and is not handing over.
    pub fn is_serving(&self) -> bool {
        self.leading().is_some_and(|leader| leader.check_serving(&self.local).is_ok())
    }

    /// Whether it is a voter that has heard from its leader over their present link, and has no doubt about its log.
    pub fn is_following(&self) -> bool {
        matches!(self.role, Role::Follower(Follower { confirmed: true, .. }))
            && self.membership().is_voter(self.local.me.replica)
            && self.local.state.doubt_beyond(self.local.log.last()).is_none()
    }

    /// A leader's first entry of its own term, committed or not. State applied that far has all earlier terms in it.
    pub fn serving_from(&self) -> Option<Index> {
        self.leading().map(|leader| leader.first)
    }

    /// The membership in force, which may not be committed yet. Empty on a replica that has only just joined.
    pub fn membership(&self) -> &Membership {
        self.local.membership()
    }

    /// The newest membership known to be committed. A leader no longer needs a replica that is in neither this
    /// nor [`Replica::membership`].
    pub fn committed_membership(&self) -> &Membership {
        &self.local.state.memberships.committed(self.commit()).membership
    }

    /// The revision that [`Replica::committed_membership`] was logged with.
    pub fn committed_revision(&self) -> Revision {
        self.local.state.memberships.committed(self.commit()).revision
    }

    /// On a leader: the other voters that keep up, and have not lately declined to take over.
    pub fn successors(&self) -> impl Iterator<Item = Member> {
        let would = |voter: &Member| self.leading().is_some_and(|leader| leader.would_succeed(&self.local, *voter));
        self.membership().voters.iter().copied().filter(would)
    }

    /// On a leader: each other member, the last entry that it is known to hold, and whether it keeps up.
    pub fn followers(&self) -> impl Iterator<Item = (Member, Index, bool)> {
        self.leading().into_iter().flat_map(Leader::followers)
    }

    /// On a leader: each learner, and the last entry that it is known to hold.
    pub fn learners(&self) -> impl Iterator<Item = (Member, Index)> {
        self.leading().into_iter().flat_map(Leader::learners)
    }

    /// On a leader: itself, and the linked voters that are caught up or keeping up. Elsewhere, nobody.
    pub fn in_sync(&self) -> impl Iterator<Item = Member> {
        let keeps_up = |voter: &Member| self.leading().is_some_and(|leader| leader.keeps_up(&self.local, *voter));
        self.membership().voters.iter().copied().filter(keeps_up)
    }
}
