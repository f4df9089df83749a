//! What a survivor had when it was prepared. It is kept afterwards, for a survivor that is late or has crashed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use corelog_consensus::{HardState, Member, Position};
use corelog_protocol::frame::encode_control;
use corelog_protocol::tagged::{SectionError, Sections, write_section};
use corelog_protocol::{ConsensusGroupId, DirectoryId, Index, NodeId, Offset, ReplicaId, Revision, Term};
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::shared::{Incarnation, ProgressRecord};
use corelog_store::RecoveredLog;
use serde::{Deserialize, Serialize};

use crate::data_dir::AtomicFile;

/// The largest snapshot, and as much again for the logs.
pub(super) const REPORT_BYTES: usize = 2 * corelog_store::MAX_SNAPSHOT;
const FILE: AtomicFile = AtomicFile { name: "testimony", magic: b"corelogT", limit: REPORT_BYTES };
const UNCERTAINTY: u16 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SurvivorReport {
    pub node: NodeId,
    pub directory: DirectoryId,
    pub incarnation: Incarnation,
    /// Random, so that no two rebuilds begin the same incarnation.
    pub nonce: u64,
    /// When it was made, by [`clock`].
    pub time: u32,
    /// All survivors, with their peer addresses.
    pub survivors: BTreeMap<NodeId, String>,
    pub metadata_replica: ReplicaId,
    /// How far its metadata is known to be committed.
    pub committed: Revision,
    pub revision: Revision,
    /// A snapshot at `revision`.
    pub metadata: Vec<u8>,
    pub logs: Vec<LogSummary>,
    /// Present if a release with format 2 has made it. The rebuild then switches the cluster to that format.
    #[serde(skip)]
    pub uncertainty: Option<Uncertainty>,
}

/// What format 2 knows of a survivor's logs beyond their summaries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Uncertainty {
    /// The replicas with a doubtful tail.
    pub doubtful: BTreeSet<ReplicaId>,
    /// The offset floors of earlier rebuilds, which a group may not have logged yet.
    pub floors: BTreeMap<ConsensusGroupId, Offset>,
    /// How far it has got, and has seen the others get. `None` if it is known to be rolled back, or cannot tell.
    pub progress: Option<ProgressRecord>,
}

impl Uncertainty {
    pub fn note(&mut self, logs: &[RecoveredLog]) {
        // A state that does not parse is reported with the log's summary.
        for (log, state) in logs.iter().filter_map(|log| Some((log, HardState::decode(&log.state).ok()?))) {
            let term = log.terms.last().map_or(log.base.term, |run| run.1);
            if state.doubt_beyond(Position { index: Index(log.last_index), term: Term(term) }).is_some() {
                self.doubtful.insert(ReplicaId(log.id.replica));
            }
            if state.offset_floor() > Offset(0) {
                self.floors.insert(ConsensusGroupId(log.id.group), state.offset_floor());
            }
        }
    }
}

/// A log without its entries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct LogSummary {
    pub group: ConsensusGroupId,
    pub replica: ReplicaId,
    /// The highest term that the replica has seen.
    pub term: u32,
    /// The voters of its latest membership.
    pub voters: Vec<Member>,
    /// The index at which that took effect.
    pub voters_since: u64,
    /// The index and the term before the first entry.
    pub base: (u64, u32),
    /// Where each term starts.
    pub terms: Vec<(u64, u32)>,
    pub last: u64,
    /// The index of its snapshot. It lies beyond `last` while a leader is filling the log.
    pub applied: u64,
}

/// Seconds since the start of 2025. The limit keeps a wrong clock from using up the ids.
pub(super) fn clock<I: Io>(io: &I) -> u32 {
    io.wall_clock().as_secs().saturating_sub(1_735_689_600).min(1 << 31) as u32
}

impl SurvivorReport {
    pub async fn read<I: Io>(io: &I, dir: &Path) -> Result<Option<Self>, NodeError> {
        let unparsed = |_| NodeError::Incomplete { path: dir.join(FILE.name), fault: "does not parse" };
        FILE.read(io, dir).await?.map(|file| Self::decode(&file.body).map_err(unparsed)).transpose()
    }

    pub async fn write<I: Io>(&self, io: &I, dir: &Path, format: u16) -> Result<(), NodeError> {
        FILE.write(io, dir, format, &self.encode()).await
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        encode_control(self, &mut body);
        if let Some(uncertainty) = &self.uncertainty {
            write_section(&mut body, UNCERTAINTY, uncertainty);
        }
        body
    }

    pub fn decode(body: &[u8]) -> Result<Self, SectionError> {
        let (report, mut sections) = Sections::after(body)?;
        let uncertainty = sections.take(UNCERTAINTY)?;
        sections.finish().map(|()| Self { uncertainty, ..report })
    }

    /// Its replicas that may have acknowledged more than they hold: all, if it or one of `survivors` knows that its
    /// directory was rolled back.
    pub fn doubtful(&self, survivors: &[Self]) -> Vec<ReplicaId> {
        let Some(Uncertainty { doubtful, progress, .. }) = &self.uncertainty else { return Vec::new() };
        let mut witnesses = survivors.iter().filter_map(|survivor| survivor.uncertainty.as_ref()?.progress.as_ref());
        let is_rolled_back = progress.as_ref().is_none_or(|own| witnesses.any(|other| own.is_behind(other)));
        self.logs.iter().map(|log| log.replica).filter(|replica| is_rolled_back || doubtful.contains(replica)).collect()
    }

    pub fn names_the_same_survivors(&self, other: &Self) -> bool {
        self.survivors.keys().eq(other.survivors.keys())
    }

    /// Orders copies of the metadata as an election would.
    pub fn recency(&self) -> (u32, Revision) {
        let log = self.logs.iter().find(|log| log.replica == self.metadata_replica);
        (log.and_then(|log| log.term_at(self.revision.0.min(log.last))).unwrap_or(0), self.revision)
    }
}

impl LogSummary {
    pub fn all(logs: &[RecoveredLog]) -> Result<Vec<Self>, NodeError> {
        let held = |log: &RecoveredLog| {
            let (group, replica) = (ConsensusGroupId(log.id.group), ReplicaId(log.id.replica));
            let state = HardState::decode(&log.state).map_err(|error| NodeError::unusable(group, error))?;
            Ok(Self {
                group,
                replica,
                term: state.term().0,
                voters: state.membership().voters.clone(),
                voters_since: state.membership_index().0,
                base: (log.base.index, log.base.term),
                terms: log.terms.clone(),
                last: log.last_index,
                applied: log.snapshot.as_ref().map_or(0, |snapshot| snapshot.index),
            })
        };
        logs.iter().map(held).collect()
    }

    fn term_at(&self, index: u64) -> Option<u32> {
        let run = self.terms[..self.terms.partition_point(|run| run.0 <= index)].last();
        (self.base.0..=self.last).contains(&index).then(|| run.unwrap_or(&self.base).1)
    }

    /// Whether it has the entries that its state rests on, so that it can lead.
    pub fn is_whole(&self) -> bool {
        self.applied <= self.last
    }

    /// Whether it counts towards a majority. A rebuild names voters that have yet to catch up with what it has kept.
    pub fn votes(&self) -> bool {
        self.last >= self.voters_since && self.voters.iter().any(|voter| voter.replica == self.replica)
    }

    /// Orders logs as an election would.
    pub fn recency(&self) -> (Option<u32>, u64) {
        (self.term_at(self.last), self.last)
    }

    /// How far it can stay, if `best` is to be the group's log. `None` if its state may rest on other entries.
    pub fn agreement_with(&self, best: &Self) -> Option<u64> {
        // Nothing tells which entries led to a snapshot that lies beyond the log.
        if !self.is_whole() {
            return None;
        }
        let (top, settled) = (self.last.min(best.last), self.applied);
        // Two logs part where one of them starts a term.
        let ends = self.terms.iter().chain(&best.terms).map(|run| run.0.saturating_sub(1)).chain([top]);
        let shared = ends.filter(|&index| self.term_at(index).is_some_and(|term| best.term_at(index) == Some(term)));
        // What lies before a log's start is committed, like all that has been applied.
        let keep = shared.max().or((settled < best.base.0).then_some(settled))?;
        (keep >= settled).then_some(keep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The log whose entries have these terms, which has dropped those through `base`.
    fn log(terms: &[u32], base: usize, applied: u64) -> LogSummary {
        let mut runs: Vec<_> = (1..).zip(terms.iter().copied()).skip(base).collect();
        runs.dedup_by_key(|run| run.1);
        let (base, last) = ((base as u64, base.checked_sub(1).map_or(0, |at| terms[at])), terms.len() as u64);
        LogSummary {
            group: ConsensusGroupId(1),
            replica: ReplicaId(2),
            term: 9,
            voters: vec![Member { replica: ReplicaId(2), node: NodeId(1) }],
            voters_since: 0,
            base,
            terms: runs,
            last,
            applied,
        }
    }

    #[test]
    fn a_log_keeps_what_it_shares_with_the_best_one() {
        let (best, trimmed) = (log(&[1, 1, 1, 3, 3], 0, 0), log(&[1, 1, 1, 3, 3], 4, 4));
        let cases = [
            (log(&[1, 1, 1, 3, 3], 2, 5), Some(5), Some(5)),
            (log(&[1, 1], 0, 1), Some(2), Some(1)),
            (log(&[], 0, 0), Some(0), Some(0)),
            (log(&[1, 1, 1, 1, 1, 1], 0, 2), Some(3), Some(2)),
            (log(&[1, 2, 2], 1, 1), Some(1), Some(1)),
            // It has applied an entry that the best log lacks.
            (log(&[1, 1, 1, 1], 0, 4), None, None),
            // It is being filled, up to a state that entries other than the best log's may have led to.
            (log(&[1, 1], 1, 5), None, None),
            (log(&[1, 1], 1, 6), None, None),
        ];
        for (held, with_best, with_trimmed) in cases {
            assert_eq!(
                (held.agreement_with(&best), held.agreement_with(&trimmed)),
                (with_best, with_trimmed),
                "{held:?}"
            );
        }
    }

    #[test]
    fn a_report_keeps_its_bytes() {
        let golden =
            b"\x01\x02\x03\x04\x05\x0a\x01\x01\x01a\x06\x07\x08\x01m\x01\x01\x02\x09\x01\x02\x01\x00\x01\x01\x01\x02\x03\x02\x01";
        let report = SurvivorReport {
            node: NodeId(1),
            directory: DirectoryId(2),
            incarnation: Incarnation { number: 3, id: 4 },
            nonce: 5,
            time: 10,
            survivors: [(NodeId(1), "a".to_owned())].into(),
            metadata_replica: ReplicaId(6),
            committed: Revision(7),
            revision: Revision(8),
            metadata: b"m".into(),
            logs: vec![log(&[1, 3], 1, 1)],
            uncertainty: None,
        };
        assert_eq!((SurvivorReport::decode(golden), report.encode()), (Ok(report.clone()), golden.to_vec()));

        let uncertainty = Uncertainty {
            doubtful: [ReplicaId(2)].into(),
            floors: [(ConsensusGroupId(1), Offset(9))].into(),
            progress: None,
        };
        let (report, golden) = (
            SurvivorReport { uncertainty: Some(uncertainty), ..report },
            [&golden[..], &[1, 6, 1, 2, 1, 1, 9, 0]].concat(),
        );
        assert_eq!((SurvivorReport::decode(&golden), report.encode()), (Ok(report), golden));
    }
}
