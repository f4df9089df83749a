//! Computing targets as Kafka's `range` assignor does: each topic's partitions go to its readers in consecutive runs.
//!
//! The readers always stand in the same order, so topics of one size with the same readers are divided alike.

use corelog_protocol::messages::ServerAssignor;

use super::edit::Edit;
use super::{ConsumerGroup, Member};

impl ConsumerGroup {
    /// Whether more members have asked for ranges than for the uniform assignor.
    pub(super) fn assigns_ranges(&self) -> bool {
        let votes = self.members().filter_map(|member| member.consumer.as_ref()?.details.assignor);
        self.consumer_bytes > 0 && votes.map(|vote| if vote == ServerAssignor::Range { 1 } else { -1 }).sum::<i32>() > 0
    }
}

impl Edit<'_> {
    pub(super) fn retarget_in_ranges(&mut self) {
        let mut members: Vec<&Member> = self.group.members().collect();
        // Static members come first, so that they keep their ranges through restarts.
        members.sort_by_key(|&it| (it.instance.is_none(), &it.instance, it.consumer.as_ref().map(|it| &it.id)));
        let mut moves = Vec::new();
        for (&topic, partitions) in &self.group.topics {
            let readers = Vec::from_iter(members.iter().filter(|member| member.reads(topic)));
            let Some(quota) = partitions.len().checked_div(readers.len()) else { continue };
            let spare = partitions.len() % readers.len();
            let runs = readers.iter().enumerate().map(|(place, it)| (it.id, quota + usize::from(place < spare)));
            let targets = runs.flat_map(|(member, count)| std::iter::repeat_n(Some(member), count));
            let changed = (0..).zip(partitions.iter()).zip(targets).filter(|((_, now), target)| now.target != *target);
            moves.extend(changed.map(|((number, _), target)| ((topic, number), target)));
        }
        moves.into_iter().for_each(|(key, target)| self.retarget(key, target));
        self.park_unread();
    }
}
