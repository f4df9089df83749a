//! What every part of a shard acts on.

use std::time::Duration;

use corelog_protocol::Timestamp;
use corelog_protocol::messages::FORMAT_2;
use corelog_runtime::Io;
use corelog_store::Store;

use crate::NodeError;
use crate::call::Answers;
use crate::clock::TrustedClock;
use crate::links::Links;
use crate::metrics::Meters;

/// The disk, the peers and the way back to callers, with the time of the current round.
pub(crate) struct Ports<I: Io> {
    pub io: I,
    pub store: Store<I>,
    pub links: Links<I>,
    pub answers: Answers,
    pub meters: Meters,
    pub now: Duration,
    /// The cluster's time, which is that of our wall clock unless the peers overrule it.
    pub wall: Timestamp,
    pub clock: TrustedClock,
    pub random: u64,
    /// Ends the shard before the round's writes and messages leave it.
    pub failure: Option<NodeError>,
}

impl<I: Io> Ports<I> {
    pub fn new(io: I, store: Store<I>, links: Links<I>) -> Self {
        let (now, answers, random) = (io.now(), Answers::default(), io.random());
        let mut ports = Self {
            io,
            store,
            links,
            answers,
            meters: Meters::default(),
            now,
            wall: Timestamp(0),
            clock: TrustedClock::new(now),
            random,
            failure: None,
        };
        ports.begin_round();
        ports
    }

    /// Reads the clocks. A busy runtime stops its timers, so each round looks for itself.
    pub fn begin_round(&mut self) {
        self.now = self.io.now();
        let own = Timestamp(self.io.wall_clock().as_millis() as i64);
        self.clock.observe(self.now, own, self.links.wall_clocks(self.now));
        self.wall = self.clock.time();
        // Spreading retries needs no better randomness than this, and it saves a system call.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    }

    /// Whether the identity file names format 2, so that this shard may log, store and send its additions.
    pub fn has_format_2(&self) -> bool {
        self.links.format() >= FORMAT_2
    }

    pub fn fail(&mut self, error: NodeError) {
        self.failure.get_or_insert(error);
    }
}
