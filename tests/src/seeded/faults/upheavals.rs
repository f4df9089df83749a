//! Faults that wait until data is on its way: to another file, or to another node.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use corelog_protocol::messages::Placement;

use super::aimed::AMBUSH;
use super::{Nemesis, Remedy};
use crate::seeded::workload::{LASTING, QUIET};
use crate::{millis, sleep};

/// How often the disks are looked at for a rewrite, and the metadata for a move.
const REWRITE_GLANCE: Duration = millis(4);
const MOVE_GLANCE: Duration = millis(30);

impl Nemesis<'_> {
    /// One node or all lose power, at some point between the start of a rewrite and the removal of what it replaces.
    pub(super) fn cut_power_at_rewrite(&mut self) -> Option<()> {
        let (known, end) = (self.rewritten_files(), self.now() + AMBUSH);
        let node = loop {
            self.wait(REWRITE_GLANCE);
            match self.rewritten_files().difference(&known).next() {
                Some((node, _)) => break *node,
                None => (self.now() < end).then_some(())?,
            }
        };
        (0..self.rng.u8(..12)).for_each(|_| self.wait_a_moment());
        if self.rng.u8(..3) == 0 {
            return self.blackout();
        }
        let downtime = self.downtime();
        self.world.cut_power(node);
        self.after(Remedy::Start(node), downtime);
        Some(())
    }

    fn rewritten_files(&self) -> BTreeSet<(u32, PathBuf)> {
        let files =
            self.nodes().flat_map(|node| self.world.host(node).files().into_iter().map(move |path| (node, path)));
        files.filter(|(_, path)| path.extension().is_some_and(|it| it == "rewritten")).collect()
    }

    /// Where no replica leaves, that is the one which is to lead, and so to send the log.
    pub(super) fn crash_move_source(&mut self) -> Option<()> {
        self.crash_during_move(|placement, _| Some(placement.moving?.from.unwrap_or(placement.replicas[0]).0))
    }

    pub(super) fn crash_move_target(&mut self) -> Option<()> {
        self.crash_during_move(|placement, _| placement.moving?.to.map(|node| node.0))
    }

    pub(super) fn crash_move_leader(&mut self) -> Option<()> {
        self.crash_during_move(|placement, metadata_leader| placement.moving.map(|_| metadata_leader))
    }

    fn crash_during_move(&mut self, choose: fn(&Placement, u32) -> Option<u32>) -> Option<()> {
        let (caller, io) = (self.world.caller(), self.world.io());
        let node = self.run(AMBUSH, async move {
            loop {
                for name in [LASTING, QUIET] {
                    let placements = caller.placements(name).await.ok()?;
                    if let Some(node) = placements.iter().find_map(|placement| choose(placement, caller.served_by())) {
                        return Some(node);
                    }
                }
                sleep(&io, MOVE_GLANCE).await;
            }
        })??;
        (0..self.rng.u8(..6)).for_each(|_| self.wait_a_moment());
        let downtime = self.downtime();
        self.crash(node, downtime)
    }
}
