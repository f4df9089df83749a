//! Faults that take data from a disk. Unless the run is reckless they all hit one node, so a minority of every group.

use std::path::PathBuf;
use std::time::Duration;

use corelog_runtime::SECTOR;

use super::{Director, Remedy, Target};
use crate::seeded::plan::millis;

/// How many disk operations may lie between a block and its mark, when a new file has to be made first.
const OPERATIONS_TO_MARK: u32 = 16;

impl Director<'_> {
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

    /// Records are committed on a bare majority. One of those nodes is damaged, and the others go down.
    pub(super) fn damage_last_holder(&mut self) -> Option<()> {
        let victim = self.victim()?;
        let mut holders: Vec<_> = self.shuffled_nodes().into_iter().filter(|node| *node != victim).collect();
        let behind = holders.split_off(holders.len() / 2);
        behind.iter().for_each(|&node| self.isolate(node, millis(1500)));
        self.await_ack()?;
        self.await_ack()?;
        if self.rng.bool() {
            self.flip_bits(victim)?
        } else {
            self.replace_disk(victim)?
        }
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

    fn damageable_node(&mut self) -> Option<u32> {
        if self.stage.plan.reckless { Some(self.shuffled_nodes()[0]) } else { self.victim() }
    }

    fn victim(&self) -> Option<u32> {
        self.nodes().find(|node| *node == self.stage.plan.victim)
    }

    /// Damages bytes that are on the disk now, once a mark covers them. Sooner, a crash would make it a torn write.
    fn flip_bits(&mut self, node: u32) -> Option<()> {
        let troubles =
            [Remedy::Resume(Target::Node(node)), Remedy::Unhang(node), Remedy::MendDisk(node), Remedy::FreeDisk(node)];
        let troubled = troubles.iter().chain([&Remedy::SpeedDisks]).any(|remedy| self.remedies.contains_key(remedy));
        (!troubled && self.world.is_ready(node)).then_some(())?;
        let spots: Vec<_> = (0..self.rng.u8(1..4)).filter_map(|_| self.written_byte(node)).collect();
        let (plan, host) = (&self.stage.plan, self.world.host(node));
        let marked_after = plan.tuning.store.idle_mark_after + OPERATIONS_TO_MARK * *plan.disk_latency.end();
        let world = self.world;
        (!self.wait_until(marked_after, || !world.is_running(node))).then_some(())?;
        let is_left = |(path, position): &(PathBuf, u64)| host.file_size(path).is_ok_and(|size| *position < size);
        for (path, position) in spots.into_iter().filter(is_left) {
            tracing::info!("a bit flips at byte {position} of {} on node {node}", path.display());
            host.flip_bit(&path, position);
            self.rotten.insert(node);
        }
        Some(())
    }

    /// A byte that is not padding. The newest are picked most often, since recovery reads those.
    fn written_byte(&mut self, node: u32) -> Option<(PathBuf, u64)> {
        let host = self.world.host(node);
        let mut files = host.files();
        let recent = self.rng.bool();
        if recent {
            let directory = self.rng.choice(&files)?.parent()?.to_owned();
            files.retain(|path| path.parent() == Some(&directory) && path.extension().is_some_and(|it| it == "log"));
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
