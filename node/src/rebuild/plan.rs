//! What becomes of every log. It follows from the survivors' reports alone, so each survivor derives the same plan.

use std::collections::{BTreeMap, BTreeSet};

use corelog_consensus::{HardState, Member, Membership};
use corelog_metadata::{Metadata, Partition};
use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{ConsensusGroupId, Index, NodeId, Offset, ReplicaId, Slot, Term};
use corelog_shard::raft::log_id;
use corelog_shard::shared::Incarnation;
use corelog_store::{Base, LogId, Snapshot};

use super::losses::Losses;
use super::report::{LogSummary, SurvivorReport};

/// More elections than lost nodes can have held without a survivor hearing of one.
const TERM_LEAP: u32 = 1 << 20;
/// Terms leap one more for so many seconds, so that a later rebuild from the same state starts higher.
const SECONDS_PER_TERM: u32 = 4;
/// More records than a partition takes in a second. Offsets still stay below 2⁵³, so they fit a double, for decades.
const OFFSETS_PER_SECOND: u64 = 1 << 22;

pub(super) struct RebuildPlan {
    pub incarnation: Incarnation,
    /// The format of the rebuilt cluster.
    pub format: u16,
    pub losses: Losses,
    pub metadata_replica: ReplicaId,
    /// The changes to this node's logs.
    pub changes: Vec<LogChange>,
}

/// A change to one log. Repeating it changes nothing more.
pub(super) struct LogChange {
    pub log: LogId,
    pub slot: Slot,
    pub state: HardState,
    pub entries: EntryAction,
}

pub(super) enum EntryAction {
    KeepThrough(u64),
    Discard,
    Replace(Base, Snapshot),
}

impl RebuildPlan {
    /// The plan for `me`, from the reports of all survivors in the order of their ids.
    pub fn new(me: NodeId, reports: &[SurvivorReport]) -> Result<Self, String> {
        let survivors: BTreeSet<_> = reports.iter().map(|report| report.node).collect();
        let mut metadata = latest_metadata(reports)?;
        let losses = Losses::of(metadata.view(), &survivors, reports);
        let former = reports.iter().map(|report| report.incarnation.number).max().unwrap_or(0);
        let number = reports.iter().map(|report| report.time).fold(former.saturating_add(1), u32::max);
        let seconds = number - former;
        metadata.rebuild_from(&survivors, seconds).map_err(|error| error.message)?;
        // A gap needs format 2. A release without it cannot read such a report, so it follows no other plan.
        let uncertainty = || reports.iter().filter_map(|report| report.uncertainty.as_ref());
        if uncertainty().next().is_some() {
            metadata.switch_format(FORMAT_2);
        }

        let logs = || reports.iter().flat_map(|report| report.logs.iter().map(|log| (report.node, log)));
        let highest = logs().map(|(_, log)| log.term).max().unwrap_or(0);
        let term = Term(highest.saturating_add(TERM_LEAP + seconds / SECONDS_PER_TERM));
        let held = logs().map(|(node, log)| ((log.group, Member { replica: log.replica, node }), log)).collect();
        let planner = Planner { me, survivors, term, held };

        let (view, snapshot) = (metadata.view(), metadata.snapshot());
        let mine = view.node(me).expect("every survivor is in the metadata").metadata_replica;
        let (voters, learners) = view.nodes.metadata_members();
        let [voters, learners] = [voters, learners].map(|members| planner.surviving(members.into_iter()));
        let base = Base { index: view.revision().0, term: term.0 };
        let mut changes = vec![LogChange {
            log: log_id(ConsensusGroupId::METADATA, mine),
            slot: Slot::METADATA,
            state: planner.impose(Membership { voters, learners }, base.index)?,
            entries: EntryAction::Replace(base, Snapshot { index: base.index, data: snapshot.clone() }),
        }];
        // The revision leaps with each rebuild, and the incarnation's number with the time. So this lies above the
        // floor of any earlier rebuild by more than a partition can have taken since.
        let floor = Offset(view.revision().0 + u64::from(number) * OFFSETS_PER_SECOND);
        for topic in view.topics() {
            for (number, partition) in (0..).zip(&topic.partitions) {
                let earlier = uncertainty().filter_map(|uncertainty| uncertainty.floors.get(&partition.group).copied());
                let needs_gap = view.format() >= FORMAT_2 && losses.has_hit(&topic.name, number);
                let floor = earlier.chain(needs_gap.then_some(floor)).max().unwrap_or_default();
                changes.extend(planner.change(partition, floor)?);
            }
        }

        // Releases that differ on the metadata must not end up in one incarnation.
        let digest = u64::from(crc_fast::crc32_iscsi(&snapshot));
        let id = reports.iter().fold(digest, |id, report| id.rotate_left(7) ^ report.nonce);
        Ok(Self {
            incarnation: Incarnation { number, id },
            format: view.format(),
            losses,
            metadata_replica: mine,
            changes,
        })
    }
}

/// The metadata that would win an election, among those that have all that any survivor knows to be committed.
fn latest_metadata(reports: &[SurvivorReport]) -> Result<Metadata, String> {
    let committed = reports.iter().map(|report| report.committed).max();
    let complete = reports.iter().filter(|report| Some(report.revision) >= committed);
    let best = complete.max_by_key(|report| report.recency()).ok_or("no survivor has usable metadata")?;
    let metadata = Metadata::restore(&best.metadata).map_err(|error| error.message)?;
    for &SurvivorReport { node, directory, .. } in reports {
        if metadata.view().node(node).is_none_or(|known| known.registration.directory != directory) {
            let fault =
                format!("the cluster has removed or replaced the data directory of node {node}, or never had it");
            return Err(format!("{fault}; run `corelog rebuild` again without that node"));
        }
    }
    Ok(metadata)
}

struct Planner<'a> {
    me: NodeId,
    survivors: BTreeSet<NodeId>,
    /// Later than any before.
    term: Term,
    held: BTreeMap<(ConsensusGroupId, Member), &'a LogSummary>,
}

impl Planner<'_> {
    /// The most recent log becomes the partition's, and the others are cut back to what they share with it.
    fn change(&self, partition: &Partition, floor: Offset) -> Result<Option<LogChange>, String> {
        let members = self.surviving(partition.replicas.iter().map(|replica| (replica.node, replica.id)));
        let Some(&mine) = members.iter().find(|member| member.node == self.me) else { return Ok(None) };
        let held = |member: Member| self.held.get(&(partition.group, member)).copied();
        let whole = members.iter().filter_map(|member| held(*member)).filter(|log| log.is_whole());
        let best = whole.max_by_key(|log| log.recency());
        let kept = |member| held(member)?.agreement_with(best?);
        let last = best.map_or(0, |best| best.last);
        // A copy that was still being filled would hold up every commit.
        let votes = |member: &Member| match kept(*member) {
            Some(kept) => kept == last || held(*member).is_some_and(LogSummary::votes),
            None => last == 0,
        };
        let (voters, learners) = members.iter().copied().partition(votes);
        Ok(Some(LogChange {
            log: log_id(partition.group, mine.replica),
            slot: partition.slot,
            state: self.impose(Membership { voters, learners }, last)?.with_offset_floor(floor),
            entries: kept(mine).map_or(EntryAction::Discard, EntryAction::KeepThrough),
        }))
    }

    fn surviving(&self, replicas: impl Iterator<Item = (NodeId, ReplicaId)>) -> Vec<Member> {
        replicas
            .filter(|(node, _)| self.survivors.contains(node))
            .map(|(node, replica)| Member { replica, node })
            .collect()
    }

    fn impose(&self, membership: Membership, last: u64) -> Result<HardState, String> {
        HardState::imposed(self.term, membership, Index(last)).map_err(|error| error.to_string())
    }
}
