//! Telling followers that their leader has stepped down. They have no election timer, so they would otherwise wait for
//! ever.

use std::time::Duration;

use corelog_protocol::{NodeId, Term};

use crate::message::Body;
use crate::replica::Role;
use crate::{Context, Member, Replica};

/// A resignation that some peers have not yet acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resignation {
    led: Term,
    pending: Vec<Member>,
    attempts: u8,
    pub retry_at: Duration,
}

impl Replica {
    pub(crate) fn announce_resignation(&mut self, led: Term, cx: &mut Context) {
        let pending = self.local.peers().collect();
        self.resignation = Some(Box::new(Resignation { led, pending, attempts: 0, retry_at: cx.now }));
        self.repeat_resignation(cx);
    }

    pub(crate) fn repeat_resignation(&mut self, cx: &mut Context) {
        let local = &self.local;
        let Some(mut resignation) = self.resignation.take_if(|resignation| resignation.retry_at <= cx.now) else {
            return;
        };
        resignation.pending.retain(|&peer| local.reaches(peer, cx) && local.membership().contains(peer.replica));
        for &peer in &resignation.pending {
            local.send(peer, Body::Resigned, cx);
        }
        resignation.retry_at = local.retry_at(cx.timing.probe_retry, resignation.attempts, cx);
        resignation.attempts = resignation.attempts.saturating_add(1);
        self.resignation = (!resignation.pending.is_empty()).then_some(resignation);
    }

    /// A follower that loses the link forgets its leader by itself.
    pub(crate) fn skip_unlinked_peer(&mut self, node: NodeId, cx: &Context) {
        if self.resignation.is_some() && !(cx.linked)(node) {
            self.mark_notified(|peer| peer.node == node);
        }
    }

    pub(crate) fn note_resignation_ack(&mut self, from: Member, term: Term, body: &Body) {
        let Some(resignation) = &self.resignation else { return };
        if term > resignation.led || (term == resignation.led && matches!(body, Body::ResignationNoted)) {
            self.mark_notified(|peer| peer == from);
        }
    }

    fn mark_notified(&mut self, is_notified: impl Fn(Member) -> bool) {
        self.resignation.take_if(|resignation| {
            resignation.pending.retain(|&peer| !is_notified(peer));
            resignation.pending.is_empty()
        });
    }

    pub(crate) fn handle_resigned(&mut self, from: Member, cx: &mut Context) {
        self.forget_leader(from, cx);
        self.local.send(from, Body::ResignationNoted, cx);
    }

    pub(crate) fn handle_ask(&mut self, from: Member, term: Term, cx: &mut Context) {
        match &mut self.role {
            Role::Leader(leader) => leader.handle_ask(&self.local, from, cx),
            // A first leader that is still storing its state.
            Role::Candidate(candidate) if candidate.is_in_election() && term == self.local.state.term => {}
            _ => self.local.send(from, Body::Resigned, cx),
        }
    }
}
