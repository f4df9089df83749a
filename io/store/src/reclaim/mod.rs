//! The background task that gives space back and erases what was deleted.
//!
//! It works in rounds: take a census, rewrite the survivors of sparse files, have a checkpoint written that does not
//! list the dead files, wait for their readers, and release them. No file changes before that checkpoint is durable.

mod census;
mod erase;
mod graft;
mod output;
mod policy;
mod release;
mod rewrite;
mod roll;
mod timing;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use self::census::Census;
use self::policy::{Choice, Pressure};
use crate::context::{Halt, LONGEST_POLL};
use crate::format::SECTOR_LEN;
use crate::parts::Parts;

struct Reclaimer<I: Io> {
    shared: Rc<Parts<I>>,
    /// The last census.
    census: Census,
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
pub(crate) fn start<I: Io>(shared: &Rc<Parts<I>>) {
    let inherited = timing::open(&shared.space);
    let (census, stuck, trimmed) = Default::default();
    let mut reclaimer = Reclaimer { shared: shared.clone(), census, stuck, trimmed };
    shared.ctx.disk.io.spawn(async move {
        if let Err(Halt::Failed(error)) = reclaimer.serve(inherited).await {
            reclaimer.shared.ctx.fail(error);
        }
    });
}

/// What a copy of the live part of each file would take.
pub(crate) async fn live_bytes<I: Io>(shared: &Parts<I>) -> BTreeMap<String, u64> {
    let files = Census::take(shared).await.unwrap_or_default().files;
    files.values().map(|usage| (usage.file.name.text(), usage.live())).collect()
}

impl<I: Io> Reclaimer<I> {
    async fn serve(&mut self, mut inherited: bool) -> Result<(), Halt> {
        let shared = self.shared.clone();
        let (io, demand) = (&shared.ctx.disk.io, &shared.ctx.demand);
        loop {
            shared.ctx.check_running()?;
            let erasure = demand.erasure_due(&shared.ctx.config);
            match erasure.into_iter().chain(timing::round_due(&shared.space)).min() {
                None => demand.wake.wait().await,
                Some(due) if due > io.now() => demand.wake.wait_until(io, due).await,
                Some(_) if erasure.is_some_and(|due| due <= io.now()) => self.erase().await?,
                Some(_) => {
                    self.round(Extras::default()).await?;
                    // Nothing tells how long ago an earlier process deleted what it has left.
                    if std::mem::take(&mut inherited) {
                        self.trim_all().await?;
                        if self.census.holds_deleted() {
                            self.erase().await?;
                        }
                    }
                }
            }
        }
    }

    /// Returns whether it has freed anything.
    async fn round(&mut self, extras: Extras) -> Result<bool, Halt> {
        let shared = &self.shared.clone();
        shared.ctx.poll_until(|| shared.chain.open.borrow().is_started()).await?;
        let overdue = timing::begin_round(&shared.space);
        let mut census = Census::take(shared).await?;
        let (pressure, room) = Pressure::measure(shared).await?;
        if pressure > Pressure::None
            && policy::should_close(&census, &shared.ctx.config, pressure)
            && roll::run(shared).await?
        {
            census = Census::take(shared).await?;
        }
        // Where space is short, what is dead goes first and makes room for the copies.
        let frees_first = pressure > Pressure::None && census.dead().next().is_some() && !extras.cut_extents;
        let choice = Choice { config: &shared.ctx.config, pressure, room, before: &self.census, stuck: &self.stuck };
        let mut plan = choice.make(&census, extras.erasing_below);
        let rewrites = !frees_first && (!plan.victims.is_empty() || extras.cut_extents && census.has_cut_extents());
        let (mut shortened, mut finished) = (Vec::new(), true);
        if rewrites {
            if let Some(number) = plan.partial {
                let extents = census::extents(shared, &[number]).await?.remove(&number).unwrap_or_default();
                plan.victims.insert(number, policy::tail_within(&extents, room));
            }
            shared.ctx.demand.is_lagging.set(plan.ease == 0);
            finished =
                rewrite::run(shared, &census, &plan, extras.cut_extents).await? && !shared.ctx.demand.was_hindered();
            shared.ctx.demand.is_lagging.set(false);
            if !finished && extras.cut_extents {
                shared.ctx.demand.erase_later(shared.ctx.disk.io.now());
            }
            let before = std::mem::replace(&mut census, Census::take(shared).await?);
            let left: Vec<_> = plan.victims.keys().copied().filter(|number| census.live(*number) > 0).collect();
            let unmoved = left.iter().filter(|number| finished && census.live(**number) == before.live(**number));
            self.stuck.extend(unmoved.map(|number| (*number, census.live(*number))));
            shortened = shorten(shared, &census, &left).await?;
        }

        let dead: Vec<_> = census.dead().collect();
        let freeing = dead.iter().map(|file| file.len).chain(shortened.iter().map(|(_, bytes)| *bytes));
        let freeing = freeing.fold(0, u64::saturating_add);
        let frees = freeing > 0;
        dead.iter().for_each(|file| shared.ctx.disk.condemn(file.name.number));
        if frees || rewrites || extras.cut_extents || overdue && shared.ctx.logs.borrow().unsaved {
            checkpoint(shared, freeing).await?;
            drain(shared).await?;
            let blank = shared.ctx.disk.blank_files(shared.ctx.upkeep.borrow().replay_start());
            for file in dead.into_iter().chain(blank) {
                release::run(shared, file, pressure == Pressure::None).await?;
            }
            for (number, _) in shortened {
                self.trim(number).await?;
            }
            shared.space.refill().await?;
        }
        // A rewrite that ran out of room frees its own copies, which is no reason to try again.
        let gained = frees && finished;
        timing::end_round(&shared.space, &census, gained && (plan.more || frees_first), plan.postponed);
        self.trimmed.retain(|number| shared.ctx.disk.live(*number).is_some());
        self.stuck.retain(|number, _| shared.ctx.disk.live(*number).is_some());
        self.census = census;
        Ok(gained)
    }

    async fn trim_all(&mut self) -> Result<(), Halt> {
        let untrimmed: Vec<_> = self.census.closed().filter(|number| !self.trimmed.contains(number)).collect();
        for number in untrimmed {
            self.trim(number).await?;
        }
        Ok(())
    }

    /// Cuts off what follows the contents of a file that is no longer written.
    async fn trim(&mut self, number: u32) -> Result<(), Halt> {
        let Some(live) = self.shared.ctx.disk.live(number) else { return Ok(()) };
        if let Some(handle) = self.shared.ctx.disk.reopen(live).await {
            self.shared.ctx.check_running()?;
            self.shared.manifest.shorten(&handle, live.len).await?;
            self.trimmed.insert(number);
        }
        Ok(())
    }
}

/// Has the next checkpoint end each of these files after its last live extent. Returns those that this shortens, and
/// by how much.
async fn shorten<I: Io>(shared: &Parts<I>, census: &Census, files: &[u32]) -> Result<Vec<(u32, u64)>, Halt> {
    let files: Vec<_> = files.iter().copied().filter(|number| census.holds_extents(*number)).collect();
    let mut shortened = Vec::new();
    for (number, extents) in census::extents(shared, &files).await? {
        let Some(end) = extents.last().map(|extent| extent.end.next_multiple_of(SECTOR_LEN)) else { continue };
        if let Some(live) = shared.ctx.disk.live(number).filter(|live| end < live.len) {
            shared.ctx.disk.amend(number, |live| live.len = end);
            shortened.push((number, live.len - end));
        }
    }
    Ok(shortened)
}

/// Waits until a checkpoint that begins after now is durable. `freeing` bytes then come back.
///
/// A checkpoint that waits for room may get it only from later deletions, so those are followed meanwhile.
async fn checkpoint<I: Io>(shared: &Parts<I>, freeing: u64) -> Result<(), Halt> {
    let demand = &shared.ctx.demand;
    demand.freeing.set(freeing);
    let (mut wanted, mut seen, mut dead) = (ask_for_checkpoint(shared, freeing > 0), None, Vec::new());
    loop {
        let is_finished = || shared.ctx.upkeep.borrow().finished >= wanted;
        let may_help = || shared.space.is_refused() && seen != Some(demand.deletions.get());
        shared.ctx.poll_until(|| is_finished() || may_help()).await?;
        if is_finished() {
            break;
        }
        seen = Some(demand.deletions.get());
        let (census, known) = (Census::take(shared).await?, dead.len());
        dead.extend(census.dead().inspect(|file| shared.ctx.disk.condemn(file.name.number)));
        let gains = dead.iter().map(|file| file.len).chain([policy::waste(&census)]);
        demand.freeing.set(gains.fold(freeing, u64::saturating_add));
        if dead.len() > known {
            wanted = ask_for_checkpoint(shared, true);
        }
    }
    demand.freeing.set(0);
    if !dead.is_empty() {
        drain(shared).await?;
    }
    for file in dead {
        release::run(shared, file, false).await?;
    }
    Ok(())
}

/// Returns its number. It goes through the host, whose snapshots it takes along.
fn ask_for_checkpoint<I: Io>(shared: &Parts<I>, frees: bool) -> u64 {
    let mut upkeep = shared.ctx.upkeep.borrow_mut();
    upkeep.is_outdated |= frees;
    upkeep.hasten();
    shared.ctx.bell.ring();
    upkeep.begun + 1
}

/// Waits for the reads and mends that have begun.
async fn drain<I: Io>(shared: &Parts<I>) -> Result<(), Halt> {
    let pins = shared.ctx.disk.retire_pins();
    shared.ctx.poll_until(|| pins.strong_count() == 0).await
}

/// Leaves the disk to others for a multiple of the time that the work since the last rest took.
struct Pace {
    ease: u32,
    since: Duration,
}

impl Pace {
    fn new(io: &impl Io, ease: u32) -> Self {
        Self { ease, since: io.now() }
    }

    async fn rest<I: Io>(&mut self, shared: &Parts<I>) -> Result<(), Halt> {
        let io = &shared.ctx.disk.io;
        if self.ease > 0 && shared.space.has_room() && !shared.ctx.demand.is_pressing(&shared.ctx.config) {
            io.sleep_until(io.now() + ((io.now() - self.since) * self.ease).min(LONGEST_POLL)).await;
        }
        self.since = io.now();
        shared.ctx.check_running()
    }
}
