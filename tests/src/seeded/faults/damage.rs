//! Faults that take data from a disk. Unless the run is reckless, a good copy of every entry is left.

use std::path::PathBuf;
use std::time::Duration;

use corelog_runtime::SECTOR;

use super::files::is_log;
use super::{Nemesis, Remedy, Target};
use crate::millis;
use crate::seeded::workload::{Actor, PATIENT};

/// How many disk operations may lie between a block and its mark, when a new file has to be made first.
const OPERATIONS_TO_MARK: u32 = 16;
/// How long a fault waits for the cluster to get well.
const CALMING: Duration = millis(1500);

impl Nemesis<'_> {
    pub(super) fn wipe(&mut self) -> Option<()> {
        let (node, downtime) = (self.damageable_node()?, self.downtime());
        self.replace_disk(node)?;
        self.after(Remedy::Start(node), downtime);
        Some(())
    }

    /// One node always keeps its disk, or the others would rightly found a new cluster.
    pub(super) fn replace_disk(&mut self, node: u32) -> Option<()> {
        self.nodes().any(|other| other != node && !self.wiped.contains(&other)).then_some(())?;
        self.world.wipe(node);
        self.world.take_errors(node);
        self.world.host(node).set_disk_capacity(1 << 40);
        self.wiped.insert(node);
        self.rotten.remove(&node);
        Some(())
    }

    pub(super) fn rot(&mut self) -> Option<()> {
        let node = self.damageable_node()?;
        self.flip_bits(node)?;
        if self.rng.bool() {
            let downtime = self.downtime();
            self.crash(node, downtime);
        }
        Some(())
    }

    pub(super) fn damage_last_holder(&mut self) -> Option<()> {
        self.strand_victim(
            |this, victim| if this.rng.bool() { this.flip_bits(victim) } else { this.replace_disk(victim) },
        )
    }

    /// Damages records on another node than the victim. All replicas have them, so a third keeps a good copy.
    pub(super) fn rot_second_node(&mut self) -> Option<()> {
        let victim = self.victim()?;
        let node = self.nodes().find(|node| *node != victim).filter(|_| self.run_state.plan.operations.is_empty())?;
        let word = self.run_state.model.borrow().records.last_acknowledged()?;
        self.await_calm()?;
        self.flip_word(node, &word)?;
        self.damaged_records.insert(node);
        self.flip_bits(victim)
    }

    /// Damages a record that has just been acknowledged, before any mark covers it.
    pub(super) fn rot_last_write(&mut self) -> Option<()> {
        let rot = |this: &mut Self, node| {
            let word = this.run_state.model.borrow().records.last_acknowledged()?;
            this.world.kill(node);
            this.flip_word(node, &word)?;
            this.rotten.insert(node);
            Some(())
        };
        if !self.run_state.plan.reckless {
            return self.strand_victim(rot);
        }
        self.await_ack()?;
        self.run_state.model.borrow_mut().records.allow_lost_writes();
        let hit = self.nodes().filter(|node| self.world.is_running(*node) && rot(self, *node).is_some());
        (hit.count() > 0).then_some(())
    }

    /// Waits until every replica is in sync and its blocks are marked, with no other fault at work.
    pub(super) fn await_calm(&mut self) -> Option<()> {
        self.mend_all();
        let actor = Actor::new(&self.run_state, self.world.add_application(), &mut self.rng);
        self.run(CALMING, async move { actor.await_in_sync(&actor.connect(PATIENT).await).await })?;
        self.await_marks();
        self.remedies.is_empty().then_some(())
    }

    /// Records are committed on a bare majority. The victim is one of those nodes and is damaged, and the others go
    /// down. It comes back beside those that never had the records.
    pub(super) fn strand_victim(&mut self, damage: impl FnOnce(&mut Self, u32) -> Option<()>) -> Option<()> {
        let victim = self.victim()?;
        let mut holders: Vec<_> = self.shuffled_nodes().into_iter().filter(|node| *node != victim).collect();
        let behind = holders.split_off(holders.len() / 2);
        behind.iter().for_each(|&node| self.isolate(node, millis(1500)));
        self.await_ack()?;
        self.await_ack()?;
        damage(self, victim)?;
        for node in holders {
            self.crash(node, millis(1000));
        }
        self.crash(victim, Duration::ZERO);
        self.after(Remedy::Start(victim), Duration::ZERO);
        let nodes: Vec<_> = self.nodes().collect();
        for (from, to) in nodes.iter().flat_map(|&from| nodes.iter().map(move |&to| (from, to))) {
            let remedy = Remedy::Unblock(Target::Node(from), Target::Node(to));
            self.remedies.entry(remedy).and_modify(|at| *at = Duration::ZERO);
        }
        self.wait(millis(600));
        Some(())
    }

    pub(super) fn damageable_node(&mut self) -> Option<u32> {
        if self.run_state.plan.reckless { Some(self.shuffled_nodes()[0]) } else { self.victim() }
    }

    pub(super) fn victim(&self) -> Option<u32> {
        self.nodes().find(|node| *node == self.run_state.plan.victim)
    }

    /// Damages bytes that are on the disk now, once a mark covers them.
    fn flip_bits(&mut self, node: u32) -> Option<()> {
        let troubles =
            [Remedy::Resume(Target::Node(node)), Remedy::Unhang(node), Remedy::MendDisk(node), Remedy::FreeDisk(node)];
        let troubled = troubles.iter().chain([&Remedy::SpeedDisks]).any(|remedy| self.remedies.contains_key(remedy));
        (!troubled && self.world.is_ready(node)).then_some(())?;
        let spots: Vec<_> = (0..self.rng.u8(1..4)).filter_map(|_| self.written_byte(node)).collect();
        let (world, host) = (self.world, self.world.host(node));
        (!self.wait_until(self.time_to_mark(), || !world.is_running(node))).then_some(())?;
        let is_left = |(path, position): &(PathBuf, u64)| host.file_size(path).is_ok_and(|size| *position < size);
        for (path, position) in spots.into_iter().filter(is_left) {
            tracing::info!("a bit flips at byte {position} of {} on node {node}", path.display());
            host.flip_bit(&path, position);
            self.rotten.insert(node);
        }
        Some(())
    }

    fn time_to_mark(&self) -> Duration {
        let plan = &self.run_state.plan;
        plan.tuning.store.idle_mark_after + OPERATIONS_TO_MARK * *plan.disk_latency.end()
    }

    fn await_marks(&mut self) {
        self.wait(self.time_to_mark());
    }

    /// Flips a bit of a record's value in each of a node's log files that has it.
    fn flip_word(&mut self, node: u32, word: &[u8]) -> Option<()> {
        let (host, mut flipped) = (self.world.host(node), None);
        for path in host.files().into_iter().filter(|path| is_log(path)) {
            if let Some(position) = memchr::memmem::find(&host.read_file(&path).ok()?, word) {
                tracing::info!("a bit flips at byte {position} of {} on node {node}", path.display());
                host.flip_bit(&path, position as u64);
                flipped = Some(());
            }
        }
        flipped
    }

    /// A byte that is not padding. The newest are picked most often, since recovery reads those.
    fn written_byte(&mut self, node: u32) -> Option<(PathBuf, u64)> {
        let host = self.world.host(node);
        let mut files = host.files();
        let recent = self.rng.bool();
        if recent {
            let directory = self.rng.choice(&files)?.parent()?.to_owned();
            files.retain(|path| path.parent() == Some(&directory) && is_log(path));
            files.drain(..files.len().saturating_sub(2));
        }
        let path = self.rng.choice(files)?;
        let bytes = host.read_file(&path).ok()?;
        let end = bytes.chunks(SECTOR).rposition(|sector| sector != &[0; SECTOR][..sector.len()])? * SECTOR + SECTOR;
        let start = if recent { end.saturating_sub(12 * SECTOR) } else { 0 };
        let written: Vec<_> = (start..end.min(bytes.len())).filter(|position| bytes[*position] != 0).collect();
        Some((path, self.rng.choice(written)? as u64))
    }
}
