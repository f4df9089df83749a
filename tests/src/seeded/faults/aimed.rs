//! Faults that wait for a leader, an acknowledgement or a rare branch.

use std::time::Duration;

use corelog_protocol::messages::{DescribeCluster, DescribePartitions};

use super::{Nemesis, Remedy, Target};
use crate::seeded::plan::pick;
use crate::seeded::workload::LASTING;
use crate::trace::{self, Sighting};
use crate::{applied, millis, one};

/// How long a fault looks for a leader. It is short, or faults would come only when the cluster is well.
const SEARCH: Duration = millis(100);
/// How long a fault lies in wait.
pub(super) const AMBUSH: Duration = millis(600);

impl Nemesis<'_> {
    /// A leader, more often than chance would have it.
    pub(super) fn any_node(&mut self) -> u32 {
        let leader = match self.rng.u8(..4) {
            0 => self.metadata_leader(),
            1 => self.partition_leader(),
            _ => None,
        };
        leader.unwrap_or_else(|| self.shuffled_nodes()[0])
    }

    fn metadata_leader(&mut self) -> Option<u32> {
        let caller = self.world.caller();
        Some(self.run(SEARCH, async move { caller.call(DescribeCluster {}).await })?.ok()?.metadata_leader.0)
    }

    /// The leader of the first partition, which has the most kinds of traffic.
    pub(super) fn partition_leader(&mut self) -> Option<u32> {
        let caller = self.world.caller();
        self.run(SEARCH, async move {
            let group = caller.placements(LASTING).await.ok()?[0].group;
            caller.ask(DescribePartitions { partitions: one(group, ()) }).await.ok()?;
            Some(caller.served_by())
        })?
    }

    pub(super) fn await_ack(&mut self) -> Option<()> {
        let run_state = self.run_state.clone();
        let acknowledged = || run_state.model.borrow().records.acknowledged();
        let before = acknowledged();
        self.wait_until(AMBUSH, || acknowledged() > before).then_some(())
    }

    /// Waits until a node reaches this branch, or any, and tells which node.
    fn await_branch(&mut self, name: Option<&str>) -> Option<u32> {
        self.await_sighting(|sighting| name.is_none_or(|name| sighting.name == name))
    }

    fn await_election(&mut self, group: u64) -> Option<u32> {
        let of_group = format!(" group={group} ");
        self.await_sighting(|sighting| sighting.name == "elected" && sighting.fields.starts_with(&of_group))
    }

    fn await_sighting(&mut self, wanted: impl Fn(&Sighting) -> bool) -> Option<u32> {
        let mut node = None;
        self.supervise();
        self.wait_until(AMBUSH, || {
            node = trace::sighted(&wanted);
            node.is_some()
        });
        node
    }

    /// Lets about as much time pass as a few writes and messages take.
    pub(super) fn wait_a_moment(&mut self) {
        let plan = &self.run_state.plan;
        let most = 2 * (*plan.disk_latency.end() + *plan.network_latency.end());
        let moment = Duration::from_micros(self.rng.u64(..most.as_micros() as u64));
        self.wait(moment);
    }

    /// An acknowledgement that did not wait for the disks comes while they still hang.
    pub(super) fn blackout_after_ack(&mut self) -> Option<()> {
        let hung = self.rng.usize(..=self.nodes().count());
        self.shuffled_nodes().into_iter().take(hung).for_each(|node| self.hang(node, millis(200)));
        self.await_ack()?;
        self.blackout()
    }

    pub(super) fn crash_at_branch(&mut self) -> Option<()> {
        let node = self.await_branch(None)?;
        self.wait_a_moment();
        let downtime = self.downtime();
        self.crash(node, downtime)
    }

    pub(super) fn crash_while_recovering(&mut self) -> Option<()> {
        let node = self.any_node();
        for _ in 0..self.rng.u8(2..5) {
            self.crash(node, Duration::ZERO)?;
            (0..self.rng.u8(1..10)).for_each(|_| self.wait_a_moment());
        }
        Some(())
    }

    /// Leaves a leader with entries of its own, then brings down each successor as it starts to spread its log.
    pub(super) fn topple_leaders(&mut self) -> Option<()> {
        let mut leader = self.partition_leader()?;
        let alone = millis(self.rng.u64(20..250));
        self.nodes()
            .filter(|peer| *peer != leader)
            .for_each(|peer| self.block(Target::Node(leader), Target::Node(peer), alone));
        self.wait(alone - millis(1));
        for round in 0..self.rng.u8(2..7) {
            self.world.kill(leader);
            self.after(Remedy::Start(leader), AMBUSH);
            let former = std::mem::replace(&mut leader, self.await_branch(Some("elected"))?);
            if round > 0 || self.rng.bool() {
                (0..self.rng.u8(..4)).for_each(|_| self.wait_a_moment());
            } else {
                self.isolate(leader, 4 * *self.run_state.plan.disk_latency.end());
                self.wait(2 * *self.run_state.plan.disk_latency.end());
            }
            self.mend(Remedy::Start(former));
        }
        Some(())
    }

    /// Two leaders in turn are left alone with entries of their own. The first returns, and falls as soon as it has
    /// committed anything, so that the second may overwrite whatever was not safe.
    pub(super) fn rival_tails(&mut self) -> Option<()> {
        let caller = self.world.caller();
        let group = self.run(SEARCH, async move { caller.placements(LASTING).await })?.ok()?[0].group.0;
        let first = self.partition_leader()?;
        self.isolate(first, 2 * AMBUSH);
        let rival = self.await_election(group).filter(|rival| *rival != first)?;
        self.isolate(rival, 3 * AMBUSH);
        for peer in self.nodes().filter(|peer| ![first, rival].contains(peer)) {
            self.separate(first, peer, Duration::ZERO);
        }
        self.await_election(group).filter(|elected| *elected == first)?;
        let before = applied::highest(group);
        self.wait_until(AMBUSH, || applied::highest(group) > before);
        self.isolate(first, AMBUSH);
        self.crash(first, AMBUSH)?;
        for peer in self.nodes().filter(|peer| ![first, rival].contains(peer)) {
            self.separate(rival, peer, Duration::ZERO);
        }
        self.await_election(group).map(drop)
    }

    /// Two candidates that cannot hear each other ask a third node, which restarts just after it has voted.
    pub(super) fn restart_voter(&mut self) -> Option<()> {
        let nodes = self.shuffled_nodes();
        let (voter, a, b) = (nodes[0], nodes[1], nodes[2]);
        self.separate(a, b, millis(1000));
        self.crash(voter, Duration::ZERO)?;
        for _ in 0..self.rng.u8(1..4) {
            let winner = self.await_branch(Some("elected"))?;
            self.isolate(winner, millis(300));
            self.crash(voter, Duration::ZERO)?;
        }
        Some(())
    }

    /// A node is away for longer than tombstones stay, and returns once a pass has dropped some.
    pub(super) fn outlast_tombstones(&mut self) -> Option<()> {
        let node = self.any_node();
        self.crash(node, 3 * AMBUSH)?;
        self.wait(AMBUSH);
        self.await_branch(Some("a pass drops tombstones"))?;
        self.wait_a_moment();
        self.mend(Remedy::Start(node));
        Some(())
    }

    /// A partition passes to a node that has not heard the latest metadata.
    pub(super) fn stale_successor(&mut self) -> Option<()> {
        let (metadata, leader) = (self.metadata_leader()?, self.partition_leader()?);
        let others = self.shuffled_nodes().into_iter().filter(|node| ![metadata, leader].contains(node));
        let (behind, lag) = (self.nodes().count() / 2, millis(self.rng.u64(200..800)));
        others.take(behind).for_each(|node| self.separate(metadata, node, lag + millis(500)));
        self.wait(lag);
        let downtime = pick(&mut self.rng, &[Duration::ZERO, millis(400)]);
        self.crash(leader, downtime)
    }
}
