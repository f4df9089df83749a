//! Stops every node, and compares what the replicas of each group have on their disks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use corelog_consensus::HardState;
use corelog_metadata::{Metadata, View};
use corelog_partition::{Command, KIND_CHUNK, KIND_COMMAND, KIND_RECORDS, Partition};
use corelog_protocol::{ConsensusGroupId, Index, Offset, Revision, Timestamp};
use corelog_runtime::Doorbell;
use corelog_runtime::sim::SimIo;
use corelog_store::{Config, Entry, RecoveredLog, Store};

use super::expiry::{check_erased, records_on_disk};
use super::table::{chunks_in, rows_in};
use crate::seeded::faults::Nemesis;
use crate::seeded::workload::TABLE;
use crate::{DATA_DIR, World, read_entries};

/// One replica, as its stopped node has left it.
struct Copy {
    node: u32,
    log: RecoveredLog,
    entries: Vec<Entry>,
}

impl Copy {
    /// The state of a partition. For the metadata it is empty.
    fn partition(&self) -> Partition {
        let snapshot = self.log.snapshot.as_ref().filter(|_| self.log.id.group != ConsensusGroupId::METADATA.0);
        snapshot.map(|it| Partition::restore(&it.data).expect("the snapshot parses")).unwrap_or_default()
    }

    /// The batches and the chunks of a partition that are not deleted.
    fn live_entries(&self) -> Vec<&Entry> {
        [self.batches(), chunks_in(&self.partition(), &self.entries)].concat()
    }

    /// The batches of a partition that are neither deleted nor replaced by its history.
    fn batches(&self) -> Vec<&Entry> {
        let start = first_in_log(&self.partition()).0;
        let is_live = |entry: &&Entry| entry.records.is_some_and(|it| it.first_offset + u64::from(it.count) > start);
        self.entries.iter().filter(is_live).collect()
    }
}

fn first_in_log(state: &Partition) -> Offset {
    state.history().map_or(state.start(), |history| history.end.max(state.start()))
}

pub(crate) fn check_replicas_agree(nemesis: &Nemesis) {
    let (world, plan) = (nemesis.world, &nemesis.run_state.plan);
    nemesis.nodes().for_each(|node| world.ask_to_stop(node));
    world.run_until(|| world.nodes().all(|node| !world.is_running(node)));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for node in nemesis.nodes() {
        let errors = world.take_errors(node);
        assert!(errors.is_empty(), "node {node} does not stop cleanly: {errors:?}");
        let (files, copies) = (records_on_disk(world, plan, node), read_node(world, node));
        if !files.is_empty() && !nemesis.is_damaged(node) {
            check_erased(node, &files, copies.iter().flat_map(Copy::live_entries));
            nemesis.run_state.count("check: deleted records have left a disk");
        }
        copies.into_iter().for_each(|copy| groups.entry(copy.log.id.group).or_default().push(copy));
    }
    let snapshot = groups[&ConsensusGroupId::METADATA.0][0].log.snapshot.as_ref().expect("a clean stop saves state");
    let metadata = Metadata::restore(&snapshot.data).expect("the snapshot parses");
    check_placement(metadata.view(), &groups);
    check_table(nemesis, metadata.view(), &groups);
    for (&group, copies) in &groups {
        copies.windows(2).for_each(|pair| check_equal(group, &pair[0], &pair[1]));
        let has_its_founders = match metadata.view().locate(ConsensusGroupId(group)) {
            Some((topic, number)) => {
                copies.iter().for_each(|copy| check_replay(group, copy));
                topic.settings.retention().bytes.into_iter().for_each(|limit| check_size(group, &copies[0], limit));
                topic.partitions[number as usize].revised == Revision(0)
            }
            None => nemesis.nodes().eq(1..=plan.founders) && plan.leaver().is_none(),
        };
        if has_its_founders && !copies.iter().any(|copy| nemesis.is_damaged(copy.node)) {
            check_votes(group, copies);
        }
    }
}

fn read_node(world: &World, node: u32) -> Vec<Copy> {
    let io = world.host(node).io();
    let read = |shard| world.run(read_store(io.clone(), node, format!("{DATA_DIR}/shard-{shard}")));
    let copies = (0..world.config(node).default_shards).flat_map(read).collect();
    world.host(node).kill();
    copies
}

async fn read_store(io: SimIo, node: u32, directory: String) -> Vec<Copy> {
    let (bell, config) = (Doorbell::new(), Config { file_size: 64 << 10, ..Config::default() });
    let opened = Store::open(io, Path::new(&directory), config, bell.clone()).await;
    let (mut store, logs) = opened.unwrap_or_else(|error| panic!("a store of node {node} does not open: {error}"));
    let mut copies = Vec::new();
    for log in logs {
        let read = read_entries(&mut store, &bell, &log).await;
        let entries = read.unwrap_or_else(|error| panic!("node {node} has not repaired {:?}: {error}", log.id));
        copies.push(Copy { node, log, entries });
    }
    copies
}

/// The disks hold exactly the replicas that the metadata names, and those are each group's voters.
fn check_placement(view: &View, groups: &BTreeMap<u64, Vec<Copy>>) {
    let mut placed: BTreeSet<_> = view.nodes().map(|it| (0, it.registration.id.0, it.metadata_replica.0)).collect();
    for partition in view.topics().flat_map(|topic| &topic.partitions) {
        placed.extend(partition.replicas.iter().map(|replica| (partition.group.0, replica.node.0, replica.id.0)));
    }
    let held = groups.values().flatten().map(|copy| (copy.log.id.group, copy.node, copy.log.id.replica)).collect();
    let odd: Vec<_> = placed.symmetric_difference(&held).map(|it| (it, held.contains(it))).collect();
    assert!(odd.is_empty(), "placements and disks differ in ((group, node, replica), on the disk): {odd:?}");

    for (group, copies) in groups {
        let replicas: BTreeSet<_> = copies.iter().map(|copy| copy.log.id.replica).collect();
        for copy in copies {
            let voters = state(copy).membership().voters.iter().map(|voter| voter.replica.0).collect();
            assert_eq!(replicas, voters, "node {} has other voters for group {group}", copy.node);
        }
    }
}

/// Each replica of the compacted topic gives the table that was last read, less what retention has taken since.
fn check_table(nemesis: &Nemesis, view: &View, groups: &BTreeMap<u64, Vec<Copy>>) {
    let Some(plan) = nemesis.run_state.plan.table else { return };
    let (topic, mut rows) = (view.topics().find(|it| it.name.to_string().ends_with(TABLE)), BTreeMap::new());
    for partition in &topic.expect("the table exists").partitions {
        let tables = Vec::from_iter(groups[&partition.group.0].iter().map(|it| rows_in(&it.partition(), &it.entries)));
        assert!(tables.windows(2).all(|pair| pair[0] == pair[1]), "replicas of the table differ");
        rows.extend(tables[0].clone());
    }
    let mut served = nemesis.run_state.model.borrow().table.last_rows.clone().expect("the table was read");
    served.retain(|key, _| plan.retention_size.is_none() || rows.contains_key(key));
    assert!(rows == served, "the disks hold {:?}, but a reader got {:?}", rows.keys(), served.keys());
}

fn check_equal(group: u64, a: &Copy, b: &Copy) {
    let who = format!("in group {group}, nodes {} and {}", a.node, b.node);
    assert_eq!(a.log.last_index, b.log.last_index, "{who} end at different entries");
    let differing = a.entries.iter().rev().zip(b.entries.iter().rev()).find(|(a, b)| a != b);
    assert_eq!(differing, None, "{who} hold different entries");
    assert!(a.log.snapshot == b.log.snapshot, "{who} have different states");
}

/// A partition that still has its whole log has the state that the log leads to, and all have their records.
fn check_replay(group: u64, Copy { node, log, entries }: &Copy) {
    let snapshot = log.snapshot.as_ref().expect("a clean stop saves state");
    assert_eq!(snapshot.index, log.last_index, "node {node} has not applied all of group {group}");
    let stored = Partition::restore(&snapshot.data).expect("the snapshot parses");
    let first = entries.iter().find_map(|entry| entry.records).map_or(stored.end(), |it| Offset(it.first_offset));
    let lacks_none = stored.records_from(first) >= stored.records_from(first_in_log(&stored));
    assert!(lacks_none, "node {node} lacks the records of group {group} before offset {first}");
    if log.base.index > 0 {
        return;
    }
    let mut replayed = Partition::default();
    for entry in entries {
        match entry.kind {
            KIND_RECORDS => {
                replayed.apply_records(&entry.payload, Timestamp(entry.logged_at)).expect("offsets are dense")
            }
            KIND_CHUNK => replayed.apply_chunk(Index(entry.index)),
            KIND_COMMAND => drop(replayed.apply_command(Command::decode(&entry.payload).expect("a command parses"))),
            kind => {
                let floor = corelog_consensus::Entry::offset_floor(kind, &entry.payload);
                replayed.apply_floor(floor.unwrap_or_default()).expect("a floor is in range");
            }
        }
    }
    replayed.log_checksum = stored.log_checksum;
    assert_eq!(replayed, stored, "the log and the state of group {group} differ on node {node}");
}

fn check_size(group: u64, copy: &Copy, limit: u64) {
    let sizes: Vec<_> = copy.batches().iter().map(|entry| entry.payload.len() as u64).collect();
    assert!(
        sizes.len() <= 1 || sizes.iter().sum::<u64>() <= limit,
        "group {group} keeps {sizes:?}, over {limit} bytes"
    );
}

/// The votes that made the last leader are on the disks. Founders appoint the first without any.
fn check_votes(group: u64, copies: &[Copy]) {
    let log = &copies[0].log;
    let term = log.terms.last().map_or(log.base.term, |(_, term)| *term);
    let states: Vec<_> = copies.iter().map(state).collect();
    let supports = |leader| states.iter().filter(|it| it.term().0 > term || it.vote() == Some(leader)).count();
    let elected = states[0].membership().voters.iter().any(|voter| 2 * supports(voter.replica) > copies.len());
    assert!(elected || term <= 1, "no majority has stored a vote in term {term} of group {group}: {states:?}");
}

fn state(copy: &Copy) -> HardState {
    HardState::decode(&copy.log.state).expect("the consensus state parses")
}
