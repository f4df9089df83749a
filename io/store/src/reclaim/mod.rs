//! The background task that gives space back and erases what was deleted.
//!
//! It works in rounds: take a census, rewrite the survivors of sparse files, have a checkpoint written that does not
//! list the dead files, wait for their readers, and release them. No file changes before that checkpoint is durable.

mod census;
mod demand;
mod erase;
mod graft;
mod output;
mod policy;
mod rewrite;
pub(crate) mod spares;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use corelog_runtime::Io;

use self::census::Census;
pub(crate) use self::demand::{Demand, note_deletions};
use self::policy::{Choice, Pressure};
use crate::format::SECTOR_LEN;
use crate::shared::Shared;
use crate::{StoreError, chain, manifest, space};

/// The longest pause between two looks at something that is waited for.
const LONGEST_POLL: Duration = Duration::from_millis(250);

/// Why the task ends.
pub(crate) enum Halt {
    Stopped,
    Failed(StoreError),
}

impl From<StoreError> for Halt {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

struct Reclaimer<I: Io> {
    shared: Rc<Shared<I>>,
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
pub(crate) fn start<I: Io>(shared: &Rc<Shared<I>>) {
    let inherited = shared.demand.open(shared);
    let (census, stuck, trimmed) = Default::default();
    let mut reclaimer = Reclaimer { shared: shared.clone(), census, stuck, trimmed };
    shared.disk.io.spawn(async move {
        if let Err(Halt::Failed(error)) = reclaimer.serve(inherited).await {
            reclaimer.shared.fail(error);
        }
    });
}

/// What a copy of the live part of each file would take.
pub(crate) async fn live_bytes<I: Io>(shared: &Shared<I>) -> BTreeMap<String, u64> {
    let files = Census::take(shared).await.unwrap_or_default().files;
    files.values().map(|usage| (usage.file.name.text(), usage.live())).collect()
}

impl<I: Io> Reclaimer<I> {
    async fn serve(&mut self, mut inherited: bool) -> Result<(), Halt> {
        let shared = self.shared.clone();
        let (io, demand) = (&shared.disk.io, &shared.demand);
        loop {
            go_on(&shared)?;
            let erasure = demand.erasure_due(&shared.config);
            match erasure.into_iter().chain(demand.round_due(&shared)).min() {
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
        until(shared, || shared.writer.borrow().chain.is_started()).await?;
        let overdue = shared.demand.begin_round(shared);
        let mut census = Census::take(shared).await?;
        let (pressure, room) = Pressure::measure(shared).await?;
        if pressure > Pressure::None
            && policy::should_close(&census, &shared.config, pressure)
            && chain::roll(shared).await?
        {
            census = Census::take(shared).await?;
        }
        // Where space is short, what is dead goes first and makes room for the copies.
        let frees_first = pressure > Pressure::None && census.dead().next().is_some() && !extras.cut_extents;
        let choice = Choice { config: &shared.config, pressure, room, before: &self.census, stuck: &self.stuck };
        let mut plan = choice.make(&census, extras.erasing_below);
        let rewrites = !frees_first && (!plan.victims.is_empty() || extras.cut_extents && census.has_cut_extents());
        let (mut shortened, mut finished) = (Vec::new(), true);
        if rewrites {
            if let Some(number) = plan.partial {
                let extents = census::extents(shared, &[number]).await?.remove(&number).unwrap_or_default();
                plan.victims.insert(number, policy::tail_within(&extents, room));
            }
            shared.demand.is_lagging.set(plan.ease == 0);
            finished = rewrite::run(shared, &census, &plan, extras.cut_extents).await? && !shared.demand.was_hindered();
            shared.demand.is_lagging.set(false);
            if !finished && extras.cut_extents {
                shared.demand.erase_later(shared.disk.io.now());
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
        dead.iter().for_each(|file| shared.disk.condemn(file.name.number));
        if frees || rewrites || extras.cut_extents || overdue && shared.logs.borrow().unsaved {
            checkpoint(shared, freeing).await?;
            drain(shared).await?;
            let blank = shared.disk.blank_files(shared.upkeep.borrow().replay_start());
            for file in dead.into_iter().chain(blank) {
                spares::release(shared, file, pressure == Pressure::None).await?;
            }
            for (number, _) in shortened {
                self.trim(number).await?;
            }
            space::refill(shared).await?;
        }
        // A rewrite that ran out of room frees its own copies, which is no reason to try again.
        let gained = frees && finished;
        shared.demand.end_round(shared, &census, gained && (plan.more || frees_first), plan.postponed);
        self.trimmed.retain(|number| shared.disk.live(*number).is_some());
        self.stuck.retain(|number, _| shared.disk.live(*number).is_some());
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
        let Some(live) = self.shared.disk.live(number) else { return Ok(()) };
        if let Some(handle) = self.shared.disk.reopen(live).await {
            go_on(&self.shared)?;
            manifest::shorten(&self.shared, &handle, live.len).await?;
            self.trimmed.insert(number);
        }
        Ok(())
    }
}

/// Has the next checkpoint end each of these files after its last live extent. Returns those that this shortens, and
/// by how much.
async fn shorten<I: Io>(shared: &Shared<I>, census: &Census, files: &[u32]) -> Result<Vec<(u32, u64)>, Halt> {
    let files: Vec<_> = files.iter().copied().filter(|number| census.holds_extents(*number)).collect();
    let mut shortened = Vec::new();
    for (number, extents) in census::extents(shared, &files).await? {
        let Some(end) = extents.last().map(|extent| extent.end.next_multiple_of(SECTOR_LEN)) else { continue };
        if let Some(live) = shared.disk.live(number).filter(|live| end < live.len) {
            shared.disk.amend(number, |live| live.len = end);
            shortened.push((number, live.len - end));
        }
    }
    Ok(shortened)
}

/// Waits until a checkpoint that begins after now is durable. `freeing` bytes then come back.
///
/// A checkpoint that waits for room may get it only from later deletions, so those are followed meanwhile.
async fn checkpoint<I: Io>(shared: &Shared<I>, freeing: u64) -> Result<(), Halt> {
    let demand = &shared.demand;
    demand.freeing.set(freeing);
    let (mut wanted, mut seen, mut dead) = (ask_for_checkpoint(shared, freeing > 0), None, Vec::new());
    loop {
        let is_finished = || shared.upkeep.borrow().finished >= wanted;
        let may_help = || shared.space.is_refused() && seen != Some(demand.deletions.get());
        until(shared, || is_finished() || may_help()).await?;
        if is_finished() {
            break;
        }
        seen = Some(demand.deletions.get());
        let (census, known) = (Census::take(shared).await?, dead.len());
        dead.extend(census.dead().inspect(|file| shared.disk.condemn(file.name.number)));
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
        spares::release(shared, file, false).await?;
    }
    Ok(())
}

/// Returns its number. It goes through the host, whose snapshots it takes along.
fn ask_for_checkpoint<I: Io>(shared: &Shared<I>, frees: bool) -> u64 {
    let mut upkeep = shared.upkeep.borrow_mut();
    upkeep.is_outdated |= frees;
    upkeep.hasten();
    shared.bell.ring();
    upkeep.begun + 1
}

/// Waits for the reads and mends that have begun.
async fn drain<I: Io>(shared: &Shared<I>) -> Result<(), Halt> {
    let pins = shared.disk.retire_pins();
    until(shared, || pins.strong_count() == 0).await
}

/// Looks at longer and longer intervals, which spares every write and read the ringing of a bell.
pub(crate) async fn until<I: Io>(shared: &Shared<I>, mut ready: impl FnMut() -> bool) -> Result<(), Halt> {
    let (io, start) = (&shared.disk.io, shared.disk.io.now());
    loop {
        go_on(shared)?;
        if ready() {
            return Ok(());
        }
        io.sleep_until(io.now() + ((io.now() - start) / 4).clamp(Duration::from_millis(1), LONGEST_POLL)).await;
    }
}

/// Comes before each change to a file, since another store may open the directory once this one has stopped.
fn go_on<I: Io>(shared: &Shared<I>) -> Result<(), Halt> {
    if shared.is_stopped() { Err(Halt::Stopped) } else { Ok(()) }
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

    async fn rest<I: Io>(&mut self, shared: &Shared<I>) -> Result<(), Halt> {
        let io = &shared.disk.io;
        if self.ease > 0 && shared.space.has_room() && !shared.demand.is_pressing(&shared.config) {
            io.sleep_until(io.now() + ((io.now() - self.since) * self.ease).min(LONGEST_POLL)).await;
        }
        self.since = io.now();
        go_on(shared)
    }
}
