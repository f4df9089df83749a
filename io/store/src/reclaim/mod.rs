//! The background task that gives space back and erases what was deleted.
//!
//! It works in rounds: take a liveness scan, rewrite the survivors of sparse files, have a checkpoint written that does
//! not list the dead files, wait for their readers, and release them. No file changes before that checkpoint is
//! durable.

mod erase;
mod liveness;
mod output;
mod policy;
mod release;
mod relink;
mod rewrite;
mod roll;
mod timing;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use self::liveness::Liveness;
use self::policy::{Choice, Pressure, RewritePlan};
use crate::context::{Halt, LONGEST_POLL};
use crate::format::SECTOR_LEN;
use crate::parts::Parts;
use crate::space::Space;

struct Reclaimer<I: Io> {
    parts: Rc<Parts<I>>,
    /// The last liveness scan.
    liveness: Liveness,
    /// The live bytes of files that a rewrite could not empty. They are left alone until that number changes.
    stuck: BTreeMap<u32, u64>,
    /// The files that are known to hold nothing beyond their contents.
    trimmed: BTreeSet<u32>,
}

/// What a round does beyond giving space back.
#[derive(Clone, Copy, Default)]
struct Extras {
    /// Rewrites the extents that hold both live and deleted entries.
    cut_extents: bool,
    /// Of the files below this number, rewrites those for which that is cheaper than erasing in place.
    erasing_below: u32,
}

/// Starts the task, which runs until the store stops.
pub(crate) fn start<I: Io>(parts: &Rc<Parts<I>>) {
    timing::set_enough(&parts.space);
    // A first round looks at the files that an earlier process has left.
    let inherited = !parts.ctx.disk.live_files().is_empty();
    if inherited {
        parts.ctx.reclaim.want_round(parts.ctx.disk.io.now());
    }
    let (liveness, stuck, trimmed) = Default::default();
    let mut reclaimer = Reclaimer { parts: parts.clone(), liveness, stuck, trimmed };
    parts.ctx.disk.io.spawn(async move {
        if let Err(Halt::Failed(error)) = reclaimer.serve(inherited).await {
            reclaimer.parts.ctx.fail(error);
        }
    });
}

/// What a copy of the live part of each file would take.
pub(crate) async fn live_bytes<I: Io>(parts: &Parts<I>) -> BTreeMap<String, u64> {
    let files = Liveness::take(parts).await.unwrap_or_default().files;
    files.values().map(|usage| (usage.file.name.text(), usage.live())).collect()
}

impl<I: Io> Reclaimer<I> {
    async fn serve(&mut self, mut inherited: bool) -> Result<(), Halt> {
        let parts = self.parts.clone();
        let (io, reclaim) = (&parts.ctx.disk.io, &parts.ctx.reclaim);
        loop {
            parts.ctx.check_running()?;
            let erasure = reclaim.erasure_due(&parts.ctx.config);
            match erasure.into_iter().chain(timing::round_due(&parts.space)).min() {
                None => reclaim.wake.wait().await,
                Some(due) if due > io.now() => reclaim.wake.wait_until(io, due).await,
                Some(_) if erasure.is_some_and(|due| due <= io.now()) => self.erase().await?,
                Some(_) => {
                    self.round(Extras::default()).await?;
                    // Nothing tells how long ago an earlier process deleted what it has left.
                    if std::mem::take(&mut inherited) {
                        self.trim_all().await?;
                        if self.liveness.holds_deleted() {
                            self.erase().await?;
                        }
                    }
                }
            }
        }
    }

    /// Runs one round, and returns whether it freed any space.
    async fn round(&mut self, extras: Extras) -> Result<bool, Halt> {
        let parts = &self.parts.clone();
        parts.ctx.poll_until(|| parts.log_files.open.borrow().is_started()).await?;
        let overdue = timing::begin_round(&parts.space);
        let mut liveness = Liveness::take(parts).await?;
        let (pressure, room) = Pressure::measure(&parts.space).await?;
        if pressure > Pressure::None
            && policy::should_close(&liveness, &parts.ctx.config, pressure)
            && roll::run(parts).await?
        {
            liveness = Liveness::take(parts).await?;
        }
        // Where space is short, what is dead goes first and makes room for the copies.
        let frees_first = pressure > Pressure::None && liveness.dead().next().is_some() && !extras.cut_extents;
        let choice = Choice { config: &parts.ctx.config, pressure, room, before: &self.liveness, stuck: &self.stuck };
        let mut plan = RewritePlan { cut_extents: extras.cut_extents, ..choice.make(&liveness, extras.erasing_below) };
        let rewrites = !frees_first && (!plan.victims.is_empty() || extras.cut_extents && liveness.has_cut_extents());
        let (mut shortened, mut finished) = (Vec::new(), true);
        if rewrites {
            if let Some(number) = plan.partial {
                let extents = liveness::extents(parts, &[number]).await?.remove(&number).unwrap_or_default();
                plan.victims.insert(number, policy::tail_within(&extents, room));
            }
            parts.ctx.reclaim.is_lagging.set(plan.rest_ratio == 0);
            finished = rewrite::run(parts, &liveness, &plan).await? && !parts.ctx.reclaim.was_hindered();
            parts.ctx.reclaim.is_lagging.set(false);
            if !finished && extras.cut_extents {
                parts.ctx.reclaim.erase_later(parts.ctx.disk.io.now());
            }
            let before = std::mem::replace(&mut liveness, Liveness::take(parts).await?);
            let left: Vec<_> = plan.victims.keys().copied().filter(|number| liveness.live(*number) > 0).collect();
            let unmoved = left.iter().filter(|number| finished && liveness.live(**number) == before.live(**number));
            self.stuck.extend(unmoved.map(|number| (*number, liveness.live(*number))));
            shortened = shorten(parts, &liveness, &left).await?;
        }

        let dead: Vec<_> = liveness.dead().collect();
        let freeing = dead.iter().map(|file| file.len).chain(shortened.iter().map(|(_, bytes)| *bytes));
        let freeing = freeing.fold(0, u64::saturating_add);
        let frees = freeing > 0;
        dead.iter().for_each(|file| parts.ctx.disk.mark_obsolete(file.name.number));
        if frees || rewrites || extras.cut_extents || overdue && parts.ctx.logs.borrow().unsaved {
            checkpoint(parts, freeing).await?;
            drain(parts).await?;
            let blank = parts.ctx.disk.blank_files(parts.ctx.checkpoints.borrow().replay_start());
            for file in dead.into_iter().chain(blank) {
                release::run(&parts.space, file, pressure == Pressure::None).await?;
            }
            for (number, _) in shortened {
                self.trim(number).await?;
            }
            parts.space.refill().await?;
        }
        // A rewrite that ran out of room frees its own copies, which is no reason to try again.
        let gained = frees && finished;
        timing::end_round(&parts.space, &liveness, gained && (plan.more || frees_first), plan.postponed);
        self.trimmed.retain(|number| parts.ctx.disk.live(*number).is_some());
        self.stuck.retain(|number, _| parts.ctx.disk.live(*number).is_some());
        self.liveness = liveness;
        Ok(gained)
    }

    async fn trim_all(&mut self) -> Result<(), Halt> {
        let untrimmed: Vec<_> = self.liveness.closed().filter(|number| !self.trimmed.contains(number)).collect();
        for number in untrimmed {
            self.trim(number).await?;
        }
        Ok(())
    }

    /// Cuts off what follows the contents of a file that is no longer written.
    async fn trim(&mut self, number: u32) -> Result<(), Halt> {
        let Some(live) = self.parts.ctx.disk.live(number) else { return Ok(()) };
        if let Some(handle) = self.parts.ctx.disk.reopen(live).await {
            self.parts.ctx.check_running()?;
            self.parts.manifest.shorten(&handle, live.len).await?;
            self.trimmed.insert(number);
        }
        Ok(())
    }
}

/// Has the next checkpoint end each of these files after its last live extent. Returns those that this shortens, and
/// by how much.
async fn shorten<I: Io>(parts: &Parts<I>, liveness: &Liveness, files: &[u32]) -> Result<Vec<(u32, u64)>, Halt> {
    let files: Vec<_> = files.iter().copied().filter(|number| liveness.holds_extents(*number)).collect();
    let mut shortened = Vec::new();
    for (number, extents) in liveness::extents(parts, &files).await? {
        let Some(end) = extents.last().map(|extent| extent.end.next_multiple_of(SECTOR_LEN)) else { continue };
        if let Some(live) = parts.ctx.disk.live(number).filter(|live| end < live.len) {
            parts.ctx.disk.amend(number, |live| live.len = end);
            shortened.push((number, live.len - end));
        }
    }
    Ok(shortened)
}

/// Waits until a checkpoint that begins after now is durable. `freeing` bytes then come back.
///
/// A checkpoint that waits for room may get it only from later deletions, so those are followed meanwhile.
async fn checkpoint<I: Io>(parts: &Parts<I>, freeing: u64) -> Result<(), Halt> {
    let reclaim = &parts.ctx.reclaim;
    reclaim.freeing.set(freeing);
    let (mut wanted, mut seen, mut dead) = (ask_for_checkpoint(parts, freeing > 0), None, Vec::new());
    loop {
        let is_finished = || parts.ctx.checkpoints.borrow().finished >= wanted;
        let may_help = || parts.space.is_refused() && seen != Some(reclaim.deletions.get());
        parts.ctx.poll_until(|| is_finished() || may_help()).await?;
        if is_finished() {
            break;
        }
        seen = Some(reclaim.deletions.get());
        let (liveness, known) = (Liveness::take(parts).await?, dead.len());
        dead.extend(liveness.dead().inspect(|file| parts.ctx.disk.mark_obsolete(file.name.number)));
        let gains = dead.iter().map(|file| file.len).chain([policy::waste(&liveness)]);
        reclaim.freeing.set(gains.fold(freeing, u64::saturating_add));
        if dead.len() > known {
            wanted = ask_for_checkpoint(parts, true);
        }
    }
    reclaim.freeing.set(0);
    if !dead.is_empty() {
        drain(parts).await?;
    }
    for file in dead {
        release::run(&parts.space, file, false).await?;
    }
    Ok(())
}

/// Returns the checkpoint's number. The request goes through the host, which first refreshes its snapshots.
fn ask_for_checkpoint<I: Io>(parts: &Parts<I>, frees: bool) -> u64 {
    let mut checkpoints = parts.ctx.checkpoints.borrow_mut();
    checkpoints.is_outdated |= frees;
    checkpoints.hasten();
    parts.ctx.bell.ring();
    checkpoints.begun + 1
}

/// Waits for the reads and fixes that have begun.
async fn drain<I: Io>(parts: &Parts<I>) -> Result<(), Halt> {
    let pins = parts.ctx.disk.retire_pins();
    parts.ctx.poll_until(|| pins.strong_count() == 0).await
}

/// Throttles background I/O: after working for a time `t`, it rests for `rest_ratio * t`.
struct Throttle {
    rest_ratio: u32,
    since: Duration,
}

impl Throttle {
    fn new(io: &impl Io, rest_ratio: u32) -> Self {
        Self { rest_ratio, since: io.now() }
    }

    async fn rest<I: Io>(&mut self, space: &Space<I>) -> Result<(), Halt> {
        let io = &space.ctx.disk.io;
        if self.rest_ratio > 0 && space.has_room() && !space.ctx.reclaim.is_pressing(&space.ctx.config) {
            io.sleep_until(io.now() + ((io.now() - self.since) * self.rest_ratio).min(LONGEST_POLL)).await;
        }
        self.since = io.now();
        space.ctx.check_running()
    }
}
