//! Faults that cut, delete or roll back whole files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use corelog_runtime::SECTOR;

use super::{Nemesis, Remedy};
use crate::{DATA_DIR, millis};

/// How long the peers take to learn how far a node has got, and to put that on their disks.
const TIME_TO_REMEMBER: Duration = millis(1500);

impl Nemesis<'_> {
    pub(super) fn cut_file(&mut self) -> Option<()> {
        self.damage_files(|this, node, path| {
            let host = this.world.host(node);
            let bytes = host.read_file(path).ok()?;
            let written = bytes.chunks(SECTOR).rposition(|sector| sector.iter().any(|byte| *byte != 0))? + 1;
            let kept = written.saturating_sub(this.rng.usize(1..=24)) * SECTOR;
            tracing::info!("{} of node {node} is cut to {kept} bytes", path.display());
            host.cut_file(path, kept as u64).ok()
        })
    }

    pub(super) fn delete_file(&mut self) -> Option<()> {
        self.damage_files(|this, node, path| {
            tracing::info!("{} of node {node} is deleted", path.display());
            this.world.host(node).delete_file(path).ok()
        })
    }

    /// Puts back an earlier copy of the victim's directory, of one shard's, or of a log file.
    pub(super) fn roll_back(&mut self) -> Option<()> {
        let victim = self.victim().filter(|_| !self.run_state.plan.reckless)?;
        self.await_calm()?;
        let log = self.rng.choice(self.newest_logs(victim))?;
        let root = self.rng.choice([Path::new(DATA_DIR), log.parent()?, &log])?.to_owned();
        let copy = self.world.host(victim).copy_files(&root);
        // Until a peer has heard of a later block on each shard, nobody can tell the copy from the original.
        let before = self.log_contents(victim, &root);
        self.await_ack()?;
        self.wait(millis(100));
        (self.log_contents(victim, &root) != before).then_some(())?;
        self.wait(TIME_TO_REMEMBER);
        (self.remedies.is_empty() && self.world.is_running(victim)).then_some(())?;
        let restore = move |this: &mut Self, node| {
            this.world.kill(node);
            tracing::info!("{} of node {node} is rolled back", root.display());
            this.world.host(node).roll_back(&copy);
            this.rotten.insert(node);
            Some(())
        };
        if self.rng.bool() { self.strand_victim(restore) } else { restore(self, victim) }
    }

    /// Ends a node, and damages any one of its files or the log files that it was writing.
    fn damage_files(&mut self, damage: impl Fn(&mut Self, u32, &Path) -> Option<()>) -> Option<()> {
        let is_aimed = !self.run_state.plan.reckless && self.rng.bool();
        let strike = |this: &mut Self, node| {
            this.world.is_running(node).then(|| this.world.kill(node))?;
            let any = this.rng.choice(this.world.host(node).files());
            let paths = if is_aimed || this.rng.bool() { this.newest_logs(node) } else { Vec::from_iter(any) };
            this.rotten.insert(node);
            (paths.iter().filter_map(|path| damage(this, node, path)).count() > 0).then_some(())
        };
        if is_aimed {
            return self.strand_victim(strike);
        }
        let (node, downtime) = (self.damageable_node()?, self.downtime());
        strike(self, node)?;
        self.after(Remedy::Start(node), downtime);
        Some(())
    }

    /// For each shard, the last log file that has a block.
    fn newest_logs(&self, node: u32) -> Vec<PathBuf> {
        let host = self.world.host(node);
        let has_block = |path: &PathBuf| {
            host.read_file_at(path, 2 * SECTOR as u64, SECTOR).is_ok_and(|bytes| bytes.iter().any(|byte| *byte != 0))
        };
        let mut logs: Vec<_> = host.files().into_iter().filter(|path| is_log(path) && has_block(path)).rev().collect();
        logs.dedup_by(|a, b| a.parent() == b.parent());
        logs
    }

    fn log_contents(&self, node: u32, root: &Path) -> Vec<Vec<u8>> {
        let host = self.world.host(node);
        let logs = host.files().into_iter().filter(|path| is_log(path) && path.starts_with(root));
        logs.filter_map(|path| host.read_file(path).ok()).collect()
    }
}

pub(super) fn is_log(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "log")
}
