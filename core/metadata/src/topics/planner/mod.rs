//! The placement planner: the replica moves and leader changes that drains, replica counts and balance need.
//!
//! It makes passes over the partitions, a slice at a time, and stops after a pass in which nothing changed. Each
//! optional step lowers a measure of unevenness, so with the same nodes up no step is ever undone.

mod leaders;
mod pins;
mod projection;
mod replicas;
mod timeouts;

use std::time::Duration;

use corelog_protocol::messages::Step;
use corelog_protocol::{ConsensusGroupId, Revision, TopicId};

use self::leaders::Handovers;
use self::projection::Projection;
use self::timeouts::MoveTimeouts;
use crate::{Health, View};

/// The pairs of a partition and a node that one slice may weigh.
const SLICE: usize = 16_384;

/// New and deleted partitions only shift the balance. They start a pass no sooner than `partitions /
/// PARTITIONS_A_SECOND` seconds after the last, so their cost does not grow with the cluster.
const PARTITIONS_A_SECOND: u64 = 1_024;

type Steps = Vec<(ConsensusGroupId, Step)>;

/// The metadata leader's progress through a pass over the partitions.
#[derive(Debug, Default)]
pub struct PlacementPlanner {
    /// What the last slice was planned against.
    seen: Option<(Revision, Health, bool)>,
    /// The placement revision at the start of the last pass, and when new or deleted partitions may start the next.
    last_pass: (Revision, Duration),
    pass: Option<Pass>,
    /// Whether another pass must follow, because something has changed since this one began.
    again: bool,
    /// Whether the last whole pass started no move. Leaders are evened out only then, since moves shift them.
    settled: bool,
    timeouts: MoveTimeouts,
}

#[derive(Debug, Default)]
struct Pass {
    next: (TopicId, usize),
    has_moved: bool,
    handovers: Handovers,
}

impl PlacementPlanner {
    /// Whether [`PlacementPlanner::advance`] has more to look at, even if nothing changes.
    pub fn is_busy(&self) -> bool {
        self.pass.is_some() || self.again
    }

    /// Looks at a slice of the partitions. Its steps must be applied before the next call.
    ///
    /// Without `balance` it plans only what drains, removals and changed numbers of replicas need.
    pub fn advance(&mut self, view: &View, health: &Health, balance: bool, now: Duration) -> Steps {
        self.again |= self.timeouts.advance(view, health, now);
        let revision = view.topics.rearrangement_revision();
        let changed = self.seen.as_ref().is_none_or(|seen| (seen.0, &seen.1, seen.2) != (revision, health, balance));
        if changed {
            self.settled &= self.seen.as_ref().is_some_and(|seen| seen.1 == *health);
            (self.seen, self.again) = (Some((revision, health.clone(), balance)), true);
        } else if view.placement_revision() != self.last_pass.0 && now >= self.last_pass.1 {
            self.again = true;
        } else if !self.is_busy() {
            return Vec::new();
        }
        let mut pass = self.pass.take().unwrap_or_else(|| {
            self.again = false;
            let pause = Duration::from_secs(view.topics.partition_count() / PARTITIONS_A_SECOND);
            self.last_pass = (view.placement_revision(), now + pause);
            Pass::default()
        });
        let mut projection = Projection::new(view, health, &self.timeouts, balance);
        let mut steps: Steps =
            view.topics.moving().filter_map(|it| Some((it.group, Step::Divert(projection.diversion(it)?)))).collect();
        if !self.walk(&mut pass, &mut projection, &mut steps) {
            self.pass = Some(pass);
            return steps;
        }
        if balance && self.settled && !self.again && steps.is_empty() {
            steps = pass.handovers.chain(&projection);
        }
        self.again |= !self.settled && !pass.has_moved;
        self.settled = !pass.has_moved;
        steps
    }

    /// True if the pass is complete.
    fn walk(&self, pass: &mut Pass, projection: &mut Projection, steps: &mut Steps) -> bool {
        let (view, (first, skipped)) = (projection.view, pass.next);
        let mut budget = SLICE / view.nodes().len();
        for topic in view.topics.iter_from(first) {
            projection.enter(topic);
            let from = if topic.id == first { skipped } else { 0 };
            for (number, partition) in topic.partitions.iter().enumerate().skip(from) {
                pass.next = (topic.id, number);
                if budget == 0 {
                    return false;
                }
                budget -= 1;
                if partition.moving.is_some() {
                    continue;
                }
                // A move that has to wait is found again, since the end of any other move starts a pass.
                if let Some(moving) = projection.next_move(topic, partition).filter(|it| projection.has_room_for(*it)) {
                    projection.count_move(partition, moving);
                    steps.push((partition.group, Step::Start(moving)));
                    pass.has_moved = true;
                    continue;
                }
                match projection.better_leader(partition, self.settled) {
                    Some(node) => {
                        projection.count_leader(partition.preferred(), node);
                        steps.push((partition.group, Step::Prefer(node)));
                    }
                    None => pass.handovers.note(partition, projection),
                }
            }
        }
        true
    }
}
