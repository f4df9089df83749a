//! Keeps offline partitions out of classic assignments.
//!
//! Most clients ask for the offsets of all their new partitions together, and start none until they have them all. A
//! withheld partition stays among the member's logged `partitions`, so a later leader finds it there.

use std::collections::BTreeSet;

use corelog_protocol::messages::FORMAT_2;

use super::layouts;
use super::members::LiveMember;
use crate::consumer_groups::Key;
use crate::{Partition, View};

/// Tells whether a partition has no leader, and too few live replicas to elect one.
pub type IsOffline<'a> = &'a dyn Fn(&Partition) -> bool;

/// Takes the offline partitions that the member does not hold already out of its assignment. Returns whether any went.
pub(super) fn withhold(member: &mut LiveMember, assignor: &str, view: &View, is_offline: IsOffline) -> bool {
    let offline = |key: &Key| partition(view, *key).is_some_and(is_offline) && !member.withheld.contains(key);
    let mut offline: BTreeSet<_> = named(member, view).filter(|(_, key)| offline(key)).map(|(name, _)| name).collect();
    if offline.is_empty() || view.format() < FORMAT_2 {
        return false;
    }
    for (topic, numbers) in member.metadata(assignor).and_then(layouts::owned).unwrap_or_default() {
        numbers.into_iter().for_each(|number| _ = offline.remove(&(topic, number)));
    }
    let rest = layouts::assignment_without(&member.assignment, &offline).filter(|_| !offline.is_empty());
    let Some(rest) = rest else { return false };
    member.assignment = rest;
    member.withheld = withheld(member, view);
    true
}

/// The member's partitions that its assignment does not name.
pub(super) fn withheld(member: &LiveMember, view: &View) -> BTreeSet<Key> {
    let assigned = layouts::assignment(&member.assignment).into_iter().flatten();
    let assigned: BTreeSet<_> = assigned.flat_map(|(name, all)| all.into_iter().map(move |it| (name, it))).collect();
    named(member, view).filter(|(name, _)| !assigned.contains(name)).map(|(_, key)| key).collect()
}

/// Whether a partition that was withheld from the member can be read now.
pub(super) fn has_returned(member: &LiveMember, view: &View, is_offline: IsOffline) -> bool {
    member.withheld.iter().filter_map(|key| partition(view, *key)).any(|partition| !is_offline(partition))
}

/// Each of the member's partitions, as its assignment would name it and by its key.
fn named<'a>(member: &LiveMember, view: &'a View) -> impl Iterator<Item = ((&'a str, u32), Key)> {
    let topics = member.partitions.iter().filter_map(|(id, numbers)| Some((view.topic(*id)?, numbers)));
    topics.flat_map(|(topic, all)| all.iter().map(|number| ((topic.name.name.as_str(), *number), (topic.id, *number))))
}

fn partition(view: &View, (topic, number): Key) -> Option<&Partition> {
    view.topic(topic)?.partitions.get(number as usize)
}
