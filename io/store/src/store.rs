//! The store as its host sees it.

use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use corelog_runtime::{Doorbell, Io};

use crate::context::Context;
use crate::damage::LogRange;
use crate::format::file::Name;
use crate::logs::Log;
use crate::parts::Parts;
use crate::read::Query;
use crate::repair::Repair;
use crate::stage::Stage;
use crate::writer::Writer;
use crate::{
    Base, Config, Damage, Entry, Event, LogId, MAX_INDEX, MAX_PAYLOAD, MAX_SNAPSHOT, MAX_STATE, Read, ReadFrom,
    RecoveredLog, Result, Round, Snapshot, Stats, StoreError, monitor, read, reclaim, recover, scrub,
};

/// Many logs in one append-only sequence of files.
///
/// No method waits. The store runs its I/O in tasks of its own and rings the host's bell when one ends. The host then
/// drains [`Store::poll`], makes its changes, and calls [`Store::flush`].
///
/// Changes show in reads at once, and are staged into the next block. A block is recovered whole or not at all, but for
/// a [`RecoveredLog::doubtful`] tail, and only if all before it are.
/// A change that breaks a rule stated here is the host's bug, and panics.
pub struct Store<I: Io> {
    parts: Rc<Parts<I>>,
    stage: Stage,
    /// The last round that the host was told is durable.
    reported: Round,
    /// Accepted losses that are too large for one block, each with the epoch of its log.
    losses: VecDeque<(LogRange, Option<u64>)>,
}

impl<I: Io> Store<I> {
    /// Recovers the store in `dir`, or creates it. Everything returned is durable, and the logs come in order.
    ///
    /// The exception is the truncation of a log with a [`RecoveredLog::doubtful`] tail, which is staged. What the host
    /// stages before its first [`Store::flush`] shares that block, and until it is durable each opening finds the same
    /// doubt.
    ///
    /// It also opens on a full disk. The caller makes sure that no other store uses the directory.
    pub async fn open(io: I, dir: &Path, config: Config, bell: Doorbell) -> Result<(Self, Vec<RecoveredLog>)> {
        let (parts, pending) = recover::load(io, dir, false, config, bell).await?;
        let doubtful = |id| pending.doubts.get(&id).map(|doubt| doubt.tail);
        let logs = parts.ctx.logs.borrow().after(None).map(|(id, log)| log.meta.recovered(id, doubtful(id))).collect();
        let mut stage = Stage::default();
        pending.doubts.iter().for_each(|(id, doubt)| stage.truncate(*id, doubt.extent.first_index));
        let reported = Round(parts.writer.borrow().durable_round);
        // From here on there may be tasks, which end when this is dropped.
        let store = Self { parts, stage, reported, losses: VecDeque::new() };
        pending.finish(&store.parts).await?;
        store.parts.ctx.ring_for_damage(&store.parts.ctx.logs.borrow());
        read::remeasure(&store.parts.reads);
        reclaim::start(&store.parts);
        scrub::start(&store.parts);
        store.parts.ctx.disk.io.spawn(monitor::run(store.parts.clone()));
        Ok((store, logs))
    }

    /// Whether `dir` holds any of a store's data. If not, [`Store::open`] would start an empty one.
    pub async fn exists(io: &I, dir: &Path) -> Result<bool> {
        match io.list(dir).await {
            Ok(names) => Ok(names.iter().any(|name| Name::parse(name).is_some())),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(StoreError::io("list", dir)(error)),
        }
    }

    /// False until the disk has had room for the first log file of this opening. The bell rings when it changes.
    ///
    /// From then on [`Store::exists`] holds, also after a power cut.
    pub fn is_established(&self) -> bool {
        self.parts.log_files.open.borrow().is_started()
    }

    /// From now on, and in every later opening, records the newest files in a manifest, so that a store that has lost
    /// one or its end does not open. Only for a node in format 2, since a release without it would let the manifest go
    /// stale.
    pub fn keep_manifest(&mut self) {
        monitor::keep_manifest(&self.parts);
    }

    /// Replaces a log's opaque state, of at most [`MAX_STATE`] bytes. This alone creates a log.
    pub fn set_state(&mut self, log: LogId, state: Bytes) {
        assert!(state.len() <= MAX_STATE, "the state of {log:?} is too large");
        self.parts.ctx.logs.borrow_mut().set_state(log, state.clone());
        self.stage.set_state(log, state);
    }

    /// Whether the entry's offsets follow those of the log. Ask before appending one that came from elsewhere.
    pub fn accepts(&self, log: LogId, entry: &Entry) -> bool {
        self.parts.ctx.logs.borrow().get(log).is_some_and(|log| log.accepts(entry))
    }

    /// Adds the entry that follows the log's last.
    pub fn append(&mut self, log: LogId, entry: Entry) {
        assert!(entry.payload.len() <= MAX_PAYLOAD, "an entry of {log:?} is too large");
        self.parts.ctx.logs.borrow_mut().append(log, entry.clone(), self.next_block());
        self.stage.append(log, entry);
    }

    /// Drops the entry at `from_index`, which is after the log's base, and all later ones.
    pub fn truncate(&mut self, log: LogId, from_index: u64) {
        let mut logs = self.parts.ctx.logs.borrow_mut();
        let meta = &logs.get(log).expect("a log is created before it is truncated").meta;
        assert!(from_index > meta.base.index, "a truncation of {log:?} reaches its base");
        if from_index <= meta.last_index {
            logs.truncate(log, from_index);
            self.stage.truncate(log, from_index);
            drop(logs);
            self.note_deletions();
        }
    }

    /// Discards every entry, and restarts the log after `base` with `snapshot`. Its state stays.
    pub fn install(&mut self, log: LogId, base: Base, snapshot: Snapshot) {
        assert!(snapshot.data.len() <= MAX_SNAPSHOT, "the snapshot of {log:?} is too large");
        assert!(base.index <= snapshot.index, "the snapshot of {log:?} is before its base");
        assert!(snapshot.index <= MAX_INDEX, "the snapshot of {log:?} leaves no room for entries");
        self.parts.ctx.logs.borrow_mut().install(log, base, snapshot.clone());
        self.stage.install(log, base, snapshot);
        self.note_deletions();
    }

    /// Forgets a log, if it exists.
    pub fn remove(&mut self, log: LogId) {
        if self.parts.ctx.logs.borrow_mut().remove(log) {
            self.stage.remove(log);
        }
        self.note_deletions();
    }

    /// Keeps `snapshot` for the next checkpoint, and moves the log's start to after `base` if that is forward.
    ///
    /// Neither is durable before that checkpoint, which a moved start soon makes due. `base` is at most the log's last
    /// entry and the snapshot's index.
    pub fn set_snapshot(&mut self, log: LogId, snapshot: Snapshot, base: Base) {
        assert!(snapshot.data.len() <= MAX_SNAPSHOT, "the snapshot of {log:?} is too large");
        self.parts.ctx.logs.borrow_mut().set_snapshot(log, snapshot, base);
        self.note_deletions();
    }

    /// Starts a checkpoint that includes every change and snapshot so far. Call it after [`Event::CheckpointDue`], and
    /// before a clean stop.
    pub fn checkpoint(&mut self) {
        self.parts.ctx.checkpoints.borrow_mut().request_checkpoint();
        self.parts.checkpointer.start_if_wanted();
    }

    /// Brings the next [`Event::CheckpointDue`] forward, for a snapshot that recovery could not do without. Any number
    /// of calls before a checkpoint begins share it.
    pub fn request_checkpoint_soon(&mut self) {
        self.parts.ctx.checkpoints.borrow_mut().hasten();
        self.parts.ctx.bell.ring();
    }

    /// The round that makes everything staged so far durable. At most [`Store::durable`] if it already is.
    pub fn staged(&self) -> Round {
        Round(if self.stage.is_empty() { self.parts.writer.borrow().last_round } else { self.next_block() })
    }

    /// The last durable round. [`Event::Durable`] may not have reported it yet.
    pub fn durable(&self) -> Round {
        Round(self.parts.writer.borrow().durable_round)
    }

    /// The sequence of the last durable block. Sequences go on from one opening to the next.
    pub fn last_block(&self) -> u64 {
        self.parts.writer.borrow().durable.sequence
    }

    /// The sequence of the last block that a durable mark or cut covers, or 0 until the store is established. No later
    /// opening takes it for a torn write, so a store that opens with less has been rolled back.
    pub fn settled_block(&self) -> u64 {
        self.parts.writer.borrow().settled()
    }

    /// Whether a durable mark covers the round, so that no later opening takes it for a torn write.
    pub fn is_marked(&self, round: Round) -> bool {
        round.0 <= self.settled_block()
    }

    /// Submits what is staged as one block. A small block may wait for the writes in flight, and grows meanwhile.
    pub fn flush(&mut self, now: Duration) {
        let parts = &self.parts;
        if parts.ctx.is_stopped() {
            return;
        }
        let due = parts.writer.borrow().due(&self.stage);
        if due.is_some_and(|due| due <= now) && Writer::submit(&parts.writer, &self.stage, now) {
            self.stage = Stage::default();
        }
        parts.checkpointer.start_if_wanted();
        self.note_deletions();
        if self.stage.is_empty() {
            parts.checkpointer.offer_capture();
            self.continue_losses();
        }
    }

    /// The next thing that has happened. One [`Event::Durable`] may stand for several rounds.
    pub fn poll(&mut self) -> Option<Event> {
        if self.reported < self.durable() {
            self.reported = self.durable();
            return Some(Event::Durable(self.reported));
        }
        if let Some(event) = self.poll_damage() {
            return Some(event);
        }
        let parts = &self.parts;
        let checkpoint_due =
            || parts.ctx.checkpoints.borrow_mut().announce(&parts.ctx.config).then_some(Event::CheckpointDue);
        parts.ctx.take_failure().map(Event::Failed).or_else(|| parts.reads.poll()).or_else(checkpoint_due)
    }

    /// When [`Store::flush`] has work, which may be in the past. `None` if only the bell can bring any.
    pub fn deadline(&self) -> Option<Duration> {
        if self.parts.ctx.is_stopped() {
            return None;
        }
        if self.stage.is_empty() && self.parts.checkpointer.wants_capture() {
            return Some(Duration::ZERO);
        }
        self.parts.writer.borrow().due(&self.stage)
    }

    /// The bytes that are staged or in flight.
    pub fn backlog(&self) -> usize {
        self.stage.bytes() + self.parts.writer.borrow().bytes_in_flight()
    }

    /// Since when the oldest block that is not durable has waited for the disk, or for room on it.
    pub fn writing_since(&self) -> Option<Duration> {
        self.parts.writer.borrow().writing_since()
    }

    /// Since when reads have waited for the disk without any of them ending.
    pub fn reading_since(&self) -> Option<Duration> {
        self.parts.reads.waiting_since()
    }

    /// Whether every change, the last mark and any checkpoint are on the disk. Never true after a failure.
    ///
    /// Reclaiming may be under way. It can be cut short at any point.
    pub fn is_idle(&self) -> bool {
        let parts = &self.parts;
        self.stage.is_empty() && !parts.writer.borrow().owes_mark() && !parts.ctx.has_jobs() && !parts.ctx.is_stopped()
    }

    /// Reads entries up to `through_index`.
    ///
    /// The result is empty only if no entry matches. It may stop well short of `max_bytes`, and exceeds it only when
    /// it is a single entry. It stops before damage, which the read that starts there reports.
    pub fn read(&mut self, log: LogId, from: ReadFrom, through_index: u64, max_bytes: usize) -> Read {
        self.parts.reads.start(Query { log, from, through_index, max_bytes, locating: false })
    }

    /// Like [`Store::read`], but yields only the first entry, with an empty payload and kind 0 or
    /// [`KIND_LOST`](crate::KIND_LOST).
    ///
    /// It reads no data, except an extent of several entries, which is at most 64 KiB. Damage does not fail it: the
    /// damaged entries count as one, with the first index, all the offsets and the latest times among them. Those
    /// offsets may start before the log does.
    pub fn locate(&mut self, log: LogId, from: ReadFrom, through_index: u64) -> Read {
        self.parts.reads.start(Query { log, from, through_index, max_bytes: 0, locating: true })
    }

    /// The payload of a log's entries with records, or 0 if there is no such log.
    ///
    /// After an opening, a moved base, a truncation or a repair it is too high until a few reads in the background have
    /// corrected it. An extent that is damaged counts as a whole.
    pub fn record_bytes(&self, log: LogId) -> u64 {
        self.parts.ctx.logs.borrow().get(log).map_or(0, Log::record_bytes)
    }

    /// The same, unless it has yet to be corrected.
    pub fn exact_record_bytes(&self, log: LogId) -> Option<u64> {
        let logs = self.parts.ctx.logs.borrow();
        (!logs.unmeasured.contains(&log) && logs.measuring != Some(log)).then(|| self.record_bytes(log))
    }

    /// Has [`Store::has_room`] turn false while this much more is free, up to a third of the space for all stores on the
    /// disk. The host can then still write that much in order to delete more.
    pub fn keep_free(&mut self, bytes: u64) {
        self.parts.space.kept_free.set(bytes);
    }

    /// About how much can be written without the reserve.
    pub fn writable_bytes(&self) -> u64 {
        self.parts.ctx.disk.last_free.get().saturating_add(self.parts.log_files.open.borrow().allocated_ahead())
    }

    /// The entries of a log that are known to be damaged, in order, until their repair is durable.
    pub fn damage(&self, log: LogId) -> Vec<Damage> {
        let logs = self.parts.ctx.logs.borrow();
        logs.get(log).map_or_else(Vec::new, |found| logs.damage.describe(log, &found.meta.patches))
    }

    /// Offers a peer's copies of damaged entries, or its placeholders for them, and returns how many were taken.
    ///
    /// Any entries may be offered: those that are not damaged here, or that differ from what the store still knows of
    /// them, are ignored. The rest are staged, and can be read once [`Event::Repaired`] reports them.
    ///
    /// None are taken once a full disk has cost half of the reserve.
    pub fn repair(&mut self, log: LogId, entries: Vec<Entry>) -> usize {
        if self.parts.space.has_room_for_repairs() { self.begin_repair(log).offer(&entries) } else { 0 }
    }

    /// Gives up the damaged entries in a range from [`Store::damage`] or [`Event::Damaged`]. Entries that are not
    /// damaged stay, and so does an extent that the range holds only in part, because its offsets cannot be divided.
    ///
    /// They become placeholders of [`KIND_LOST`](crate::KIND_LOST) with the same indexes and terms. The last one of
    /// each extent covers its offsets, and the others have no records. [`Event::Repaired`] follows.
    pub fn accept_loss(&mut self, log: LogId, first_index: u64, last_index: u64) {
        if !self.begin_repair(log).give_up(first_index, last_index) {
            self.losses.push_back(((log, first_index, last_index), self.parts.ctx.logs.borrow().epoch(log)));
        }
    }

    /// False while less than [`Config::backlog_bytes`] is left beside the reserve, or the disk refuses space, so the
    /// host should refuse new records. The bell rings when it changes.
    ///
    /// Whatever is staged is still written, out of the reserve. When that is gone too, it waits for room.
    pub fn has_room(&self) -> bool {
        self.parts.space.has_room()
    }

    /// False once a full disk has cost a quarter of the reserve. The host should then refuse every write that a client
    /// asks for, such as a commit, unless it deletes something. The rest is for elections and deletions.
    pub fn has_room_for_commits(&self) -> bool {
        self.parts.space.has_room_for_commits()
    }

    /// What the store has done, and how it uses the disk.
    pub fn stats(&self) -> Stats {
        let Context { disk, reclaim, spares, checkpoints, stats, .. } = &*self.parts.ctx;
        let spare_bytes = spares.bytes() + self.parts.log_files.open.borrow().unwritten_bytes();
        let checkpoint = checkpoints.borrow().latest.map_or(0, |latest| latest.file.len);
        Stats {
            disk_bytes: disk.live_len().saturating_add(checkpoint + spare_bytes),
            spare_bytes,
            live_bytes: reclaim.live_bytes.get(),
            free_bytes: disk.last_free.get(),
            ..*stats.borrow()
        }
    }

    fn note_deletions(&self) {
        read::remeasure(&self.parts.reads);
        if let Some(bytes) = self.parts.ctx.logs.borrow_mut().dropped.take() {
            self.parts.ctx.reclaim.count_deletion(bytes, self.parts.ctx.disk.io.now());
        }
    }

    /// The cache comes first, so that nothing is given up that memory still has.
    fn begin_repair(&mut self, log: LogId) -> Repair<'_, I> {
        let mut repair = Repair { ctx: &self.parts.ctx, sequence: self.next_block(), stage: &mut self.stage, log };
        repair.rescue_cached();
        repair
    }

    fn continue_losses(&mut self) {
        while self.stage.is_empty()
            && let Some(((log, first_index, last_index), epoch)) = self.losses.pop_front()
        {
            if self.parts.ctx.logs.borrow().epoch(log) == epoch {
                self.accept_loss(log, first_index, last_index);
            }
        }
    }

    fn poll_damage(&mut self) -> Option<Event> {
        if let Some((log, first_index, last_index)) = self.parts.ctx.logs.borrow_mut().damage.next_repaired() {
            self.parts.ctx.stats.borrow_mut().repaired_entries += last_index + 1 - first_index;
            return Some(Event::Repaired { log, first_index, last_index });
        }
        let (log, first_index, last_index) = self.parts.ctx.logs.borrow_mut().damage.next_found()?;
        self.parts.ctx.stats.borrow_mut().damaged_entries += last_index + 1 - first_index;
        self.begin_repair(log);
        Some(Event::Damaged { log, first_index, last_index })
    }

    fn next_block(&self) -> u64 {
        self.parts.writer.borrow().end.sequence + 1
    }
}

impl<I: Io> Drop for Store<I> {
    fn drop(&mut self) {
        self.parts.ctx.stop();
    }
}
