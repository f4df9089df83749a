//! Opening a store: load the checkpoint, replay what follows it, and record the cut in a fresh file.

mod cut;
mod doubt;
mod replay;
mod verify;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::rc::Rc;

use corelog_runtime::{Doorbell, File, Io, SECTOR};
use futures_util::future::{Either, OptionFuture, select};

use self::cut::Cut;
use self::doubt::Doubt;
use self::replay::Replay;
use crate::context::Context;
use crate::disk::{Disk, Handle};
use crate::format::checkpoint::{BlockEnd, Checkpoint};
use crate::format::file::{BODY, Kind, Name};
use crate::format::manifest::{Contents, Listed};
use crate::logs::Logs;
use crate::manifest::{Manifest, ManifestFile};
use crate::parts::Parts;
use crate::scan::{Scan, Window};
use crate::schedule::{CheckpointSchedule, LatestCheckpoint};
use crate::sector_fix::SectorFix;
use crate::{Config, LogId, Result, StoreError};

const READ_AHEAD: u64 = 4 << 20;
/// About as many index entries of a log stay in memory after a seal.
const SEALED_ROWS: usize = 8;

/// What recovery has decided, and has yet to do to the disk.
pub(crate) struct Pending<I: Io> {
    pub cut: Cut<I>,
    /// These logs are truncated in memory only.
    pub doubts: BTreeMap<LogId, Doubt>,
    /// Where a copy of the manifest is bad.
    pub bad_manifest_copy: Option<u64>,
    checkpoint: Option<Handle<I>>,
    fixes: Vec<SectorFix>,
    unwanted: Vec<PathBuf>,
}

/// Finds out what the store holds, and changes no file. So a store that fails to open is left as it was found.
pub(crate) async fn load<I: Io>(
    io: I,
    dir: &Path,
    read_only: bool,
    config: Config,
    bell: Doorbell,
) -> Result<(Rc<Parts<I>>, Pending<I>)> {
    let (disk, names, leftovers) = Disk::scan_dir(io, dir, read_only).await?;
    let (mut logs, mut fixes) = (Logs::default(), Vec::new());
    let (manifest_file, recorded) = ManifestFile::open(&disk).await?.unzip();
    let newest = names.iter().copied().rfind(|name| name.kind == Kind::Checkpoint);
    recorded.iter().try_for_each(|recorded| verify::checkpoint(&disk, recorded, newest))?;
    let loading = OptionFuture::from(newest.map(|name| load_checkpoint(&disk, name, &mut logs, &mut fixes)));
    let (checkpoint, latest) = loading.await.transpose()?.unzip();
    let start = latest.map_or(BlockEnd::default(), |latest| latest.end);
    let files = open_log_files(&disk, &names, start).await?;
    verify::log_files(&disk, recorded.as_ref(), &files, start).await?;
    let mut replay = Replay::new(&disk, &mut logs, start, config.cache_bytes);
    let cut = replay_files(&mut replay, files, recorded.as_ref().map_or(0, |recorded| recorded.mark)).await?;
    recorded.iter().try_for_each(|recorded| verify::end(&disk, recorded, cut.end))?;
    let (end, replayed) = (cut.end, replay.bytes);
    fixes.append(&mut replay.fixes);
    let (mark, needs_mark) = (replay.mark, replay.needs_mark);
    let doubts = replay.doubts.truncate(&mut logs);
    let held_mark = (!doubts.is_empty()).then_some(mark);

    // The cut takes away whatever follows the blocks.
    let list = |file: &Handle<I>| {
        let (number, salt) = (file.header.name.number, file.header.salt);
        (number, Listed { salt, len: disk.live(number).map_or(BODY, |live| live.len) })
    };
    let files = cut.kept().iter().map(list).collect();
    let contents = Contents { mark, checkpoint: newest.map_or(0, |name| name.number), files };
    let bad_manifest_copy = manifest_file.as_ref().and_then(ManifestFile::bad_copy);

    let current =
        |name: &Name| latest.is_some_and(|latest| latest.file.name == *name) || disk.live(name.number).is_some();
    let is_stale = |name: &Name| (name.kind != Kind::Log || name.number < start.file) && !current(name);
    let unwanted =
        leftovers.into_iter().chain(names.into_iter().filter(is_stale).map(|name| disk.path(name))).collect();
    let live_bytes = logs.after(None).map(|(_, log)| log.meta.extent_bytes(0, u64::MAX)).fold(0, u64::saturating_add);
    // The first round of reclaiming finds what the replay has deleted.
    (logs.dropped, logs.unsaved) = (None, false);
    let ctx = Rc::new(Context::new(config, disk, logs, CheckpointSchedule::new(latest, replayed), bell));
    ctx.reclaim.live_bytes.set(live_bytes);
    let parts = Parts::new(Manifest::new(ctx, manifest_file, contents), end, needs_mark, held_mark);
    Ok((Rc::new(parts), Pending { cut, doubts, bad_manifest_copy, checkpoint, fixes, unwanted }))
}

impl<I: Io> Pending<I> {
    /// Makes the store ready for writes. On a disk without room for the cut, that part ends in the background.
    pub async fn finish(mut self, parts: &Rc<Parts<I>>) -> Result<()> {
        parts.manifest.save().await?;
        for path in &self.unwanted {
            parts.ctx.disk.remove(path).await?;
        }
        for handle in self.cut.kept().iter().chain(&self.checkpoint) {
            let found = self.fixes.extract_if(.., |fix| fix.file == handle.header.name);
            for fix in SectorFix::of_header(handle).await.into_iter().chain(found) {
                fix.apply(&parts.ctx, handle).await?;
            }
        }
        parts.space.adopt().await?;
        match select(Box::pin(self.cut.record(parts.clone())), pin!(parts.space.starved.wait())).await {
            Either::Left((recorded, _)) => recorded?,
            Either::Right(((), recording)) => {
                tracing::debug!(target: "branch", "opened without room");
                parts.ctx.spawn_job(recording);
            }
        }
        let rows =
            parts.ctx.logs.borrow().after(None).map(|(_, log)| log.meta.rows.len().saturating_sub(SEALED_ROWS)).sum();
        parts.ctx.checkpoints.borrow_mut().count_rows(rows, &parts.ctx.config);
        parts.checkpointer.start_if_wanted();
        parts.space.assess(0).await
    }
}

async fn load_checkpoint<I: Io>(
    disk: &Disk<I>,
    name: Name,
    logs: &mut Logs,
    fixes: &mut Vec<SectorFix>,
) -> Result<(Handle<I>, LatestCheckpoint)> {
    let handle = disk.open(name).await?;
    let mut window = Window::new(&handle, u64::MAX, READ_AHEAD).await?;
    let mut stream = Vec::new();
    for position in (BODY..window.size).step_by(2 * SECTOR) {
        let copies = window.get(position, 2 * SECTOR as u64).await;
        let lost = || StoreError::corrupt(&handle.path, format!("both copies of the page at byte {position} are bad"));
        let (contents, fix) = SectorFix::of_page(&handle.header, position, copies).ok_or_else(lost)?;
        if fix.as_ref().is_some_and(|fix| fix.position == position) {
            tracing::debug!(target: "branch", "second copy of a checkpoint page used");
        }
        stream.extend_from_slice(contents);
        fixes.extend(fix);
    }
    let malformed = || StoreError::corrupt(&handle.path, "it is incomplete or malformed");
    let (checkpoint, stream_len) = Checkpoint::decode(&stream).ok_or_else(malformed)?;
    checkpoint.files.into_iter().for_each(|file| disk.extend_live(file, 0));
    checkpoint.logs.into_iter().for_each(|(id, meta)| logs.insert(id, meta));
    let latest = LatestCheckpoint { file: handle.live(window.size), stream_len, end: checkpoint.end };
    Ok((handle, latest))
}

/// The log files from the one that holds `start`. Each names the one before it, so a missing one shows.
async fn open_log_files<I: Io>(disk: &Disk<I>, names: &[Name], start: BlockEnd) -> Result<Vec<Handle<I>>> {
    let missing = |number| StoreError::corrupt(&disk.path(Name { number, kind: Kind::Log }), "it is missing");
    let mut files: Vec<Handle<I>> = Vec::new();
    for name in names.iter().filter(|name| name.kind == Kind::Log && name.number >= start.file) {
        let file = disk.open(*name).await?;
        if files.is_empty() && start.file != 0 {
            if disk.live(start.file).is_none_or(|live| live.name != *name || live.salt != file.header.salt) {
                return Err(missing(start.file));
            }
        } else if file.header.previous != files.last().map_or(0, |last| last.header.name.number) {
            return Err(missing(file.header.previous));
        }
        files.push(file);
    }
    if files.is_empty() && !names.is_empty() {
        return Err(missing(start.file.max(1)));
    }
    Ok(files)
}

/// Replays `files`, and decides where the log ends.
async fn replay_files<I: Io>(replay: &mut Replay<'_, I>, files: Vec<Handle<I>>, recorded_mark: u64) -> Result<Cut<I>> {
    let (start, mut used, mut refusals) = (replay.end, Vec::new(), Vec::new());
    for (place, file) in files.iter().enumerate() {
        let number = file.header.name.number;
        if let Some(cut) = file.header.cut {
            replay.keep(cut)?;
        }
        let void_after = files.get(place + 1).and_then(|next| next.header.cut).unwrap_or(u64::MAX);
        let window = Window::new(file, u64::MAX, READ_AHEAD).await?;
        let from = if number == start.file { start.position } else { BODY };
        let mut scan = Scan::new(file.header, window, from);
        while let Some(block) = scan.next().await {
            if block.header.location.sequence <= void_after {
                replay.offer(block)?;
            }
        }
        used.push(scan.used);
        for (position, error) in suspect_refusals(file, from, scan).await? {
            refusals.push(((number, position), StoreError::io("read", &file.path)(error)));
        }
    }
    replay.finish(recorded_mark)?;
    let cut = Cut { files, used, end: replay.end };
    let first_doubt = replay.doubts.first_sector();
    refusals.retain(|(place, _)| *place >= first_doubt.unwrap_or((cut.end.file, cut.end.position)));
    // A sector that the disk refuses is no sign of a torn write: it may hold an acknowledged block. One alone in blank
    // space does not, because a block has a header at both ends.
    match refusals.pop() {
        Some((_, error)) if !refusals.is_empty() || first_doubt.is_some() || cut.torn_tail().is_some() => Err(error),
        _ => Ok(cut),
    }
}

/// The last two sectors that a finished scan could not read, among those that may hide a block.
///
/// A recycled file may have bad sectors from its earlier life. Blocks follow one another without a gap, so if the
/// sector after the last one can be read, those beyond it hide none.
async fn suspect_refusals<I: Io>(file: &Handle<I>, from: u64, scan: Scan<'_, I>) -> Result<Vec<(u64, std::io::Error)>> {
    let (used, refusals) = (scan.used, scan.into_refusals());
    if refusals.is_empty() || !file.header.recycled || file.file.read_at(used, SECTOR).await.is_err() {
        return Ok(refusals);
    }
    let mut blocks = Scan::new(file.header, Window::new(file, used, READ_AHEAD).await?, from);
    while blocks.next().await.is_some() {}
    Ok(blocks.into_refusals())
}
