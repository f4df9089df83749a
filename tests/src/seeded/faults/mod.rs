//! Breaking the cluster, and mending it later.

mod actions;
mod aimed;
mod damage;
mod files;
mod kinds;
mod plain;
mod upheavals;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::sim::Host;
use fastrand::Rng;

pub(super) use self::kinds::Fault;
use super::fleet::HostAction;
use super::plan::{pick, span};
use super::run_state::RunState;
use super::workload::ActorHandle;
use crate::trace::{self, Sighting};
use crate::{World, millis};

/// A host that a fault can touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Node(u32),
    Actor(usize),
}

/// What ends a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Remedy {
    Start(u32),
    Revive(usize),
    Resume(Target),
    Unblock(Target, Target),
    Undelay(Target, Target),
    Unhang(u32),
    MendDisk(u32),
    FreeDisk(u32),
    SpeedDisks,
    SpeedDisk(u32),
    Unthrottle(u32),
    /// By so many milliseconds.
    SetClock(u32, i64),
}

/// Brings about a run's faults. All time passes through it, so that remedies come when they are due.
pub(super) struct Nemesis<'a> {
    pub world: &'a World,
    pub run_state: Rc<RunState>,
    pub actors: Vec<ActorHandle>,
    pub rng: Rng,
    remedies: BTreeMap<Remedy, Duration>,
    wiped: BTreeSet<u32>,
    /// The nodes that may have lost anything, and may have to stop for it.
    rotten: BTreeSet<u32>,
    /// Those that have lost only records, of which others have copies.
    damaged_records: BTreeSet<u32>,
    has_stayed_full: bool,
    /// The nodes whose writes were made to fail since they last started.
    failing: BTreeSet<u32>,
    /// Who won each term of each group.
    elected: BTreeMap<String, u32>,
}

impl<'a> Nemesis<'a> {
    pub fn new(world: &'a World, run_state: Rc<RunState>, actors: Vec<ActorHandle>, rng: Rng) -> Self {
        let (remedies, wiped, rotten, damaged_records, has_stayed_full, failing, elected) = Default::default();
        Self {
            world,
            run_state,
            actors,
            rng,
            remedies,
            wiped,
            rotten,
            damaged_records,
            has_stayed_full,
            failing,
            elected,
        }
    }

    /// Lets the run's faults loose for as long as its plan says.
    pub fn storm(&mut self) {
        let run_state = self.run_state.clone();
        let end = self.now() + run_state.plan.storm;
        self.read_clocks();
        self.wait(millis(100));
        while self.now() < end {
            if let Some(&fault) = self.rng.choice(&run_state.plan.faults) {
                tracing::info!("fault: {fault:?}");
                run_state.disturb(self.now());
                if self.strike(fault).is_some() {
                    run_state.count(format!("fault: {fault:?}"));
                }
            }
            let gap = self.span(run_state.plan.fault_gap);
            self.wait(gap);
        }
    }

    /// Heals a bare majority and the applications, and leaves the other nodes broken. Returns the majority.
    pub fn heal_majority(&mut self) -> Vec<u32> {
        let mut nodes = self.shuffled_nodes();
        nodes.sort_by_key(|node| self.wiped.contains(node) || self.rotten.contains(node));
        self.run_state.fleet.borrow_mut().on_hold = true;
        let others = nodes.split_off(nodes.len() - self.dispensable());
        let is_out = |target| matches!(target, Target::Node(node) if others.contains(&node));
        let stays = |remedy: &Remedy| match *remedy {
            Remedy::Start(node) | Remedy::Unhang(node) | Remedy::MendDisk(node) => others.contains(&node),
            Remedy::Resume(target) => is_out(target),
            Remedy::Unblock(from @ Target::Node(_), to @ Target::Node(_)) => is_out(from) || is_out(to),
            _ => false,
        };
        let (staying, due): (Vec<_>, Vec<_>) = self.remedies.keys().partition(|remedy| stays(remedy));
        due.into_iter().for_each(|remedy| self.mend(remedy));
        self.remedies.extend(staying.into_iter().map(|remedy| (remedy, Duration::MAX)));
        if self.rng.bool() {
            // What fails while every group sleeps must be noticed without any traffic.
            self.run_state.lull_until.set(self.now() + millis(800));
            self.wait(millis(700));
        }
        others.into_iter().for_each(|node| self.disable(node));
        tracing::info!("nodes {nodes:?} are healed");
        nodes
    }

    /// How many nodes the metadata group can do without. While nodes join or leave, it may have only three voters.
    fn dispensable(&self) -> usize {
        let plan = &self.run_state.plan;
        let voters = plan.founders.min(plan.shards.len() as u32 - u32::from(plan.leaver().is_some()));
        (voters as usize - 1) / 2 - usize::from(self.run_state.fleet.borrow().has_lost_one)
    }

    /// The machines in service.
    pub fn nodes(&self) -> impl Iterator<Item = u32> + use<> {
        self.run_state.fleet.borrow().in_service.clone().into_iter()
    }

    pub fn heal_all(&mut self) {
        self.run_state.fleet.borrow_mut().on_hold = false;
        tracing::info!("all is healed");
        self.mend_all();
    }

    /// Lets the cluster get well, and then cuts the link between two nodes. Returns those.
    pub fn heal_all_but_a_link(&mut self) -> Option<[u32; 2]> {
        self.await_calm()?;
        let a = self.any_node();
        let b = self.shuffled_nodes().into_iter().find(|node| *node != a).expect("there are three nodes");
        self.run_state.disturb(self.now());
        self.separate(a, b, plain::FOREVER);
        Some([a, b])
    }

    fn mend_all(&mut self) {
        while let Some((&remedy, _)) = self.remedies.first_key_value() {
            self.mend(remedy);
        }
    }

    /// Whether a node's disk has lost anything in this run.
    pub fn is_damaged(&self, node: u32) -> bool {
        self.wiped.contains(&node) || self.rotten.contains(&node) || self.damaged_records.contains(&node)
    }

    /// Gives the scrub the time for a whole pass, if there is anything to find.
    pub fn await_scrub(&mut self) {
        if !self.rotten.is_empty() || !self.damaged_records.is_empty() {
            let plan = &self.run_state.plan;
            self.wait(plan.tuning.store.scrub_pause + 1000 * *plan.disk_latency.end());
        }
    }

    pub fn wait(&mut self, duration: Duration) {
        self.wait_until(duration, || false);
    }

    /// Lets time pass until `condition` holds, or for `limit`. Tells whether it holds.
    pub fn wait_until(&mut self, limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
        let end = self.now() + limit;
        loop {
            let due = self.remedies.values().copied().fold(end.min(self.now() + millis(50)), Duration::min);
            let holds = self.world.sim().run_until(&mut condition, due.saturating_sub(self.now()));
            self.supervise();
            if holds || self.now() >= end {
                return holds;
            }
        }
    }

    /// Runs `task` on a host that no fault touches, for at most `limit`.
    pub fn run<T: 'static>(&mut self, limit: Duration, task: impl Future<Output = T> + 'static) -> Option<T> {
        let io = self.world.io();
        let job = self.world.spawn(async move { crate::within(&io, limit, task).await });
        self.wait_until(limit + millis(1), || job.is_done());
        job.into_output().flatten()
    }

    fn supervise(&mut self) {
        for Sighting { node, name, fields } in trace::take_sightings() {
            if name == "elected" {
                let first = *self.elected.entry(fields.clone()).or_insert(node);
                assert_eq!(first, node, "two nodes have led with{fields}");
            } else if name == "an election waits because of doubts" {
                self.run_state.doubted_at.set(self.now());
            }
        }
        self.do_host_action();
        for node in self.nodes() {
            if !self.world.is_running(node) && !self.remedies.contains_key(&Remedy::Start(node)) {
                self.later(Remedy::Start(node), millis(300));
            }
        }
        let now = self.now();
        let due: Vec<_> = self.remedies.iter().filter(|(_, at)| **at <= now).map(|(remedy, _)| *remedy).collect();
        due.into_iter().for_each(|remedy| self.mend(remedy));
    }

    fn mend(&mut self, remedy: Remedy) {
        tracing::info!("remedy: {remedy:?}");
        self.remedies.remove(&remedy);
        let (world, sim) = (self.world, self.world.sim());
        match remedy {
            Remedy::Start(node) => self.start(node),
            Remedy::Revive(actor) => self.actors[actor].revive(&self.run_state, &mut self.rng),
            Remedy::Resume(target) => self.host(target).resume(),
            Remedy::Unblock(from, to) => sim.unblock(self.host(from), self.host(to)),
            Remedy::Undelay(from, to) => sim.set_link_delay(self.host(from), self.host(to), Duration::ZERO),
            Remedy::Unhang(node) => world.host(node).hang_disk(false),
            Remedy::MendDisk(node) => world.host(node).fail_writes(false),
            Remedy::FreeDisk(node) => world.host(node).set_disk_capacity(1 << 40),
            Remedy::SetClock(node, by) => world.host(node).jump_clock(by),
            Remedy::SpeedDisk(node) => world.host(node).delay_disk(Duration::ZERO),
            Remedy::Unthrottle(node) => world.host(node).throttle(None),
            Remedy::SpeedDisks => sim.set_disk_latency(self.run_state.plan.disk_latency.clone()),
        }
    }

    /// Starts a node that is down, as an operator would after reading why it stopped.
    fn start(&mut self, node: u32) {
        if self.world.is_running(node) || !self.nodes().any(|other| other == node) {
            return;
        }
        if let Some(error) = self.world.take_errors(node).first() {
            if self.retire_if_removed(node, error) {
                return;
            }
            self.run_state.count("node: stops with an error");
            // A new directory has no reserve yet.
            let is_new = self.wiped.contains(&node) || node > self.run_state.plan.founders;
            let lacks_room = is_new && error.to_string().contains("No space left");
            if !self.failing.contains(&node) && !lacks_room {
                assert!(self.rotten.contains(&node), "node {node} has stopped for no fault of its disk: {error}");
                self.replace_disk(node);
            }
        }
        if !self.remedies.contains_key(&Remedy::MendDisk(node)) {
            self.failing.remove(&node);
        }
        self.world.start(node);
        self.run_state.fleet.borrow_mut().action.take_if(|action| *action == HostAction::AwaitStart(node));
    }

    /// Has a remedy come within `most`, unless it is already on its way.
    fn later(&mut self, remedy: Remedy, most: Duration) {
        let at = self.now() + self.span(most);
        self.remedies.entry(remedy).or_insert(at);
    }

    /// Has a remedy come after `delay`, and no sooner.
    fn after(&mut self, remedy: Remedy, delay: Duration) {
        self.remedies.insert(remedy, self.now().saturating_add(delay));
    }

    fn host(&self, target: Target) -> &Host {
        match target {
            Target::Node(node) => self.world.host(node),
            Target::Actor(actor) => self.actors[actor].app.host(),
        }
    }

    fn now(&self) -> Duration {
        self.world.now()
    }

    fn span(&mut self, most: Duration) -> Duration {
        span(&mut self.rng, most)
    }

    /// How long a fault lasts: mostly long enough to be noticed.
    fn spell(&mut self) -> Duration {
        let most = pick(&mut self.rng, &[50, 600, 600, 1500]);
        millis(self.rng.u64(most / 4..most))
    }

    fn shuffled_nodes(&mut self) -> Vec<u32> {
        let mut nodes: Vec<_> = self.nodes().collect();
        self.rng.shuffle(&mut nodes);
        nodes
    }
}
