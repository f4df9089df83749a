//! Telling followers that their leader has stopped. They have no timer, so they would otherwise wait for ever.

use std::time::Duration;

use corelog_protocol::{NodeId, Term};

use crate::message::Body;
use crate::replica::Role;
use crate::{Context, Member, Replica};

/// An announcement that not everyone has acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Farewell {
    led: Term,
    unaware: Vec<Member>,
    attempts: u8,
    pub retry_at: Duration,
}

impl Replica {
    pub(crate) fn bid_farewell(&mut self, led: Term, cx: &mut Context) {
        let unaware = self.local.peers().collect();
        self.farewell = Some(Box::new(Farewell { led, unaware, attempts: 0, retry_at: cx.now }));
        self.repeat_farewell(cx);
    }

    pub(crate) fn repeat_farewell(&mut self, cx: &mut Context) {
        let local = &self.local;
        let Some(mut farewell) = self.farewell.take_if(|farewell| farewell.retry_at <= cx.now) else { return };
        farewell.unaware.retain(|&peer| local.reaches(peer, cx) && local.membership().contains(peer.replica));
        for &peer in &farewell.unaware {
            local.send(peer, Body::Resigned, cx);
        }
        farewell.retry_at = local.retry_at(cx.timing.probe_retry, farewell.attempts, cx);
        farewell.attempts = farewell.attempts.saturating_add(1);
        self.farewell = (!farewell.unaware.is_empty()).then_some(farewell);
    }

    /// A follower that loses the link stops believing by itself.
    pub(crate) fn spare_farewell(&mut self, node: NodeId, cx: &Context) {
        if self.farewell.is_some() && !(cx.linked)(node) {
            self.count_as_aware(|peer| peer.node == node);
        }
    }

    pub(crate) fn note_awareness(&mut self, from: Member, term: Term, body: &Body) {
        let Some(farewell) = &self.farewell else { return };
        if term > farewell.led || (term == farewell.led && matches!(body, Body::ResignationNoted)) {
            self.count_as_aware(|peer| peer == from);
        }
    }

    fn count_as_aware(&mut self, aware: impl Fn(Member) -> bool) {
        self.farewell.take_if(|farewell| {
            farewell.unaware.retain(|&peer| !aware(peer));
            farewell.unaware.is_empty()
        });
    }

    pub(crate) fn handle_resigned(&mut self, from: Member, cx: &mut Context) {
        self.disbelieve(from, cx);
        self.local.send(from, Body::ResignationNoted, cx);
    }

    pub(crate) fn handle_ask(&mut self, from: Member, term: Term, cx: &mut Context) {
        match &mut self.role {
            Role::Leader(leader) => leader.handle_ask(&self.local, from, cx),
            // A first leader that is still storing its state.
            Role::Candidate(candidate) if candidate.is_standing() && term == self.local.state.term => {}
            _ => self.local.send(from, Body::Resigned, cx),
        }
    }
}
