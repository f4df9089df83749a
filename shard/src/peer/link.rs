//! One established connection between two shards: its liveness and its window.

use std::collections::VecDeque;
use std::time::Duration;

use corelog_net::FramedConnection;
use corelog_protocol::frame::Frame;
use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{ServerError, Timestamp};
use corelog_runtime::Io;
use corelog_store::Round;

use super::PeerConnectionId;
use super::heartbeat::Heartbeat;
use super::wire::{Envelope, PeerMessage};
use crate::shared::{RollbackDetector, ShardProgress};

/// An echo may queue behind a full window of entries, so it gets this many times as long as silence does.
const ECHO_TIMEOUT_FACTOR: u64 = 5;
/// Observed runs change with every write, so they are passed on only with every so many heartbeats.
const GOSSIP_BEATS: u64 = 10;

pub(super) struct Link<I: Io> {
    io: I,
    pub framed: FramedConnection<I, PeerConnectionId>,
    pub connection: PeerConnectionId,
    /// What we last told the other side.
    ours: Heartbeat,
    /// When we last sent it our clock.
    reported_at: Duration,
    /// What it last told us.
    pub theirs: Heartbeat,
    /// When we took that, by our steady clock.
    heard_at: Duration,
    /// Beats, not time, so that a pause of our own process does not look like silence.
    pub silent_beats: u64,
    reads: u64,
    sent: u64,
    received: u64,
    /// How much had been received when each round was staged.
    unsettled: VecDeque<(Round, u64)>,
    settled: u64,
    /// Whether a message has been sent in this round.
    has_spoken: bool,
    /// The last progress of ours that a heartbeat has carried.
    reported: Option<ShardProgress>,
    /// The other side's progress that the node has last been told of.
    recorded: Option<ShardProgress>,
    /// The version of our observed runs that the other side has, once it has been sent any.
    gossiped: Option<u64>,
}

impl<I: Io> Link<I> {
    pub fn new(
        io: &I,
        framed: FramedConnection<I, PeerConnectionId>,
        connection: PeerConnectionId,
        ours: Heartbeat,
        theirs: Heartbeat,
    ) -> Self {
        let unsettled = VecDeque::new();
        let mut link = Self {
            io: io.clone(),
            heard_at: io.now(),
            reported_at: io.now(),
            framed,
            connection,
            ours,
            theirs,
            silent_beats: 0,
            reads: 0,
            sent: 0,
            received: 0,
            unsettled,
            settled: 0,
            has_spoken: false,
            reported: None,
            recorded: None,
            gossiped: None,
        };
        link.report();
        link
    }

    /// Whether a heartbeat has come. A link that the other side has dialled starts without one.
    pub fn is_heard(&self) -> bool {
        self.theirs.format > 0
    }

    /// Announces the format of all that we send from now on.
    pub fn switch(&mut self, format: u16) {
        self.ours.format = format;
        self.report();
    }

    pub fn send(&mut self, envelope: &Envelope<impl PeerMessage>) {
        self.sent += envelope.weight();
        self.has_spoken = true;
        self.framed.send(|out| envelope.write(out));
    }

    /// The weight that was sent and is not yet on the other side's disk.
    pub fn in_flight(&self) -> u64 {
        self.sent.saturating_sub(self.theirs.settled)
    }

    /// Decodes a message, and counts it against the sender's window.
    pub fn open<M: PeerMessage>(&mut self, frame: Frame) -> Result<Envelope<M>, ServerError> {
        Envelope::read(frame).inspect(|envelope| self.received += envelope.weight())
    }

    pub fn note_heartbeat(&mut self, heartbeat: Heartbeat) {
        self.heard_at = heartbeat.wall_clock.map_or(self.heard_at, |_| self.io.now());
        let (progress, wall_clock) =
            (heartbeat.progress.or(self.theirs.progress), heartbeat.wall_clock.or(self.theirs.wall_clock));
        self.theirs = Heartbeat { progress, wall_clock, ..heartbeat };
    }

    /// What the other side's wall clock shows at `now`, less the time that its last heartbeat was under way.
    pub fn their_wall_clock(&self, now: Duration) -> Option<Timestamp> {
        let elapsed = now.saturating_sub(self.heard_at).as_millis() as i64;
        self.theirs.wall_clock.map(|then| Timestamp(then.0.saturating_add(elapsed)))
    }

    /// Tells the other side whether our disk has no room even for commits of offsets, if that has changed.
    pub fn refuse_commits(&mut self, refuse: bool) {
        if std::mem::replace(&mut self.ours.refuses_commits, refuse) != refuse {
            self.report();
        }
    }

    /// Tells the other side how many nodes we reach, with the next heartbeat.
    pub fn announce_reach(&mut self, reach: u16) {
        self.ours.reach = Some(reach);
    }

    /// Whether the other side reaches as many nodes as we do.
    pub fn reaches_as_many(&self) -> bool {
        self.theirs.reach >= self.ours.reach
    }

    /// Has the node remember how far the other side has got.
    pub fn record_progress(&mut self, progress: &RollbackDetector) {
        if let Some(theirs) = self.theirs.progress.filter(|theirs| self.recorded.replace(*theirs) != Some(*theirs)) {
            progress.record_progress(self.connection.peer.node, self.connection.peer.shard, theirs);
        }
    }

    /// Puts what the other side may not know of third nodes into the next heartbeat, on a new link and once a second.
    pub fn gossip(&mut self, progress: &RollbackDetector) {
        if self.ours.format >= FORMAT_2 && (self.gossiped.is_none() || self.ours.beat.is_multiple_of(GOSSIP_BEATS)) {
            self.ours.observed_runs = progress.changed_since(self.gossiped.get_or_insert(0));
        }
    }

    /// Tells the other side how far our store has got. That goes with the round's messages, or the next heartbeat.
    pub fn note_progress(&mut self, progress: Option<ShardProgress>) {
        // Before the other side has said what it remembers, we may be a stale copy whose run would stop the original.
        let may_tell = self.ours.format.min(self.theirs.format) >= FORMAT_2;
        self.ours.progress = progress.filter(|_| may_tell && progress != self.reported);
        let is_prompt = std::mem::take(&mut self.has_spoken) || self.reported.is_none();
        if is_prompt && self.ours.progress.is_some() {
            self.send_heartbeat(None);
        }
    }

    /// Returns credit for what has become durable, at once if the sender may be waiting for it or our disk has filled.
    pub fn return_credit(&mut self, staged: Round, durable: Round, full: bool, prompt_from: u64) {
        match self.unsettled.back_mut() {
            Some((round, received)) if *round == staged => *received = self.received,
            last => {
                if last.map_or(self.settled, |(_, received)| *received) < self.received {
                    self.unsettled.push_back((staged, self.received));
                }
            }
        }
        while let Some((_, received)) = self.unsettled.pop_front_if(|(round, _)| *round <= durable) {
            self.settled = received;
        }
        if std::mem::replace(&mut self.ours.full, full) != full || self.settled - self.ours.settled >= prompt_from {
            self.report();
        }
    }

    /// The time since the last heartbeat with our clock.
    pub fn since_report(&self) -> Duration {
        self.io.now().saturating_sub(self.reported_at)
    }

    /// Checks whether the link has failed. If not, it sends a heartbeat if one `is_due`.
    pub fn beat(&mut self, timeout_beats: u64, is_due: bool) -> Result<(), &'static str> {
        let heard = std::mem::replace(&mut self.reads, self.framed.flow().progress().reads) != self.reads;
        self.silent_beats = if heard { 0 } else { self.silent_beats + 1 };
        if self.silent_beats >= timeout_beats {
            return Err("it has gone silent");
        }
        if self.ours.beat.saturating_sub(self.theirs.echo) >= timeout_beats * ECHO_TIMEOUT_FACTOR {
            return Err("it does not echo our heartbeats");
        }
        self.ours.beat += 1;
        if is_due {
            self.report();
        }
        Ok(())
    }

    fn report(&mut self) {
        self.reported_at = self.io.now();
        self.send_heartbeat(Some(Timestamp(self.io.wall_clock().as_millis() as i64)));
    }

    fn send_heartbeat(&mut self, wall_clock: Option<Timestamp>) {
        (self.ours.echo, self.ours.settled, self.ours.wall_clock) = (self.theirs.beat, self.settled, wall_clock);
        self.framed.send(|out| self.ours.write(out));
        (self.reported, self.ours.observed_runs) = (self.ours.progress.take().or(self.reported), Vec::new());
    }
}
