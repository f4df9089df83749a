//! What every part of a shard acts on: the store, the links, the clock, and the way back to callers.

mod call;
mod channels;
mod clock;
mod cluster;
mod job;
mod lease;

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{NodeId, Timestamp};
use corelog_runtime::{Doorbell, Io};
use corelog_store::{Entry, LogId, Read, ReadError, ReadFrom, ReadId, Store};

pub(crate) use self::call::{Admitted, Answer, Answers, Call, CallResult, Origin, ShareId, is_read, login_revision};
pub use self::channels::{ConnectionKind, Mailbox, ShardChannels};
pub(crate) use self::channels::{ShardMessage, WatcherId};
use self::clock::TrustedClock;
pub use self::cluster::{ClusterWatch, PublishedView, ViewStatus};
pub(crate) use self::job::Job;
pub(crate) use self::lease::{AuthLease, LeaseGrant};
use crate::NodeError;
use crate::metrics::ShardCounters;
use crate::peer::Links;
use crate::shared::SlowNodes;

/// The entries that a read of the store has found.
pub(crate) type ReadResult = Result<Vec<Entry>, ReadError>;

/// The disk, the peers and the way back to callers, with the time of the current round.
pub(crate) struct ShardContext<I: Io> {
    pub io: I,
    /// Wakes the loop.
    bell: Doorbell,
    pub store: Store<I>,
    pub links: Links<I>,
    pub answers: Answers,
    pub counters: ShardCounters,
    pub slow_nodes: SlowNodes,
    /// Who waits for each read that has gone to the disk.
    reads: BTreeMap<ReadId, ReadOwner>,
    pub now: Duration,
    /// The cluster's time, which is that of our wall clock unless the peers overrule it.
    pub wall: Timestamp,
    pub clock: TrustedClock,
    pub random: u64,
    /// Ends the shard before the round's writes and messages leave it.
    pub failure: Option<NodeError>,
}

impl<I: Io> ShardContext<I> {
    pub fn new(io: I, bell: Doorbell, store: Store<I>, links: Links<I>) -> Self {
        let (now, answers, random) = (io.now(), Answers::default(), io.random());
        let mut ctx = Self {
            io,
            bell,
            store,
            links,
            answers,
            counters: ShardCounters::default(),
            slow_nodes: SlowNodes::new(),
            reads: BTreeMap::new(),
            now,
            wall: Timestamp(0),
            clock: TrustedClock::new(now),
            random,
            failure: None,
        };
        ctx.begin_round();
        ctx
    }

    /// Reads the clocks. A busy runtime stops its timers, so each round looks for itself.
    pub fn begin_round(&mut self) {
        self.now = self.io.now();
        if self.clock.advance(self.now) {
            let own = Timestamp(self.io.wall_clock().as_millis() as i64);
            self.clock.observe(self.now, own, self.links.wall_clocks(self.now));
        }
        self.wall = self.clock.time();
        // Spreading retries needs no better randomness than this, and it saves a system call.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    }

    /// Whether the identity file names format 2, so that this shard may log, store and send its additions.
    pub fn has_format_2(&self) -> bool {
        self.links.format() >= FORMAT_2
    }

    /// Whether a node is slow, and so should lead nothing that another can.
    pub fn is_slow(&self, node: NodeId) -> bool {
        self.slow_nodes.contains_key(&node)
    }

    pub fn fail(&mut self, error: NodeError) {
        self.failure.get_or_insert(error);
    }

    /// Reads entries. If they have to come from the disk, the result goes to `owner`.
    pub fn read(&mut self, owner: ReadOwner, log: LogId, from: ReadFrom, through: u64, max_bytes: usize) -> Read {
        let read = self.store.read(log, from, through, max_bytes);
        self.track(owner, read)
    }

    /// The same for a search of the index, which yields an entry without its payload.
    pub fn locate(&mut self, owner: ReadOwner, log: LogId, from: ReadFrom, through: u64) -> Read {
        let read = self.store.locate(log, from, through);
        self.track(owner, read)
    }

    /// Who has asked for a read that has ended.
    pub fn take_read_owner(&mut self, read: ReadId) -> ReadOwner {
        self.reads.remove(&read).expect("every read of the store starts here")
    }

    fn track(&mut self, owner: ReadOwner, read: Read) -> Read {
        if let Read::Pending(id) = read {
            self.reads.insert(id, owner);
        }
        read
    }
}

/// The part of a shard that waits for a disk read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadOwner {
    MetadataReplica,
    PartitionReplica,
    Fetch,
    Lookup,
    Retention,
    /// Whoever holds its slot.
    Slot,
}
