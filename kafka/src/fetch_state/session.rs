//! A fetch session (KIP-227): the partitions that a consumer reads, so that requests and replies name only changes.
//!
//! A partition is either *due*, and the next fetch reads it, or was found at its end and is watched. So a fetch costs
//! nothing for the quiet ones.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;
use std::time::Duration;

use corelog_protocol::{ConsensusGroupId, Offset, Revision};
use kafka_protocol::ResponseError as Kafka;

use super::{PartitionKey, Wanted};
use crate::broker::{PartitionWatch, Pending, Reservation};

/// About what one partition takes here and in the watch, without its topic's name.
const ENTRY_BYTES: usize = 384;

pub(crate) struct FetchSession {
    pub id: i32,
    /// That of the last request.
    epoch: i32,
    by_id: bool,
    /// The users and permissions under which the watched partitions were read.
    access: Revision,
    entries: BTreeMap<PartitionKey, Entry>,
    due: BTreeSet<PartitionKey>,
    watched: BTreeMap<ConsensusGroupId, PartitionKey>,
    last_turn: u64,
    bytes: usize,
    watch: Box<dyn PartitionWatch>,
    memory: Box<dyn Reservation>,
}

struct Entry {
    wanted: Wanted,
    /// The lowest is read first. One that has brought records goes to the back.
    turn: u64,
    /// The start and the end that the consumer was last told, unless that was an error.
    told: Option<Range<i64>>,
    was_found: bool,
    /// Its key in `watched`.
    group: Option<ConsensusGroupId>,
}

impl FetchSession {
    pub fn new(id: i32, by_id: bool, watch: Box<dyn PartitionWatch>, memory: Box<dyn Reservation>) -> Self {
        let (access, entries, due, watched) = Default::default();
        Self { id, epoch: 0, by_id, access, entries, due, watched, last_turn: 0, bytes: 0, watch, memory }
    }

    /// Takes the header of an incremental request, or refuses it and stays as it was.
    pub fn resume(&mut self, id: i32, epoch: i32, by_id: bool) -> Result<(), Kafka> {
        if id != self.id {
            Err(Kafka::FetchSessionIdNotFound)
        } else if epoch != self.epoch.checked_add(1).unwrap_or(1) {
            Err(Kafka::InvalidFetchSessionEpoch)
        } else if by_id != self.by_id {
            Err(Kafka::FetchSessionTopicIdError)
        } else {
            self.epoch = epoch;
            Ok(())
        }
    }

    /// Takes a request's changes. False if the session then has no room, and must end.
    pub fn update(&mut self, named: &[(PartitionKey, Wanted)], forgotten: &[PartitionKey]) -> bool {
        let size = |key: &PartitionKey| ENTRY_BYTES + key.topic.name.len();
        for (key, wanted) in named {
            let new = || {
                (self.bytes, self.last_turn) = (self.bytes + size(key), self.last_turn + 1);
                Entry { wanted: *wanted, turn: self.last_turn, told: None, was_found: false, group: None }
            };
            self.entries.entry(key.clone()).or_insert_with(new).wanted = *wanted;
            self.due.insert(key.clone());
        }
        let mut unwatched = Vec::new();
        for key in forgotten {
            let Some(entry) = self.entries.remove(key) else { continue };
            self.bytes -= size(key);
            self.due.remove(key);
            unwatched.extend(entry.group);
        }
        self.unwatch(unwatched);
        self.memory.resize(self.bytes)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether the partition has existed at some time in this session.
    pub fn has_found(&self, key: &PartitionKey) -> bool {
        self.entries[key].was_found
    }

    /// The partitions to read, in their turn. Each is to be watched or [kept due](Self::keep_due) afterwards.
    pub fn take_due(&mut self, access: Revision) -> Vec<(PartitionKey, Wanted)> {
        if mem::replace(&mut self.access, access) != access {
            self.due.extend(self.entries.keys().cloned());
        }
        self.due.extend(self.watch.take_changed().iter().filter_map(|group| self.watched.get(group)).cloned());
        let mut due = Vec::from_iter(mem::take(&mut self.due).into_iter().map(|key| (&self.entries[&key], key)));
        due.sort_by_key(|(entry, _)| entry.turn);
        due.into_iter().map(|(entry, key)| (key, entry.wanted)).collect()
    }

    pub fn keep_due(&mut self, key: &PartitionKey) {
        self.due.insert(key.clone());
    }

    /// Has partitions become due once they no longer span these offsets.
    pub fn watch<'a>(&mut self, quiet: impl Iterator<Item = (&'a PartitionKey, ConsensusGroupId, Range<Offset>)>) {
        let (mut added, mut replaced) = (Vec::new(), Vec::new());
        for (key, group, offsets) in quiet {
            let entry = self.entries.get_mut(key).expect("only the session's partitions are read");
            // The topic may have been created again.
            replaced.extend(entry.group.replace(group).filter(|former| *former != group));
            self.watched.insert(group, key.clone());
            added.push((group, offsets));
        }
        self.unwatch(replaced);
        self.watch.add(added);
    }

    /// Waits until a partition may have become due, though not beyond `deadline`.
    pub fn wait(&self, deadline: Duration) -> Pending<()> {
        self.watch.wait(deadline)
    }

    pub fn sync(&self) -> Pending<()> {
        self.watch.sync()
    }

    /// Notes a partition's part of the reply: its offsets or else `None`. True if that must be sent.
    pub fn tell(&mut self, key: &PartitionKey, offsets: Option<Range<i64>>, has_records: bool) -> bool {
        let entry = self.entries.get_mut(key).expect("only the session's partitions are read");
        if has_records {
            self.last_turn += 1;
            entry.turn = self.last_turn;
        }
        let is_news = has_records || offsets.is_none() || offsets != entry.told;
        entry.was_found |= offsets.is_some();
        entry.told = offsets;
        is_news
    }

    fn unwatch(&mut self, groups: Vec<ConsensusGroupId>) {
        groups.iter().for_each(|group| _ = self.watched.remove(group));
        self.watch.remove(groups);
    }
}
