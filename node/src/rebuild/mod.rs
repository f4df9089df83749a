//! Rebuilding a cluster from its survivors.
//!
//! The command changes no log. It writes down what one stopped survivor has, as its *report* (the file `testimony`),
//! and marks the directory. When a marked node starts, it collects the report of every survivor. All derive the same
//! plan from those, carry out their part, and begin a new incarnation, which no node of the former one can join.

pub(crate) mod exchange;
mod losses;
mod plan;
mod report;

use std::collections::BTreeMap;
use std::path::Path;

use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{NodeId, Revision, ShardId};
use corelog_runtime::Io;
use corelog_shard::NodeError;
use corelog_shard::config::Tuning;
use corelog_shard::shared::ProgressRecord;

pub use self::losses::Losses;
use self::report::{LogSummary, SurvivorReport, Uncertainty, clock};
use crate::data_dir::{Identity, PendingChange, progress};
use crate::offline::{OfflineError, Replay, StoppedNode};

/// A stopped survivor that has been examined. No node can start on its directory while this lives.
pub struct Survivor<'a, I: Io> {
    node: StoppedNode<'a, I>,
    report: SurvivorReport,
    forecast: Forecast,
}

/// What a rebuild may lose, as far as one survivor knows. Another one may have later metadata, which then counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forecast {
    /// The survivor.
    pub node: NodeId,
    /// The last change of the metadata that it has.
    pub revision: Revision,
    /// Whether damage has made it leave out later changes.
    pub damaged: bool,
    /// Whether no founder is left. If they all came back empty with their `--bootstrap`, they would found a new cluster.
    pub founders_lost: bool,
    /// What the missing nodes take with them.
    pub losses: Losses,
}

impl<'a, I: Io> Survivor<'a, I> {
    /// Looks at the directory of one of the `survivors`. A peer address is needed only for one that has moved, or
    /// that this node has never heard of.
    pub async fn examine(
        io: &'a I,
        dir: &'a Path,
        survivors: &BTreeMap<NodeId, Option<String>>,
        tuning: &'a Tuning,
    ) -> Result<Self, OfflineError> {
        let node = StoppedNode::lock(io, dir, tuning).await?;
        let Identity { node: me, directory, ref membership, .. } = node.identity;
        let membership = membership.as_ref().ok_or_else(|| OfflineError::NoCluster(dir.to_owned()))?;
        if !survivors.contains_key(&me) {
            return Err(OfflineError::NotASurvivor(me));
        }
        let mut first = node.open(ShardId(0)).await?;
        let mut replay = Replay::start(&first, membership)?;
        let committed = replay.metadata.view().revision();
        replay.finish(&mut first, membership, |_| ()).await?;
        let mut logs = LogSummary::all(&first.logs)?;
        let (mut uncertainty, mut blocks) = (Uncertainty::default(), vec![first.store.last_block()]);
        uncertainty.note(&first.logs);
        first.close().await?;
        for shard in node.shards().skip(1) {
            let store = node.open(shard).await?;
            logs.extend(LogSummary::all(&store.logs)?);
            uncertainty.note(&store.logs);
            blocks.push(store.store.last_block());
            store.close().await?;
        }
        // A file that cannot be read vouches for nothing either.
        uncertainty.progress = progress::read(io, dir, &node.identity).await.ok().and_then(|file| {
            let mut file = file.unwrap_or_else(|| ProgressRecord::empty(directory, membership.incarnation));
            file.close_run(dir, &blocks).ok().map(|()| file)
        });

        let view = replay.metadata.view();
        let locate = |(&id, given): (&NodeId, &Option<String>)| {
            let known = view.node(id).map(|node| node.registration.peer_address.clone());
            let address = given.clone().or(known).or_else(|| (id == me).then(String::new));
            Ok::<_, OfflineError>((id, address.ok_or(OfflineError::UnknownSurvivor(id))?))
        };
        let report = SurvivorReport {
            node: me,
            directory,
            incarnation: membership.incarnation,
            nonce: io.random(),
            time: clock(io),
            survivors: survivors.iter().map(locate).collect::<Result<_, _>>()?,
            metadata_replica: membership.metadata_replica,
            committed,
            revision: view.revision(),
            metadata: replay.metadata.snapshot().into(),
            logs,
            uncertainty: (tuning.formats.newest >= FORMAT_2).then_some(uncertainty),
        };
        let ids = survivors.keys().copied().collect();
        let losses = Losses::of(view, &ids, std::slice::from_ref(&report));
        // Better now than when the node can no longer go back.
        if survivors.keys().all(|id| view.node(*id).is_some()) {
            let seconds = report.time.saturating_sub(membership.incarnation.number);
            replay.metadata.clone().rebuild_from(&ids, seconds).map_err(|error| NodeError::Rebuild(error.message))?;
        }
        let founders_lost = !membership.bootstrap.founders.iter().any(|founder| survivors.contains_key(&founder.id));
        let (revision, damaged) = (view.revision(), replay.unreadable.is_some());
        let forecast = Forecast { node: me, revision, damaged, founders_lost, losses };
        Ok(Self { node, report, forecast })
    }

    /// What may be lost.
    pub fn forecast(&self) -> &Forecast {
        &self.forecast
    }

    /// From now on the node serves only in the rebuilt cluster. Doing it again does no harm.
    pub async fn prepare(self) -> Result<(), OfflineError> {
        let Self { node: StoppedNode { io, dir, identity, _lock, .. }, mut report, .. } = self;
        // Others may have acted on the earlier report, and this node on theirs, in part.
        if identity.pending == Some(PendingChange::Rebuild)
            && let Ok(Some(earlier)) = SurvivorReport::read(io, dir).await
            && earlier.names_the_same_survivors(&report)
        {
            report = SurvivorReport { survivors: report.survivors, ..earlier };
        }
        let format = if report.uncertainty.is_some() { identity.format.max(FORMAT_2) } else { identity.format };
        report.write(io, dir, format).await?;
        Ok(Identity { format, pending: Some(PendingChange::Rebuild), ..identity }.write(io, dir).await?)
    }
}
