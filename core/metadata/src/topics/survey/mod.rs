//! Finding the steps that bring the placement to what the nodes and topics ask for.
//!
//! The leader goes round the partitions a slice at a time, and stops after a lap in which nothing changed. Each
//! optional step lowers a measure of unevenness, so with the same nodes up no step is ever undone.

mod leaders;
mod outlook;
mod patience;
mod replicas;

use std::time::Duration;

use corelog_protocol::messages::Step;
use corelog_protocol::{ConsensusGroupId, Revision, TopicId};

use self::leaders::Handovers;
use self::outlook::Outlook;
use self::patience::Patience;
use crate::{Health, View};

/// The pairs of a partition and a node that one slice may weigh.
const SLICE: usize = 16_384;

/// New and deleted partitions only shift the balance. So they start a lap no sooner than a second after the last for
/// each this many partitions of the cluster, and cost the same however many there are.
const PARTITIONS_A_SECOND: u64 = 1_024;

type Steps = Vec<(ConsensusGroupId, Step)>;

/// The metadata leader's place in its round of the partitions.
#[derive(Debug, Default)]
pub struct PlacementPlanner {
    /// What the last slice was planned against.
    seen: Option<(Revision, Health, bool)>,
    /// The placement at the start of the last lap, and when new or deleted partitions may start the next.
    rest: (Revision, Duration),
    lap: Option<Lap>,
    /// Whether another lap must follow, because something has changed since this one began.
    again: bool,
    /// Whether the last whole lap started no move. Leaders are evened out only then, since moves shift them.
    calm: bool,
    patience: Patience,
}

#[derive(Debug, Default)]
struct Lap {
    next: (TopicId, usize),
    has_moved: bool,
    handovers: Handovers,
}

impl PlacementPlanner {
    /// Whether [`PlacementPlanner::advance`] has more to look at, even if nothing changes.
    pub fn is_busy(&self) -> bool {
        self.lap.is_some() || self.again
    }

    /// Looks at a slice of the partitions. Its steps must be applied before the next call.
    ///
    /// Without `balance` it plans only what drains, removals and changed numbers of replicas need.
    pub fn advance(&mut self, view: &View, health: &Health, balance: bool, now: Duration) -> Steps {
        self.again |= self.patience.advance(view, health, now);
        let revision = view.rearrangement_revision();
        let changed = self.seen.as_ref().is_none_or(|seen| (seen.0, &seen.1, seen.2) != (revision, health, balance));
        if changed {
            self.calm &= self.seen.as_ref().is_some_and(|seen| seen.1 == *health);
            (self.seen, self.again) = (Some((revision, health.clone(), balance)), true);
        } else if view.placement_revision() != self.rest.0 && now >= self.rest.1 {
            self.again = true;
        } else if !self.is_busy() {
            return Vec::new();
        }
        let mut lap = self.lap.take().unwrap_or_else(|| {
            self.again = false;
            self.rest =
                (view.placement_revision(), now + Duration::from_secs(view.partition_count() / PARTITIONS_A_SECOND));
            Lap::default()
        });
        let mut outlook = Outlook::new(view, health, &self.patience, balance);
        let mut steps: Steps =
            view.topics.moving().filter_map(|it| Some((it.group, Step::Divert(outlook.diversion(it)?)))).collect();
        if !self.walk(&mut lap, &mut outlook, &mut steps) {
            self.lap = Some(lap);
            return steps;
        }
        if balance && self.calm && !self.again && steps.is_empty() {
            steps = lap.handovers.chain(&outlook);
        }
        self.again |= !self.calm && !lap.has_moved;
        self.calm = !lap.has_moved;
        steps
    }

    /// True if the lap has come to its end.
    fn walk(&self, lap: &mut Lap, outlook: &mut Outlook, steps: &mut Steps) -> bool {
        let (view, (first, skipped)) = (outlook.view, lap.next);
        let mut budget = SLICE / view.nodes().len();
        for topic in view.topics.iter_from(first) {
            outlook.enter(topic);
            let from = if topic.id == first { skipped } else { 0 };
            for (number, partition) in topic.partitions.iter().enumerate().skip(from) {
                lap.next = (topic.id, number);
                if budget == 0 {
                    return false;
                }
                budget -= 1;
                if partition.moving.is_some() {
                    continue;
                }
                // A move that has to wait is found again, since the end of any other starts a lap.
                if let Some(moving) = outlook.next_move(topic, partition).filter(|it| outlook.has_room_for(*it)) {
                    outlook.count_move(partition, moving);
                    steps.push((partition.group, Step::Start(moving)));
                    lap.has_moved = true;
                    continue;
                }
                match outlook.better_leader(partition, self.calm) {
                    Some(node) => {
                        outlook.count_leader(partition.preferred(), node);
                        steps.push((partition.group, Step::Prefer(node)));
                    }
                    None => lap.handovers.note(partition, outlook),
                }
            }
        }
        true
    }
}
