//! Starting replicas, and carrying out what they ask for.

use std::mem;

use corelog_consensus::{Context, Effect, HardState, Member, Membership, Position, Replica, Restored, Timing, Write};
use corelog_protocol::{ConsensusGroupId, Index, ReplicaId, Slot, Term};
use corelog_runtime::Io;
use corelog_store::{Base, RecoveredLog, Snapshot};

use super::{Groups, Hosted, Machine, entries};
use crate::NodeError;

use crate::ports::Ports;

// The store asserts its bound, so a peer must not be able to get past it.
const _: () = assert!(corelog_consensus::MAX_INDEX.0 <= corelog_store::MAX_INDEX);

/// How a replica comes to be on this shard.
pub(crate) enum Beginning {
    /// With its group. The first of the voters leads the first term.
    Founder(Membership),
    /// Empty, in a group that exists and has these members.
    Newcomer(Vec<Member>),
    Recovered(RecoveredLog),
}

pub(super) fn with_context<I: Io, T>(
    ports: &Ports<I>,
    slot: Slot,
    timing: &Timing,
    out: &mut Vec<Effect>,
    call: impl FnOnce(&mut Context) -> T,
) -> T {
    let linked = |node| ports.links.connected(node, slot).is_some();
    let (Ports { now, wall, random, .. }, has_format_2) = (ports, ports.has_format_2());
    call(&mut Context { now: *now, wall: *wall, timing, linked: &linked, random: *random, has_format_2, out })
}

impl<M: Machine> Groups<M> {
    /// Starts a replica. `machine` is the state before the group's first entry.
    pub fn start<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        slot: Slot,
        me: Member,
        mut machine: M,
        beginning: Beginning,
        ports: &mut Ports<I>,
    ) {
        let mut applied = Index(0);
        let raft = with_context(ports, slot, &self.timing, &mut self.effects, |cx| match beginning {
            Beginning::Founder(membership) => {
                let first_leader: Option<ReplicaId> = membership.voters.first().map(|voter| voter.replica);
                Ok(Replica::found(me, membership, first_leader, cx))
            }
            Beginning::Newcomer(peers) => Ok(Replica::join(me, &peers, cx)),
            Beginning::Recovered(log) => {
                if let Some(snapshot) = &log.snapshot {
                    machine.install(&snapshot.data)?;
                    applied = Index(snapshot.index);
                }
                restore(me, log, applied, cx).map_err(|error| error.to_string())
            }
        });
        let raft = match raft {
            Ok(raft) => raft,
            Err(fault) => return ports.fail(NodeError::unusable(group, fault)),
        };
        let (log, last_records) = (super::log_id(group, me.replica), raft.last());
        let hosted = Hosted {
            raft,
            machine,
            slot,
            applied,
            last_records,
            last_deletion: last_records,
            timer: None,
            touched: false,
            unsaved: false,
            comparison_due: true,
            is_disputed: false,
            reading: Vec::new(),
        };
        assert!(self.hosted.insert(group, Box::new(hosted)).is_none(), "group {group} has two replicas on one shard");
        self.carry_out(group, ports);
        self.touch(group);
        if !ports.store.damage(log).is_empty() {
            self.handle_damage(log, ports);
        }
    }

    pub(super) fn carry_out<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) {
        if self.effects.is_empty() {
            return;
        }
        let hosted = self.hosted.get_mut(&group).expect("effects come from a hosted replica");
        let mut effects = mem::take(&mut self.effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Send { to, message } => hosted.send(group, to, message, ports),
                Effect::Write { ticket, write } => {
                    hosted.stage(group, write, ports);
                    self.writes.push_back((ports.store.staged(), hosted.log(group), ticket));
                }
            }
        }
        self.effects = effects;
    }
}

impl<M: Machine> Hosted<M> {
    fn stage<I: Io>(&mut self, group: ConsensusGroupId, write: Write, ports: &mut Ports<I>) {
        // The log may lack what was refused, and nothing of this round will be written.
        if ports.failure.is_some() {
            return;
        }
        let (log, store) = (self.log(group), &mut ports.store);
        match write {
            Write::State(state) => store.set_state(log, state.encode()),
            Write::Truncate { from } => {
                tracing::debug!(target: "branch", "log truncated");
                store.truncate(log, from.0);
            }
            Write::Append { first, entries } => {
                for entry in entries.into_iter().zip(first.0..).map(|(entry, index)| entries::stored::<M>(entry, index))
                {
                    if !store.accepts(log, &entry) {
                        let fault = format!("the leader has sent entry {} with offsets that are taken", entry.index);
                        return ports.fail(NodeError::unusable(group, fault));
                    }
                    if entry.records.is_some() {
                        self.last_records = Index(entry.index);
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
                    ports.fail(NodeError::unusable(group, fault));
                }
            }
        }
    }
}

fn restore(
    me: Member,
    log: RecoveredLog,
    snapshot_index: Index,
    cx: &mut Context,
) -> Result<Replica, corelog_consensus::StateError> {
    let restored = Restored {
        state: HardState::decode(&log.state)?,
        base: Position { index: Index(log.base.index), term: Term(log.base.term) },
        terms: log.terms.iter().map(|&(index, term)| (Index(index), Term(term))).collect(),
        last: Index(log.last_index),
        snapshot_index,
    };
    Replica::restore(me, restored, cx)
}
