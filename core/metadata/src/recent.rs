//! What the last commands have changed, so that whoever follows the views need not compare them whole.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use corelog_protocol::{ConsumerGroupId, QualifiedName, Revision, TopicId};

use crate::{Map, Topic, View};

/// The items of a journal. A follower that is further behind looks at everything, once for all those changes.
const KEPT: usize = 1_024;

/// Something that a snapshot leaves out, and that therefore makes no state differ from another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unstored<T>(pub T);

impl<T> PartialEq for Unstored<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Items under rising numbers. All those after `floor` are there.
#[derive(Clone, Debug)]
struct Journal<T> {
    floor: u64,
    items: Map<u64, T>,
}

impl<T> Journal<T> {
    fn after(floor: u64) -> Self {
        Self { floor, items: Map::default() }
    }

    fn push(&mut self, number: u64, item: T) {
        self.items.insert_mut(number, item);
        if let Some((&oldest, _)) = self.items.first().filter(|_| self.items.size() > KEPT) {
            self.items.remove_mut(&oldest);
            self.floor = oldest;
        }
    }

    fn since(&self, number: u64) -> Option<impl Iterator<Item = &T>> {
        let later = || self.items.range((Bound::Excluded(number), Bound::Unbounded)).map(|(_, item)| item);
        (number >= self.floor).then(later)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Recent {
    /// By revision.
    topics: Journal<Vec<TopicId>>,
    /// By the count of deletions.
    groups: Journal<DeletedGroup>,
    rearranged: Revision,
}

/// A consumer group that is gone.
#[derive(Clone, Debug)]
pub struct DeletedGroup {
    /// Its id.
    pub id: ConsumerGroupId,
    /// The topics that it had at the end.
    pub topics: Vec<TopicId>,
    /// Its name, if it was evicted to make room for another.
    pub evicted: Option<QualifiedName>,
}

impl Recent {
    pub fn starting_at(revision: Revision, groups_deleted: u64) -> Self {
        Self { topics: Journal::after(revision.0), groups: Journal::after(groups_deleted), rearranged: revision }
    }
}

impl View {
    /// The topics that may have been created, changed or deleted since an `older` view.
    pub fn topics_changed_since(&self, older: &Self) -> BTreeSet<TopicId> {
        if let Some(changes) = self.recent.0.topics.since(older.revision.0) {
            return changes.flatten().copied().collect();
        }
        let differs = |other: &Self, topic: &Arc<Topic>| other.topic(topic.id).is_none_or(|it| !Arc::ptr_eq(it, topic));
        let changed = self.topics().filter(|topic| differs(older, topic));
        changed.chain(older.topics().filter(|topic| self.topic(topic.id).is_none())).map(|topic| topic.id).collect()
    }

    /// The groups that were deleted after [`View::groups_deleted`] was `count`, unless that is too long ago.
    pub fn groups_deleted_since(&self, count: u64) -> Option<impl Iterator<Item = &DeletedGroup>> {
        self.recent.0.groups.since(count)
    }

    /// Changes with the nodes, the moves and the numbers of replicas, but not when partitions merely come and go.
    pub fn rearrangement_revision(&self) -> Revision {
        self.recent.0.rearranged
    }

    /// Ends a command.
    pub(crate) fn note_changes(&mut self, rearranges: bool) {
        let (recent, topics) = (&mut self.recent.0, self.topics.take_changed());
        if rearranges && self.placement_revision == self.revision {
            recent.rearranged = self.revision;
        }
        match topics.len() {
            0 => {}
            1..=KEPT => recent.topics.push(self.revision.0, topics),
            _ => recent.topics = Journal::after(self.revision.0),
        }
    }

    pub(crate) fn note_deletion(&mut self, group: DeletedGroup) {
        let count = self.groups_deleted();
        self.recent.0.groups.push(count, group);
    }

    /// For a view that did not come about by commands.
    pub(crate) fn forget_changes(&mut self) {
        self.topics.take_changed();
        self.recent.0 = Recent::starting_at(self.revision, self.groups_deleted());
    }
}
