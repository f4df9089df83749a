//! The three ways to create a replica: founding, joining and restoring.

use std::time::Duration;

use corelog_protocol::{Index, ReplicaId, Revision, Term};

use crate::candidate::Candidate;
use crate::follower::Follower;
use crate::local::Local;
use crate::log_shape::LogShape;
use crate::membership::{History, Logged};
use crate::message::Body;
use crate::replica::Role;
use crate::{Context, HardState, Member, Membership, Position, Replica, StateError};

/// What the host found on its disk. All of it must be durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Restored {
    /// The last [`Write::State`](crate::Write::State).
    pub state: HardState,
    /// The position just before the first entry.
    pub base: Position,
    /// The first index of each term in the log, in order. Terms that start at or before the base may be left out.
    pub terms: Vec<(Index, Term)>,
    /// The last entry's index, or the base's.
    pub last: Index,
    /// The last entry that the stored state machine has applied: at least the base, and possibly past `last`.
    /// A snapshot must never become durable before a truncation that preceded it, or stale entries would pass as
    /// committed.
    pub snapshot_index: Index,
}

impl Replica {
    /// A founding member of a new group. Every founder must be given the same `membership` and `first_leader`.
    ///
    /// With a `first_leader`, all start in term 1 having voted for it, and it leads without an election.
    ///
    /// # Panics
    /// If `membership` has no voter, repeats a replica or lacks `me`, or if `first_leader` is not a voter.
    pub fn found(me: Member, membership: Membership, first_leader: Option<ReplicaId>, cx: &mut Context) -> Self {
        assert!(membership.is_valid() && membership.members().any(|member| member == me), "bad founding members");
        let leader = first_leader.map(|replica| {
            *membership.voters.iter().find(|voter| voter.replica == replica).expect("the first leader is a voter")
        });
        let mut replica = Self::empty(me, membership);
        replica.local.set_term_and_vote(Term(leader.is_some().into()), first_leader, cx);
        match leader {
            Some(leader) if leader == me => replica.role = Role::Candidate(Candidate::appointed(&replica.local)),
            Some(leader) if replica.local.reaches(leader, cx) => replica.expect_first_leader(leader, cx),
            _ => replica.start_leaderless(cx),
        }
        replica
    }

    /// An empty replica for a group that exists. It is no voter until its log says so.
    ///
    /// It announces itself to `peers`, the members that the host knows of, so that their leader serves it at once.
    pub fn join(me: Member, peers: &[Member], cx: &mut Context) -> Self {
        let mut replica = Self::empty(me, Membership::default());
        replica.local.set_term_and_vote(Term(0), None, cx);
        for &peer in peers {
            replica.local.send(peer, Body::Hello, cx);
        }
        replica
    }

    /// A replica after a restart. It follows, whatever it did before.
    pub fn restore(me: Member, restored: Restored, cx: &mut Context) -> Result<Self, StateError> {
        let Restored { state, base, terms, last, snapshot_index } = restored;
        let mut log = LogShape::recover(base, &terms, last)?;
        if log.last().term > state.term {
            return Err(StateError::Damaged("the log has a later term than the state"));
        }
        if snapshot_index < base.index {
            return Err(StateError::Damaged("the snapshot is older than the log's start"));
        }
        log.commit_through(snapshot_index.min(last));
        let mut replica = Self::new(Local::new(me, state, log, snapshot_index));
        replica.start_leaderless(cx);
        Ok(replica)
    }

    fn new(local: Local) -> Self {
        let role = Role::Follower(Follower::default());
        Self { local, role, election_at: None, attempts: 0, abstains_until: Duration::ZERO, resignation: None }
    }

    fn empty(me: Member, membership: Membership) -> Self {
        let memberships = History::starting_at(Logged { index: Index(0), membership, revision: Revision(0) });
        let state = HardState::new(Term(0), None, memberships);
        Self::new(Local::new(me, state, LogShape::default(), Index(0)))
    }

    fn expect_first_leader(&mut self, leader: Member, cx: &mut Context) {
        self.role = Role::Follower(Follower::expecting(leader));
        self.local.send(leader, Body::Hello, cx);
        self.election_at = Some(self.ranked_turn(Some(leader), cx) + cx.timing.silence_timeout);
    }

    fn start_leaderless(&mut self, cx: &mut Context) {
        self.send_hello(|_| true, cx);
        if self.local.membership().voters.len() == 1 && self.local.may_lead() {
            self.start_election(cx);
        } else {
            self.campaign_at(self.ranked_turn(None, cx), cx);
        }
    }
}
