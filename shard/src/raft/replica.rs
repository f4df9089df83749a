//! One replica on this shard: its Raft state, its state machine, and its writes to the store.

use bytes::Bytes;
use corelog_consensus::{
    Context, Effect, Entry, HardState, Member, Membership, Position, Replica, Restored, StateError, Timing, Write,
};
use corelog_protocol::{ConsensusGroupId, Index, LogChecksum, Offset, ReplicaId, Slot, Term, Timestamp};
use corelog_runtime::Io;
use corelog_store::{Base, Damage, LogId, Records, RecoveredLog, Snapshot};

use super::reads::ReadPurpose;
use crate::NodeError;
use crate::context::{ReadOwner, ShardContext};
use crate::peer::{Envelope, PeerMessage};

// The store asserts its bound, so a peer must not be able to get past it.
const _: () = assert!(corelog_consensus::MAX_INDEX.0 <= corelog_store::MAX_INDEX);

/// A replica to be started. `machine` is the state before the group's first entry.
pub(crate) struct NewReplica<M> {
    pub group: ConsensusGroupId,
    pub slot: Slot,
    pub me: Member,
    pub machine: M,
    pub mode: StartMode,
}

/// How a replica comes to be on this shard.
pub(crate) enum StartMode {
    /// Created together with its group. The first voter leads the first term.
    Founder(Membership),
    /// Empty, in a group that exists and has these members.
    Newcomer(Vec<Member>),
    Recovered(RecoveredLog),
}

/// The state that a group's entries are applied to.
pub(crate) trait StateMachine {
    /// Whether entries still matter once they are applied. The metadata's entries do not. Nor do they wait for room on
    /// a link, so records cannot hold them up.
    const HOLDS_RECORDS: bool;
    /// Who gets the disk reads that its replicas start.
    const READ_OWNER: ReadOwner;

    /// Whether an entry from a peer is fit to be stored.
    fn is_sound(entry: &Entry) -> bool;
    /// What the store's index must know about an entry.
    fn records(entry: &Entry) -> Option<Records>;
    /// The running checksum of the applied entries. Snapshots include it.
    fn log_checksum(&mut self) -> &mut Option<LogChecksum>;
    fn snapshot(&self) -> Bytes;
    /// Replaces the state by a snapshot's.
    fn install(&mut self, snapshot: &[u8]) -> Result<(), String>;
    /// The last entry that the log need not keep.
    fn droppable(&self, applied: Index) -> Index;
    /// Goes on without entries that cannot be read. Only a machine that holds records is asked to.
    fn pass_over(&mut self, _damage: &Damage) {}
}

/// One replica on this shard.
pub(crate) struct HostedReplica<M> {
    pub group: ConsensusGroupId,
    pub raft: Replica,
    pub machine: M,
    pub slot: Slot,
    /// After a snapshot was installed, this may lie beyond the log's end.
    pub applied: Index,
    /// No later entry holds records.
    pub(super) last_records: Index,
    /// No later applied entry deletes records.
    pub last_deletion: Index,
    /// No later applied entry is a chunk of a history.
    pub last_chunk: Index,
    /// The offset after the records that were last appended, committed or not.
    pub appended_end: Offset,
    /// The highest commit index that a leader has announced to it.
    pub leader_commit: Index,

    pub(super) touched: bool,
    /// Whether the stored snapshot lacks some applied entries.
    pub(super) unsaved: bool,
    /// Whether to compare its checksum with the leader's, once it knows one.
    pub(super) comparison_due: bool,
    /// Whether its checksum differs from a peer's, and no majority has yet agreed with it.
    pub(super) is_disputed: bool,
    /// The disk reads that are pending, or have failed and wait for a repair.
    pub(super) reading: Vec<ReadPurpose>,
}

impl<M> HostedReplica<M> {
    /// Whether this replica leads, and has applied everything that earlier leaders committed.
    pub fn serves(&self) -> bool {
        self.raft.is_serving()
            && !self.is_disputed
            && self.raft.serving_from().is_some_and(|first| first <= self.applied)
    }

    /// Whether this replica is in touch with a leader, is sure of its log, and holds the entries that it has applied.
    pub fn follows(&self) -> bool {
        self.raft.is_following() && !self.is_disputed && self.applied <= self.raft.commit()
    }

    /// Whether `voter` should take over because this leader's node is slow. One that lacks a link would be worse.
    pub fn is_relieved_by<I: Io>(&self, voter: Member, ctx: &ShardContext<I>) -> bool {
        ctx.is_slow(self.raft.me().node)
            && !ctx.is_slow(voter.node)
            && ctx.links.is_as_well_linked(voter.node, self.slot)
    }

    pub fn log(&self) -> LogId {
        log_id(self.group, self.raft.me().replica)
    }

    /// The members on other nodes.
    pub(super) fn peers(&self) -> impl Iterator<Item = Member> {
        self.raft.membership().members().filter(|member| member.node != self.raft.me().node)
    }

    pub(super) fn send<I: Io>(&self, to: Member, message: impl PeerMessage, ctx: &mut ShardContext<I>) {
        let envelope = Envelope { group: self.group, from: self.raft.me().replica, to: to.replica, message };
        ctx.links.send(to.node, self.slot, &envelope);
    }
}

impl<M: StateMachine> HostedReplica<M> {
    /// Stages a write in the store. It becomes durable with the store's next flush.
    pub(super) fn stage<I: Io>(&mut self, write: Write, ctx: &mut ShardContext<I>) {
        // The node is failing: the log may lack a refused entry, and nothing of this round will be written.
        if ctx.failure.is_some() {
            return;
        }
        let (log, store) = (self.log(), &mut ctx.store);
        match write {
            Write::State(state) => store.set_state(log, state.encode()),
            Write::Truncate { from } => {
                tracing::debug!(target: "branch", "log truncated");
                store.truncate(log, from.0);
            }
            Write::Append { first, entries } => {
                for (entry, index) in entries.into_iter().zip(first.0..) {
                    let entry = to_stored::<M>(entry, index);
                    if !store.accepts(log, &entry) {
                        let fault = format!("the leader has sent entry {} with offsets that are taken", entry.index);
                        return ctx.fail(NodeError::unusable(self.group, fault));
                    }
                    if let Some(records) = entry.records {
                        self.last_records = Index(entry.index);
                        self.appended_end = Offset(records.first_offset.saturating_add(records.count.into()));
                    }
                    store.append(log, entry);
                }
            }
            Write::Install { base, snapshot } => {
                tracing::debug!(target: "branch", "snapshot installed");
                let base = Base { index: base.index.0, term: base.term.0 };
                store.install(log, base, Snapshot { index: snapshot.index.0, data: snapshot.data.clone() });
                self.applied = snapshot.index;
                if let Err(fault) = self.machine.install(&snapshot.data) {
                    ctx.fail(NodeError::unusable(self.group, fault));
                }
            }
        }
    }
}

/// The store's name for a replica's log.
pub fn log_id(group: ConsensusGroupId, replica: ReplicaId) -> LogId {
    LogId { group: group.0, replica: replica.0 }
}

pub(super) fn restore(me: Member, log: RecoveredLog, applied: Index, cx: &mut Context) -> Result<Replica, StateError> {
    let restored = Restored {
        state: HardState::decode(&log.state)?,
        base: Position { index: Index(log.base.index), term: Term(log.base.term) },
        terms: log.terms.iter().map(|&(index, term)| (Index(index), Term(term))).collect(),
        last: Index(log.last_index),
        snapshot_index: applied,
    };
    Replica::restore(me, restored, cx)
}

/// Runs `call` with the [`Context`] that a replica in `slot` sees.
pub(super) fn with_context<I: Io, T>(
    ctx: &ShardContext<I>,
    slot: Slot,
    timing: &Timing,
    out: &mut Vec<Effect>,
    call: impl FnOnce(&mut Context) -> T,
) -> T {
    let linked = |node| ctx.links.connected(node, slot).is_some();
    let (ShardContext { now, wall, random, .. }, has_format_2) = (ctx, ctx.has_format_2());
    call(&mut Context { now: *now, wall: *wall, timing, linked: &linked, random: *random, has_format_2, out })
}

/// Converts a Raft entry for the store.
pub(super) fn to_stored<M: StateMachine>(entry: Entry, index: u64) -> corelog_store::Entry {
    let records = M::records(&entry);
    let Entry { term, logged_at, kind, payload } = entry;
    corelog_store::Entry { index, term: term.0, kind, logged_at: logged_at.0, records, payload }
}

pub(super) fn from_stored(entry: corelog_store::Entry) -> Entry {
    let corelog_store::Entry { term, kind, logged_at, payload, .. } = entry;
    Entry { term: Term(term), logged_at: Timestamp(logged_at), kind, payload }
}
