//! Opening a store: load the checkpoint, replay what follows it, and record the cut in a fresh file.

mod replay;
mod scan;
mod window;

use std::cell::RefCell;
use std::path::Path;

use corelog_runtime::{Doorbell, File, Io, SECTOR};

use self::replay::Replay;
use self::scan::Scan;
use self::window::Window;
use crate::chain::Chain;
use crate::disk::{Disk, Handle};
use crate::format::checkpoint::{Checkpoint, End};
use crate::format::file::{BODY, FileHeader, Kind, Name};
use crate::format::page;
use crate::logs::Logs;
use crate::read::Reads;
use crate::shared::{Health, Shared};
use crate::upkeep::Upkeep;
use crate::writer::Writer;
use crate::{Config, StoreError};

pub(crate) async fn open<I: Io>(io: I, dir: &Path, config: Config, bell: Doorbell) -> Result<Shared<I>, StoreError> {
    let (disk, names, drafts) = Disk::survey(io, dir).await?;
    let mut logs = Logs::default();
    let (start, latest) = match names.iter().rfind(|name| name.kind == Kind::Checkpoint) {
        Some(name) => {
            let (checkpoint, len) = load_checkpoint(&disk, *name).await?;
            checkpoint.files.into_iter().for_each(|file| disk.set_live(file));
            checkpoint.logs.into_iter().for_each(|(id, outline)| logs.insert(id, outline));
            (checkpoint.end, Some((*name, len)))
        }
        None => (End::default(), None),
    };
    let files = open_chain(&disk, &names, start).await?;
    let mut replay = Replay::new(&disk, &mut logs, start, config.cache_bytes);
    replay_chain(&mut replay, &files, start).await?;
    let (end, replayed) = (replay.end, replay.bytes);

    // Nothing has been changed up to here, so a store that fails to open is left as it was found.
    for draft in drafts {
        disk.remove(&disk.draft_path(draft)).await?;
    }
    let chain = record_cut(&disk, &files, end, &config).await?;
    for name in names {
        let current = latest.is_some_and(|latest| latest.0 == name) || disk.live(name.number).is_some();
        if name.kind != Kind::Log && !current {
            disk.remove(&disk.path(name)).await?;
        }
    }
    Ok(Shared {
        logs: RefCell::new(logs),
        writer: RefCell::new(Writer::new(chain, end)),
        upkeep: RefCell::new(Upkeep::new(latest, replayed)),
        reads: RefCell::new(Reads::new(&config)),
        progress: Doorbell::new(),
        health: Health::default(),
        config,
        disk,
        bell,
    })
}

async fn load_checkpoint<I: Io>(disk: &Disk<I>, name: Name) -> Result<(Checkpoint, usize), StoreError> {
    let handle = disk.open(name).await?;
    let mut window = Window::new(&handle).await?;
    let mut stream = Vec::new();
    for position in (BODY..window.size).step_by(2 * SECTOR) {
        let copies = window.get(position, 2 * SECTOR as u64).await;
        let intact = copies.chunks(SECTOR).find_map(|copy| page::contents(copy, handle.header.salt, position));
        let lost = || StoreError::corrupt(&handle.path, format!("both copies of the page at byte {position} are bad"));
        stream.extend_from_slice(intact.ok_or_else(lost)?);
    }
    Checkpoint::decode(&stream).ok_or_else(|| StoreError::corrupt(&handle.path, "it is incomplete or malformed"))
}

/// The log files from the one that holds `start`. Each names the one before it, so a missing one shows.
async fn open_chain<I: Io>(disk: &Disk<I>, names: &[Name], start: End) -> Result<Vec<Handle<I>>, StoreError> {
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

async fn replay_chain<I: Io>(replay: &mut Replay<'_, I>, files: &[Handle<I>], start: End) -> Result<(), StoreError> {
    let mut last_refusal = None;
    for (place, file) in files.iter().enumerate() {
        let number = file.header.name.number;
        if let Some(cut) = file.header.cut {
            replay.mark(cut)?;
        }
        let void_after = files.get(place + 1).and_then(|next| next.header.cut).unwrap_or(u64::MAX);
        let mut scan = Scan::new(file, if number == start.file { start.position } else { BODY }).await?;
        while let Some(block) = scan.next().await {
            if block.header.place.sequence <= void_after {
                replay.offer(block)?;
            }
        }
        if let Some((position, error)) = scan.into_refusal() {
            last_refusal = Some(((number, position), StoreError::io("read", &file.path)(error)));
        }
    }
    match last_refusal {
        // A sector that the disk refuses is no sign of a torn write: it may hold an acknowledged block.
        Some((place, error)) if place >= (replay.end.file, replay.end.position) => Err(error),
        _ => Ok(()),
    }
}

/// Makes the decision to end the log at `end` final, and returns the file to continue in.
async fn record_cut<I: Io>(
    disk: &Disk<I>,
    files: &[Handle<I>],
    end: End,
    config: &Config,
) -> Result<Chain<I>, StoreError> {
    let (kept, void) = files.split_at(files.partition_point(|file| file.header.name.number <= end.file));
    // The last writes of a killed process can be read before they are durable. Allocating syncs the file.
    for file in kept {
        file.file.allocate(BODY).await.map_err(StoreError::io("sync", &file.path))?;
    }
    let fresh = disk.new_header(Kind::Log)?;
    let name = void.first().map_or(fresh.name, |file| file.header.name);
    let header = FileHeader { name, previous: end.file, cut: Some(end.sequence), ..fresh };
    let chain = Chain::start(disk, header, config).await?;
    // Marks beyond the cut may go only now that the header stands in for them. Last first keeps the chain whole.
    for file in void.iter().skip(1).rev() {
        disk.remove(&file.path).await?;
    }
    if let Some(last) = kept.last()
        && last.size().await? > end.position
    {
        last.file.truncate(end.position).await.map_err(StoreError::io("shorten", &last.path))?;
    }
    Ok(chain)
}
