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
        for track in inbox.live().filter(|track| track.revocation == Revocation::SeenRequest) {
            if self.manual_commit {
                track.revocation = Revocation::Told(notice);
                revoked.push(track.name.clone());
            } else if !track.held {
                track.update_finished();
                track.commit_finished();
                waits |= track.awaits_messages;
            }
        }
        inbox.announce(Event::Revoked, revoked);
        waits.then(|| now + HOLD_CHECK)
    }

    pub fn release(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>, now: Duration) {
        self.end_tracks(inbox, now);
        // Lost partitions are released too, in case the group still counts them as this member's.
        let due = |track: &&mut PartitionState| track.phase == Phase::Ended { release_sent: false };
        let mut tracks: Vec<_> = inbox.tracks.values_mut().filter(due).filter(|it| it.retry_at <= now).collect();
        for tracks in tracks.chunks_mut(limits::PARTITIONS_PER_REQUEST) {
            tracks.iter_mut().for_each(|track| track.phase = Phase::Ended { release_sent: true });
            let release =
                |it: &&mut PartitionState| Release { topic: it.topic, partition: it.name.partition, epoch: it.epoch };
            let call = ReleasePartitions { session: self.session, partitions: tracks.iter().map(release).collect() };
            self.releases.push((tracks.iter().map(|track| track.token()).collect(), self.client.call(call)));
        }
        self.releases.retain_mut(|(tokens, call)| {
            let Poll::Ready(released) = call.as_mut().poll(cx) else { return true };
            for token in tokens.iter().filter(|_| released.is_err()) {
                if let Some(track) = inbox.current(*token) {
                    (track.phase, track.retry_at) = (Phase::Ended { release_sent: false }, now + REST);
                    cx.waker().wake_by_ref();
                }
            }
            false
        });
    }

    fn end_tracks(&self, inbox: &mut Inbox, now: Duration) {
        let notices_done = inbox.notices_done;
        let mut revoked = Vec::new();
        let is_free = |track: &PartitionState| !track.held && !track.awaits_messages && track.partition_holds == 0;
        for track in inbox.live().filter(|track| track.revocation != Revocation::None && is_free(track)) {
            if !track.commits.is_idle() || self.pins_starts && track.is_being_placed(now) {
                continue;
            }
            match track.revocation {
                Revocation::Told(notice) if notice <= notices_done => {}
                Revocation::Unheard if track.is_committed() => revoked.push(track.name.clone()),
                Revocation::SeenRequest if !self.manual_commit && track.is_settled() => {
                    revoked.push(track.name.clone())
                }
                _ => continue,
            }
            track.rewind();
            (track.phase, track.retry_at) = (Phase::Ended { release_sent: false }, Duration::ZERO);
        }
        inbox.announce(Event::Revoked, revoked);
    }
}
