//! Deciding from all nodes' delays which of them are slow.

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_protocol::NodeId;

use crate::shared::{Delays, SlowCause, SlowNodes};

/// A delay counts if it reaches both a floor and a multiple of the other nodes' median.
struct Threshold {
    floor_ms: u32,
    ratio: u32,
}

const SLOW: Threshold = Threshold { floor_ms: 20, ratio: 4 };
/// Lower, so that a node near the threshold does not come and go.
const STILL_SLOW: Threshold = Threshold { floor_ms: 10, ratio: 2 };
/// Each relapse doubles the hold, this many times at most.
const MOST_DOUBLINGS: u32 = 3;
/// A node that is slow again within this many holds has relapsed.
const RELAPSE_HOLDS: u32 = 20;

/// Every node keeps one up to date, so that a new metadata leader goes on where the last has stopped.
pub(super) struct SlowNodeDetector {
    /// How long a node must stand out. Overload reaches the nodes' reports at slightly different times.
    patience: Duration,
    /// How long a slow node must have been well.
    hold: Duration,
    slow: SlowNodes,
    histories: BTreeMap<NodeId, History>,
}

#[derive(Default)]
struct History {
    /// Why it exceeds [`SLOW`], and since when.
    outlier: Option<(SlowCause, Duration)>,
    /// When it last exceeded [`STILL_SLOW`].
    lagged_at: Duration,
    cleared_at: Option<Duration>,
    doublings: u32,
}

impl SlowNodeDetector {
    pub fn new(patience: Duration, hold: Duration) -> Self {
        Self { patience, hold, slow: SlowNodes::new(), histories: BTreeMap::new() }
    }

    pub fn slow(&self) -> &SlowNodes {
        &self.slow
    }

    /// Takes the delays of every node of the cluster.
    pub fn observe(&mut self, delays: &BTreeMap<NodeId, Delays>, now: Duration) {
        self.histories.retain(|node, _| delays.contains_key(node));
        for &node in delays.keys() {
            let history = self.histories.entry(node).or_default();
            let since = history.outlier.map_or(now, |(_, since)| since);
            history.outlier = SLOW.exceeded_by(node, delays).map(|cause| (cause, since));
            if STILL_SLOW.exceeded_by(node, delays).is_some() {
                history.lagged_at = now;
            }
        }
    }

    /// Which nodes should be slow from now on.
    pub fn decide(&self, now: Duration) -> SlowNodes {
        let minority = self.histories.len().saturating_sub(1) / 2;
        let is_held = |node, doublings: fn(&History) -> u32| {
            self.histories.get(node).is_some_and(|it| now < it.lagged_at + self.hold * (1 << doublings(it)))
        };
        let held = self.slow.iter().filter(|(node, _)| is_held(*node, |it| it.doublings));
        let mut slow: SlowNodes = held.take(minority).map(|(node, cause)| (*node, *cause)).collect();
        let outliers = || self.histories.iter().filter_map(|(node, it)| Some((*node, it.outlier?)));
        if outliers().count() > minority {
            return slow;
        }
        for (node, (cause, _)) in outliers().filter(|(_, (_, since))| now >= *since + self.patience) {
            // The longer hold of a node that has relapsed must not protect one that is slow now.
            if slow.len() == minority
                && !slow.contains_key(&node)
                && let Some(well) = self.slow.keys().find(|node| slow.contains_key(node) && !is_held(node, |_| 0))
            {
                slow.remove(well);
            }
            if slow.len() < minority {
                slow.entry(node).or_insert(cause);
            }
        }
        slow
    }

    /// Takes a decision, its own or the metadata leader's.
    pub fn adopt(&mut self, slow: SlowNodes, now: Duration) {
        for (node, history) in &mut self.histories {
            match (self.slow.contains_key(node), slow.contains_key(node)) {
                (false, true) => {
                    let has_relapsed = history.cleared_at.is_some_and(|at| now < at + self.hold * RELAPSE_HOLDS);
                    history.doublings = if has_relapsed { MOST_DOUBLINGS.min(history.doublings + 1) } else { 0 };
                    history.lagged_at = now;
                }
                (true, false) => history.cleared_at = Some(now),
                _ => {}
            }
        }
        self.slow = slow;
    }
}

impl Threshold {
    /// A node without a figure is no witness: an idle disk is not a fast one.
    fn exceeded_by(&self, node: NodeId, delays: &BTreeMap<NodeId, Delays>) -> Option<SlowCause> {
        SlowCause::ALL.into_iter().find(|&cause| {
            let Some(own) = delays[&node].of(cause).filter(|own| *own >= self.floor_ms) else { return false };
            let others = || delays.iter().filter(|(other, _)| **other != node).filter_map(|(_, it)| it.of(cause));
            others().filter(|other| other.saturating_mul(self.ratio) <= own).count() > others().count() / 2
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Cluster {
        detector: SlowNodeDetector,
        now: Duration,
    }

    impl Cluster {
        fn new() -> Self {
            let detector = SlowNodeDetector::new(Duration::from_secs(1), Duration::from_secs(30));
            Self { detector, now: Duration::ZERO }
        }

        /// The slow nodes after so many seconds with these write times. Zero stands for no figure.
        fn after(&mut self, seconds: u32, write_ms: &[u32]) -> Vec<u32> {
            let delays = |ms: &u32| Delays { cpu_wait_ms: Some(0), write_ms: Some(*ms).filter(|ms| *ms > 0) };
            let delays = (1..).map(NodeId).zip(write_ms.iter().map(delays)).collect();
            for _ in 0..seconds * 10 {
                self.now += Duration::from_millis(100);
                self.detector.observe(&delays, self.now);
                self.detector.adopt(self.detector.decide(self.now), self.now);
            }
            self.detector.slow().keys().map(|node| node.0).collect()
        }
    }

    #[test]
    fn a_node_is_slow_against_both_the_floor_and_most_of_the_others() {
        let cases: [(&[u32], &[u32]); 9] = [
            (&[1, 20, 5], &[2]),
            (&[1, 19, 1], &[]),
            (&[1, 100, 26], &[]),
            (&[1, 100, 100], &[]),
            (&[0, 100, 0], &[]),
            (&[1, 100], &[]),
            (&[1, 100, 1, 100], &[]),
            (&[1, 100, 1, 50, 1], &[2, 4]),
            (&[1, 100, 1, 100, 100], &[]),
        ];
        for (write_ms, slow) in cases {
            assert_eq!(Cluster::new().after(2, write_ms), slow, "{write_ms:?}");
        }
    }

    #[test]
    fn a_node_that_is_only_the_first_to_report_an_overload_is_not_slow() {
        let mut cluster = Cluster::new();
        assert_eq!((cluster.after(1, &[100, 1, 1]), cluster.after(5, &[100; 3])), (vec![], vec![]));
    }

    #[test]
    fn a_node_stays_slow_between_the_thresholds_and_twice_as_long_after_a_relapse() {
        let mut cluster = Cluster::new();
        for hold in [30, 60, 120, 240, 240] {
            cluster.after(2, &[100, 1, 1]);
            assert_eq!(cluster.after(300, &[12, 1, 1]), [1]);
            assert_eq!((cluster.after(hold - 1, &[1; 3]), cluster.after(1, &[1; 3])), (vec![1], vec![]));
        }
        cluster.after(600, &[1; 3]);
        assert_eq!((cluster.after(2, &[100, 1, 1]), cluster.after(30, &[1; 3])), (vec![1], vec![]));
    }

    #[test]
    fn a_second_slow_node_of_three_waits_for_the_plain_hold_of_the_first() {
        let mut cluster = Cluster::new();
        cluster.after(2, &[100, 1, 1]);
        cluster.after(30, &[1; 3]);
        cluster.after(2, &[100, 1, 1]);
        assert_eq!((cluster.after(29, &[1, 100, 1]), cluster.after(1, &[1, 100, 1])), (vec![1], vec![2]));
    }

    #[test]
    fn the_slow_nodes_stay_a_minority_when_the_cluster_shrinks() {
        let mut cluster = Cluster::new();
        assert_eq!(cluster.after(2, &[100, 100, 1, 1, 1]), [1, 2]);
        assert_eq!(cluster.after(1, &[100, 100, 1, 1]), [1]);
    }
}
