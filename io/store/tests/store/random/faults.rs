//! Rot, repairs, accepted losses and a full disk, between the operations of a run.

use std::collections::BTreeSet;
use std::time::Duration;

use corelog_runtime::SECTOR;
use corelog_store::{Entry, KIND_LOST, LogId, Problem};

use super::RandomRun;

/// What a series of runs must reach.
pub const CASES: [&str; 8] =
    ["damage", "repair", "read of damage", "loss", "mend", "no room", "room again", "crash on a full disk"];

fn offsets<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> BTreeSet<u64> {
    let records = entries.into_iter().filter_map(|entry| entry.records);
    records.flat_map(|records| records.first_offset..records.first_offset + u64::from(records.count)).collect()
}

impl RandomRun<'_> {
    pub(super) fn meddle(&mut self) {
        match self.random.u16(..1000) {
            0..40 if !self.disk_is_full => self.rot(),
            40..120 => self.repair(),
            120..140 if !self.disk_is_full => self.lose(),
            140..146 => {
                self.disk_is_full = true;
                self.test.host.set_disk_capacity(self.test.host.disk_usage() + self.random.u64(..100_000));
            }
            146..170 if self.disk_is_full => self.make_room(),
            170..180 if !self.test.store.has_room() => {
                self.reach("crash on a full disk");
                self.crash();
            }
            _ => {}
        }
    }

    /// Runs the host's loop until every write is marked, since rot in one that is not looks like a torn write.
    fn quiesce(&mut self) {
        self.history.push((self.test.store.staged(), self.model.clone()));
        loop {
            while let Some(event) = self.test.store.poll() {
                self.handle(event);
            }
            self.test.flush();
            if self.test.store.is_idle() && self.pending.is_empty() {
                return;
            }
            self.test.sim.run_for(Duration::from_millis(1));
        }
    }

    fn rot(&mut self) {
        self.quiesce();
        let path = self.random.choice(self.test.host.files()).unwrap();
        let position = self.random.u64(..=self.test.host.file_size(&path).unwrap()) / SECTOR as u64 * SECTOR as u64;
        let sector = self.test.host.read_file_at(&path, position, SECTOR).unwrap();
        if sector.iter().all(|byte| *byte == 0) || !self.rotten.insert(path.clone()) {
            return;
        }
        // Recovery cannot tell a refused sector among a recycled file's stale contents from one that hides a write.
        match self.random.u8(..if self.test.config.spare_files == 0 { 3 } else { 2 }) {
            0 => self.test.host.flip_bit(path, position + self.random.u64(..1000)),
            1 => self.test.host.overwrite_file(path, position, &[0xA5; SECTOR]).unwrap(),
            _ => self.test.host.fail_reads(path, position),
        }
    }

    fn open_damage(&self) -> Vec<(LogId, u64, u64)> {
        let all = self.model.keys().flat_map(|id| self.test.store.damage(*id).into_iter().map(|damage| (*id, damage)));
        all.filter(|(_, damage)| !damage.repairing)
            .map(|(id, damage)| (id, damage.first_index, damage.last_index))
            .collect()
    }

    /// Offers entries from around some damage: too few or too many, and at times those of another term.
    fn repair(&mut self) {
        let Some((id, first, last)) = self.random.choice(self.open_damage()) else { return };
        let (first, last) = (self.random.u64(first.saturating_sub(2)..=last), last + 2 - self.random.u64(..3));
        let last = if self.random.bool() { last } else { first };
        let offered = self.model[&id].entries.iter().filter(|entry| (first..=last).contains(&entry.index)).cloned();
        if self.random.u8(..5) == 0 {
            let stale = offered.map(|entry| Entry { term: entry.term + 1, ..entry });
            return assert_eq!(self.test.store.repair(id, stale.collect()), 0);
        }
        let refused = self.test.store.stats().refused_entries;
        self.test.store.repair(id, offered.collect());
        assert_eq!(self.test.store.stats().refused_entries, refused);
    }

    fn lose(&mut self) {
        self.quiesce();
        let Some((id, first, last)) = self.random.choice(self.open_damage()) else { return };
        let old = self.model[&id].after(first - 1)[..=(last - first) as usize].to_vec();
        let damage = self.test.store.damage(id).into_iter().find(|damage| damage.first_index == first).unwrap();
        assert!(damage.has_entries_without_records || old.iter().all(|entry| entry.records.is_some()));
        // The model cannot follow placeholders that claim more, as they may beside a base, a truncation or a repair.
        assert!(offsets(&old).iter().all(|offset| damage.offsets.contains(offset)));
        if !offsets(&old).into_iter().eq(damage.offsets) {
            return self.reach("loss of unknown extent");
        }
        self.test.store.accept_loss(id, first, last);
        self.quiesce();
        let found: Vec<_> = self.read_back(id, first, last).into_iter().map(Option::unwrap).collect();
        for (found, old) in found.iter().zip(&old) {
            assert!(found == old || (found.kind, found.index, found.term) == (KIND_LOST, old.index, old.term));
        }
        assert_eq!(offsets(&found), offsets(&old));
        let entries = &mut self.model.get_mut(&id).unwrap().entries;
        let start = entries.partition_point(|entry| entry.index < first);
        entries[start..start + found.len()].clone_from_slice(&found);
        self.history = vec![(self.test.store.staged(), self.model.clone())];
        self.reach("loss");
    }

    fn make_room(&mut self) {
        let was_full = !self.test.store.has_room();
        self.disk_is_full = false;
        self.test.host.set_disk_capacity(1 << 40);
        if was_full {
            self.reach("no room");
            assert!(self.test.sim.run_until(|| self.test.store.has_room(), Duration::from_secs(1)));
            self.reach("room again");
        }
    }

    /// Once the scrub has looked everywhere and its findings are repaired, no entry is damaged.
    pub(super) fn heal(&mut self) {
        self.make_room();
        self.quiesce();
        self.test.scrub().into_iter().for_each(|event| self.handle(event));
        for (id, log) in &self.model {
            self.test.store.repair(*id, log.entries.clone());
        }
        self.quiesce();
        self.test.checkpoint();
        if self.test.store.stats().mended_sectors > 0 {
            self.reach("mend");
        }
        let report = self.test.inspect();
        assert!(report.failure.is_none() && self.open_damage().is_empty());
        assert!(
            report.findings.iter().all(|finding| !matches!(finding.problem, Problem::Entries { .. })),
            "{report:?}"
        );
        self.rotten.clear();
    }
}
