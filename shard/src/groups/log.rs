//! Reading a replica's log back, to apply it and to snapshot it.

use corelog_consensus::MAX_INDEX;
use corelog_protocol::{ConsensusGroupId, Index};
use corelog_runtime::Io;
use corelog_store::{Base, Entry, From, Read, ReadError, ReadId, Snapshot};

use super::{Groups, Machine, Reader, checksum};
use crate::NodeError;
use crate::ports::Ports;

/// How much one group applies before the others get their turn.
const APPLY_BYTES: usize = 4 << 20;

impl<M: Machine> Groups<M> {
    /// Passes the next committed entries, of every kind, to `apply`. An error from it stops the node.
    pub fn apply<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        ports: &mut Ports<I>,
        mut apply: impl FnMut(&mut M, &Entry, &mut Ports<I>) -> Result<(), String>,
    ) {
        let Some(hosted) = self.hosted.get_mut(&group) else { return };
        let fetched = self.fetched.remove(&group);
        let (log, next) = (hosted.log(group), hosted.applied.next().0);
        let commit = hosted.raft.commit().min(self.comparisons.next_stop(group).unwrap_or(MAX_INDEX)).0;
        if next > commit || hosted.reading.contains(&Reader::Machine) {
            return;
        }
        let read = match fetched.filter(|entries| entries.first().is_some_and(|entry| entry.index == next)) {
            Some(entries) => Read::Ready(Ok(entries)),
            None => ports.store.read(log, From::Index(next), commit, APPLY_BYTES),
        };
        let entries = match read {
            Read::Ready(Ok(entries)) => entries,
            Read::Ready(Err(error)) => return self.wait_after_failed_read(group, Reader::Machine, &error),
            Read::Pending(id) => {
                tracing::debug!(target: "branch", "applying waits for the disk");
                hosted.reading.push(Reader::Machine);
                self.reads.insert(id, (log, Reader::Machine));
                return;
            }
        };
        for entry in &entries {
            if let Err(fault) = apply(&mut hosted.machine, entry, ports) {
                return ports.fail(NodeError::unusable(group, fault));
            }
            hosted.applied = Index(entry.index);
            if ports.has_format_2() {
                let running = hosted.machine.log_checksum();
                *running = Some(checksum::extended(*running, entry));
            }
            tracing::trace!(target: "applied", group = group.0, index = entry.index, term = entry.term);
        }
        if !std::mem::replace(&mut hosted.unsaved, true) {
            self.unsaved.push_back(group);
        }
    }

    /// Whether a disk read was made for one of these groups.
    pub fn awaits(&self, read: ReadId) -> bool {
        self.reads.contains_key(&read)
    }

    pub fn handle_read<I: Io>(&mut self, read: ReadId, result: Result<Vec<Entry>, ReadError>, ports: &mut Ports<I>) {
        let Some((log, reader)) = self.reads.remove(&read) else { return };
        let Some(group) = self.group_of(log) else { return };
        if let Some(hosted) = self.get_mut(group) {
            hosted.reading.retain(|waiting| *waiting != reader);
        }
        self.touch(group);
        match (reader, result) {
            (Reader::Repair(peer, ask), result) => self.offer(group, peer, ask, result, ports),
            (Reader::Follower(to), result) => self.send_entries(group, to, result, ports),
            (Reader::Machine, Ok(entries)) => drop(self.fetched.insert(group, entries)),
            (Reader::Machine, Err(error)) => {
                if matches!(error, ReadError::Damaged { .. }) {
                    self.note_failure_to_apply(group, ports.now);
                }
                self.wait_after_failed_read(group, reader, &error);
            }
        }
    }

    /// Reading again at once would fail again. So the reader waits for a repair, or else for the next heartbeat.
    pub(super) fn wait_after_failed_read(&mut self, group: ConsensusGroupId, reader: Reader, error: &ReadError) {
        if matches!(error, ReadError::Changed | ReadError::Compacted { .. }) {
            return self.touch(group);
        }
        if let Some(hosted) = self.get_mut(group) {
            hosted.reading.push(reader);
            self.failed_reads.entry(group).or_default().push(reader);
        }
    }

    pub(super) fn retry_failed_reads(&mut self, group: ConsensusGroupId) {
        let (Some(failed), Some(hosted)) = (self.failed_reads.remove(&group), self.get_mut(group)) else { return };
        hosted.reading.retain(|reader| !failed.contains(reader));
        self.touch(group);
    }

    /// Gives the store a snapshot for its next checkpoint. Drops the entries that the machine no longer needs, and
    /// the applied ones up to `needless`.
    pub fn save<I: Io>(&mut self, group: ConsensusGroupId, needless: Index, ports: &mut Ports<I>) {
        let Some(hosted) = self.get(group) else { return };
        let snapshot = corelog_consensus::Snapshot { index: hosted.applied, data: hosted.machine.snapshot() };
        self.save_encoded(group, snapshot, needless, ports);
    }

    /// The same with a snapshot that may be of an earlier entry, though of none before the one that the store has.
    pub fn save_encoded<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        snapshot: corelog_consensus::Snapshot,
        needless: Index,
        ports: &mut Ports<I>,
    ) {
        let Some(hosted) = self.get_mut(group) else { return };
        let raft = &hosted.raft;
        let base = hosted
            .machine
            .droppable(hosted.applied)
            .max(needless)
            .min(snapshot.index)
            .min(raft.commit())
            .max(raft.base().index);
        let term = raft.term_at(base).expect("the base lies between the old one and the commit index");
        let snapshot = Snapshot { index: snapshot.index.0, data: snapshot.data };
        ports.store.set_snapshot(hosted.log(group), snapshot, Base { index: base.0, term: term.0 });
        hosted.raft.compact(base);
    }
}
