//! What retention and purges allow to go does go, from the partitions and from the disks.

use std::collections::BTreeSet;
use std::time::Duration;

use corelog_client::Position;
use corelog_store::Entry;

use super::progress::{RECOVERY, actor};
use crate::seeded::faults::Nemesis;
use crate::seeded::model::records_in;
use crate::seeded::plan::RunPlan;
use crate::seeded::workload::PATIENT;
use crate::{World, millis, sleep};

/// Ages and store times above this are not waited for.
pub(super) const BRIEF: Duration = Duration::from_secs(2);
/// How long a partition may be a little over its size.
const FITTING: Duration = millis(1200);
/// How many disk operations an erasure of a run's few files may take.
const ERASING_OPERATIONS: u32 = 500;

/// Topics with a short age become empty, whatever the clocks say. Sizes get the time to be met, and are checked on disk.
pub(crate) fn check_records_expire(nemesis: &mut Nemesis) {
    let (actor, run_state, io) = (actor(nemesis), nemesis.run_state.clone(), nemesis.world.io());
    let expired = nemesis.run(RECOVERY, async move {
        let client = actor.connect(PATIENT).await;
        let topics = client.list_topics().await.expect("a healed cluster answers");
        if topics.iter().any(|topic| topic.retention_size.is_some()) {
            sleep(&io, FITTING).await;
        }
        for topic in topics.iter().filter(|topic| topic.retention.is_some_and(|age| age <= BRIEF)) {
            let find = async |place| client.find_offsets(&topic.name, place).await.expect("a healed cluster answers");
            while find(Position::Earliest).await != find(Position::Latest).await {
                sleep(&io, millis(200)).await;
            }
            run_state.count("check: a topic has expired");
        }
    });
    expired.expect("a healed cluster expires its records");
}

fn erases(plan: &RunPlan) -> bool {
    plan.tuning.store.erase_within.max(plan.tuning.store.reclaim_after) <= BRIEF
}

pub(crate) fn await_erasure(nemesis: &mut Nemesis) {
    let plan = &nemesis.run_state.clone().plan;
    if erases(plan) {
        nemesis.wait(plan.tuning.store.erase_within + ERASING_OPERATIONS * *plan.disk_latency.end());
    }
}

/// The records in a stopped node's files, by file, if by now they must all be live.
pub(super) fn records_on_disk(world: &World, plan: &RunPlan, node: u32) -> Vec<(String, BTreeSet<usize>)> {
    let host = world.host(node);
    let files = host.files().into_iter().filter(|path| erases(plan) && !path.ends_with("reserve"));
    files
        .map(|path| (path.display().to_string(), records_in(&host.read_file(&path).unwrap_or_default()).collect()))
        .collect()
}

pub(super) fn check_erased<'a>(node: u32, files: &[(String, BTreeSet<usize>)], live: impl Iterator<Item = &'a Entry>) {
    let live: BTreeSet<_> = live.flat_map(|entry| records_in(&entry.payload)).collect();
    for (path, records) in files {
        let left: Vec<_> = records.difference(&live).collect();
        assert!(left.is_empty(), "node {node} has not erased the deleted records {left:?} from {path}");
    }
}
