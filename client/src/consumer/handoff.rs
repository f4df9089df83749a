//! Giving partitions back: wait for the application, commit, and only then release.

use std::task::{Context, Poll};
use std::time::Duration;

use corelog_protocol::limits;
use corelog_protocol::messages::{Done, Joined, Release, ReleasePartitions};

use super::inbox::{Inbox, REST};
use super::partition_state::{FencingToken, PartitionState, Phase, Revocation};
use super::{ConsumerOptions, Event};
use crate::engine::Task;
use crate::{Client, Position, Result};

/// How often a handoff that waits for messages looks whether they have been dropped.
const HOLD_CHECK: Duration = Duration::from_millis(5);

pub(super) struct Handoffs {
    client: Client,
    session: Joined,
    manual_commit: bool,
    /// Whether a partition's start has to be found and committed before it can go.
    pins_starts: bool,
    releases: Vec<(Vec<FencingToken>, Task<Result<Done>>)>,
}

impl Handoffs {
    pub fn new(client: &Client, session: Joined, options: &ConsumerOptions) -> Self {
        let (manual_commit, pins_starts) = (options.manual_commit, options.start != Position::Earliest);
        Self { client: client.clone(), session, manual_commit, pins_starts, releases: Vec::new() }
    }

    /// Asks for the last commit of each revoking partition, or asks the application for it. Returns when to do so
    /// again, if nothing else would prompt that.
    pub fn prepare(&self, inbox: &mut Inbox, now: Duration) -> Option<Duration> {
        let notice = inbox.next_notice();
        let (mut revoked, mut waits) = (Vec::new(), false);
        for state in inbox.live().filter(|state| state.revocation == Revocation::SeenRequest) {
            if self.manual_commit {
                state.revocation = Revocation::Told(notice);
                revoked.push(state.name.clone());
            } else if !state.held {
                state.update_finished();
                state.commit_finished();
                waits |= state.awaits_messages;
            }
        }
        inbox.announce(Event::Revoked, revoked);
        waits.then(|| now + HOLD_CHECK)
    }

    pub fn release(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, now: Duration) {
        self.end_revoked(inbox, now);
        // Lost partitions are released too, in case the group still counts them as this member's.
        let due = |state: &&mut PartitionState| state.phase == Phase::Ended { release_sent: false };
        let mut states: Vec<_> = inbox.partitions.values_mut().filter(due).filter(|it| it.retry_at <= now).collect();
        for states in states.chunks_mut(limits::PARTITIONS_PER_REQUEST) {
            states.iter_mut().for_each(|state| state.phase = Phase::Ended { release_sent: true });
            let release =
                |it: &&mut PartitionState| Release { topic: it.topic, partition: it.name.partition, epoch: it.epoch };
            let call = ReleasePartitions { session: self.session, partitions: states.iter().map(release).collect() };
            self.releases.push((states.iter().map(|state| state.token()).collect(), self.client.call(call)));
        }
        self.releases.retain_mut(|(tokens, call)| {
            let Poll::Ready(released) = call.as_mut().poll(cx) else { return true };
            for token in tokens.iter().filter(|_| released.is_err()) {
                if let Some(state) = inbox.current(*token) {
                    (state.phase, state.retry_at) = (Phase::Ended { release_sent: false }, now + REST);
                    cx.waker().wake_by_ref();
                }
            }
            false
        });
    }

    fn end_revoked(&self, inbox: &mut Inbox, now: Duration) {
        let notices_done = inbox.notices_done;
        let mut revoked = Vec::new();
        let is_free = |state: &PartitionState| !state.held && !state.awaits_messages && state.partition_holds == 0;
        for state in inbox.live().filter(|state| state.revocation != Revocation::None && is_free(state)) {
            if !state.commits.is_idle() || self.pins_starts && state.is_being_placed(now) {
                continue;
            }
            match state.revocation {
                Revocation::Told(notice) if notice <= notices_done => {}
                Revocation::Unheard if state.is_committed() => revoked.push(state.name.clone()),
                Revocation::SeenRequest if !self.manual_commit && state.is_settled() => {
                    revoked.push(state.name.clone())
                }
                _ => continue,
            }
            state.rewind();
            (state.phase, state.retry_at) = (Phase::Ended { release_sent: false }, Duration::ZERO);
        }
        inbox.announce(Event::Revoked, revoked);
    }
}
