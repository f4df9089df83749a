//! Faults of one step, which lose nothing that was durable.

use std::time::Duration;

use corelog_client::TopicOptions;
use corelog_runtime::Io;
use corelog_runtime::sim::Throttle;

use super::{Nemesis, Remedy, Target};
use crate::millis;
use crate::seeded::plan::pick;
use crate::seeded::workload::{Actor, PATIENT};

/// Long enough to outlast any run.
pub(super) const FOREVER: Duration = Duration::from_secs(1 << 30);
/// How long a change of the metadata may take when no node is down.
const PATIENCE: Duration = Duration::from_secs(15);
/// The topic that is deleted from full disks.
const BALLAST: &str = "ballast";

impl Nemesis<'_> {
    pub(super) fn delay_link(&mut self) -> Option<()> {
        let ((from, to), delay, spell) = (self.any_link(), self.span(millis(800)), self.spell());
        self.world.sim().set_link_delay(self.host(from), self.host(to), delay);
        self.after(Remedy::Undelay(from, to), spell);
        Some(())
    }

    pub(super) fn reset_link(&mut self) -> Option<()> {
        let (a, b) = self.any_link();
        self.world.sim().reset_connections(self.host(a), self.host(b));
        Some(())
    }

    pub(super) fn block_one_way(&mut self) -> Option<()> {
        let ((from, to), spell) = (self.any_link(), self.spell());
        self.block(from, to, spell);
        Some(())
    }

    pub(super) fn block_link(&mut self) -> Option<()> {
        let ((a, b), spell) = (self.any_link(), self.spell());
        self.block(a, b, spell);
        self.block(b, a, spell);
        Some(())
    }

    pub(super) fn isolate_one(&mut self) -> Option<()> {
        let (node, spell) = (self.any_node(), self.spell());
        self.isolate(node, spell);
        Some(())
    }

    pub(super) fn split(&mut self) -> Option<()> {
        let (nodes, spell) = (self.shuffled_nodes(), self.spell());
        let (left, right) = nodes.split_at(nodes.len() / 2);
        left.iter().for_each(|&a| right.iter().for_each(|&b| self.separate(a, b, spell)));
        Some(())
    }

    pub(super) fn pause_node(&mut self) -> Option<()> {
        let (node, spell) = (self.any_node(), self.spell());
        self.world.is_running(node).then(|| self.pause(Target::Node(node), spell))
    }

    pub(super) fn jump_clock(&mut self) -> Option<()> {
        let (target, _) = self.any_link();
        // Less than the time after which a partition forgets a producer, which is not promised to survive more.
        let most = pick(&mut self.rng, &[1000, 3_600_000]);
        let jump = self.rng.i64(-most..most);
        self.host(target).jump_clock(jump);
        self.read_clocks();
        Some(())
    }

    /// One node's clock is off by days or years for a while. The model does not excuse what follows from that.
    pub(super) fn leap_clock(&mut self) -> Option<()> {
        let (node, spell) = (self.any_node(), self.spell());
        (!self.remedies.keys().any(|remedy| matches!(remedy, Remedy::SetClock(..)))).then_some(())?;
        let leap = pick(&mut self.rng, &[-700, -2, 2, 2, 700, 700]) * 86_400_000;
        self.world.host(node).jump_clock(leap);
        self.after(Remedy::SetClock(node, -leap), 2 * spell);
        Some(())
    }

    pub(super) fn read_clocks(&self) {
        let records = &mut self.run_state.model.borrow_mut().records;
        let clocks = self.world.nodes().map(|node| self.world.host(node).io());
        clocks.for_each(|clock| records.clock_leads(clock.wall_clock() - clock.now()));
    }

    pub(super) fn stop(&mut self) -> Option<()> {
        let node = self.any_node();
        self.world.is_running(node).then(|| self.world.ask_to_stop(node))
    }

    pub(super) fn crash_one(&mut self) -> Option<()> {
        let (node, spell) = (self.any_node(), self.downtime());
        self.crash(node, spell)
    }

    pub(super) fn blackout(&mut self) -> Option<()> {
        for node in self.shuffled_nodes() {
            self.world.cut_power(node);
            self.later(Remedy::Start(node), millis(600));
        }
        Some(())
    }

    pub(super) fn slow_disks(&mut self) -> Option<()> {
        let spell = self.spell();
        self.world.sim().set_disk_latency(millis(1)..=millis(80));
        self.after(Remedy::SpeedDisks, spell);
        Some(())
    }

    pub(super) fn slow_one_disk(&mut self) -> Option<()> {
        let (node, spell) = (self.any_node(), self.spell());
        self.world.host(node).delay_disk(millis(pick(&mut self.rng, &[30, 80, 250])));
        self.after(Remedy::SpeedDisk(node), 3 * spell);
        Some(())
    }

    /// The longest stops are about as long as a link may be silent.
    pub(super) fn throttle_node(&mut self) -> Option<()> {
        let (node, spell) = (self.any_node(), self.spell());
        let (run, period) = pick(&mut self.rng, &[(5, 60), (20, 100), (15, 250), (50, 350)]);
        self.world.host(node).throttle(Some(Throttle { run: millis(run), period: millis(period) }));
        self.after(Remedy::Unthrottle(node), 3 * spell);
        Some(())
    }

    pub(super) fn hang_disk(&mut self) -> Option<()> {
        let (node, spell) = (self.any_node(), self.spell());
        self.hang(node, spell);
        Some(())
    }

    pub(super) fn fail_writes(&mut self) -> Option<()> {
        let (node, spell) = (self.any_node(), self.spell());
        self.world.host(node).fail_writes(true);
        self.failing.insert(node);
        self.after(Remedy::MendDisk(node), spell);
        Some(())
    }

    /// Something else takes all the free space of one disk, or of all.
    pub(super) fn fill_disk(&mut self) -> Option<()> {
        let (nodes, spell) = (self.shuffled_nodes(), self.spell());
        for &node in &nodes[..pick(&mut self.rng, &[1, nodes.len()])] {
            let host = self.world.host(node);
            host.set_disk_capacity(host.disk_usage() + pick(&mut self.rng, &[0, 64 << 10]));
            self.after(Remedy::FreeDisk(node), 2 * spell);
        }
        Some(())
    }

    /// Every disk stays full while the applications go on reading and committing. A topic can still be deleted then.
    pub(super) fn keep_disks_full(&mut self) -> Option<()> {
        let (plan, actor) =
            (&self.run_state.plan, Actor::new(&self.run_state, self.world.add_application(), &mut self.rng));
        (!plan.reckless && plan.operations.is_empty() && !self.has_stayed_full).then_some(())?;
        self.await_calm()?;
        self.has_stayed_full = true;
        let client = self.run(PATIENCE, async move {
            let client = actor.connect(PATIENT).await;
            client.create_topic(BALLAST, TopicOptions::default()).await.map(|_| client)
        });
        let client = client.expect("a healthy cluster answers").expect("a healthy cluster creates a topic");
        let spell = millis(self.rng.u64(1000..5000));
        for node in self.nodes() {
            let host = self.world.host(node);
            host.set_disk_capacity(host.disk_usage());
            self.after(Remedy::FreeDisk(node), spell + PATIENCE + millis(100));
        }
        self.wait(spell);
        let deleted = self.run(PATIENCE, async move { client.delete_topic(BALLAST).await });
        deleted.expect("full disks hold up a deletion").expect("full disks refuse a deletion");
        self.mend_all();
        Some(())
    }

    pub(super) fn lull(&mut self) -> Option<()> {
        self.run_state.lull_until.set(self.now() + millis(700));
        self.wait(millis(200));
        Some(())
    }

    pub(super) fn pause_application(&mut self) -> Option<()> {
        let (actor, spell) = (self.rng.usize(..self.actors.len()), self.spell());
        self.pause(Target::Actor(actor), spell * 3 / 2);
        Some(())
    }

    pub(super) fn crash_application(&mut self) -> Option<()> {
        let index = self.rng.usize(..self.actors.len());
        let host = self.actors.get(index).filter(|actor| actor.may_crash())?.app.host();
        if self.rng.bool() {
            host.kill()
        } else {
            host.cut_power()
        }
        self.later(Remedy::Revive(index), millis(1000));
        Some(())
    }

    /// Breaks a node for good, in one of the ways that its peers must tell apart.
    pub(super) fn disable(&mut self, node: u32) {
        self.run_state.disturb(self.now());
        let (target, peers) = (Target::Node(node), self.nodes().filter(|peer| *peer != node).map(Target::Node));
        match self.rng.u8(..7) {
            0 | 1 => drop(self.crash(node, FOREVER)),
            2 => self.pause(target, FOREVER),
            3 => self.hang(node, FOREVER),
            4 => self.isolate(node, FOREVER),
            5 => peers.for_each(|peer| self.block(target, peer, FOREVER)),
            _ => peers.for_each(|peer| self.block(peer, target, FOREVER)),
        }
    }

    /// Kills a node or cuts its power.
    pub(super) fn crash(&mut self, node: u32, downtime: Duration) -> Option<()> {
        self.world.is_running(node).then_some(())?;
        if self.rng.bool() {
            self.world.kill(node)
        } else {
            self.world.cut_power(node)
        }
        self.after(Remedy::Start(node), downtime);
        Some(())
    }

    /// Half of all restarts come before the peers have noticed anything.
    pub(super) fn downtime(&mut self) -> Duration {
        if self.rng.bool() { self.span(millis(10)) } else { self.spell() }
    }

    pub(super) fn isolate(&mut self, node: u32, spell: Duration) {
        self.nodes().filter(|peer| *peer != node).for_each(|peer| self.separate(node, peer, spell));
    }

    pub(super) fn separate(&mut self, a: u32, b: u32, spell: Duration) {
        self.block(Target::Node(a), Target::Node(b), spell);
        self.block(Target::Node(b), Target::Node(a), spell);
    }

    pub(super) fn block(&mut self, from: Target, to: Target, spell: Duration) {
        tracing::info!("{from:?} cannot send to {to:?}");
        self.world.sim().block(self.host(from), self.host(to));
        self.after(Remedy::Unblock(from, to), spell);
    }

    pub(super) fn hang(&mut self, node: u32, spell: Duration) {
        tracing::info!("the disk of node {node} hangs");
        self.world.host(node).hang_disk(true);
        self.after(Remedy::Unhang(node), spell);
    }

    fn pause(&mut self, target: Target, spell: Duration) {
        tracing::info!("{target:?} is paused");
        self.host(target).pause();
        self.after(Remedy::Resume(target), spell);
    }

    /// From one host to another, of which at least one is a node.
    fn any_link(&mut self) -> (Target, Target) {
        let node = self.any_node();
        let peer = self.shuffled_nodes().into_iter().find(|peer| *peer != node).filter(|_| self.rng.u8(..3) > 0);
        let other = peer.map_or_else(|| Target::Actor(self.rng.usize(..self.actors.len())), Target::Node);
        if self.rng.bool() { (Target::Node(node), other) } else { (other, Target::Node(node)) }
    }
}
