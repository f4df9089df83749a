//! How far each consumer group has come, and through which members.

use std::collections::BTreeMap;
use std::ops::Range;

use corelog_protocol::Term;

/// One member's time with one partition.
#[derive(Debug)]
pub(crate) struct Ownership {
    /// The offsets that it was handed, once there are any.
    pub handed: Option<Range<u64>>,
    /// The offset that it was told is committed.
    pub kept: u64,
}

#[derive(Default)]
struct Cursor {
    /// The offset after the last record that any member has finished with, or was told is purged.
    finished: u64,
    /// The highest offset that is known to have been committed.
    committed: u64,
    /// The latest term in which the committed offset was read, and what it was.
    read: (Term, u64),
    /// What each former owner was handed and saw committed.
    kept: Vec<Range<u64>>,
}

/// By group and partition. A group reads one topic.
#[derive(Default)]
pub(crate) struct Groups(BTreeMap<(&'static str, u32), Cursor>);

impl Groups {
    fn cursor(&mut self, group: &'static str, partition: u32) -> &mut Cursor {
        self.0.entry((group, partition)).or_default()
    }

    pub fn finished(&mut self, group: &'static str, partition: u32) -> u64 {
        self.cursor(group, partition).finished
    }

    /// By partition, the offsets before which a member that joins now cannot start.
    pub fn floors(&self, group: &'static str) -> BTreeMap<u32, u64> {
        let cursors = self.0.range((group, 0)..=(group, u32::MAX));
        cursors.map(|((_, partition), cursor)| (*partition, cursor.committed)).collect()
    }

    pub fn finish(&mut self, group: &'static str, partition: u32, offset: u64) {
        let cursor = self.cursor(group, partition);
        cursor.finished = cursor.finished.max(offset);
    }

    /// Two owners can both have committed a record only if a commit was undone, or taken from a former owner.
    pub fn ended(&mut self, group: &'static str, partition: u32, ownership: Ownership) {
        let Some(kept) = ownership.handed.map(|handed| handed.start..ownership.kept).filter(|it| !it.is_empty()) else {
            return;
        };
        let cursor = self.cursor(group, partition);
        let other = cursor.kept.iter().find(|other| other.start < kept.end && kept.start < other.end);
        assert_eq!(other, None, "group {group} has committed {kept:?} of partition {partition} twice");
        cursor.committed = cursor.committed.max(kept.end);
        cursor.kept.push(kept);
    }

    /// A leader of `term` has told the committed offset. A deposed one may not yet know of later commits.
    pub fn read(&mut self, group: &'static str, partition: u32, term: Term, offset: u64) {
        let Cursor { finished, committed, read, .. } = self.cursor(group, partition);
        assert!(offset <= *finished, "group {group} has committed {partition}@{offset}, but finished only {finished}");
        if term >= read.0 {
            assert!(offset >= read.1, "group {group} went back in partition {partition}, from {read:?} to {offset}");
            *read = (term, offset);
        }
        *committed = offset.max(*committed);
    }
}
