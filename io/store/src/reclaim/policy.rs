//! Which files are worth rewriting, and how fast.

use std::collections::BTreeMap;
use std::ops::Range;

use corelog_runtime::Io;

use super::liveness::{Liveness, Usage};
use crate::format::block::EXTENT_OVERHEAD;
use crate::format::file::{BODY, Kind};
use crate::open_files::is_padded;
use crate::space::{Purpose, Space};
use crate::{Config, Result};

/// What the smallest file takes beyond its contents. A copy is no gain unless it saves more.
const FILE_OVERHEAD: u64 = 2 * BODY;
/// With more small files than this, they are merged.
const SMALL_FILES: u64 = 64;

/// How short space is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pressure {
    None,
    Tight,
    Full,
}

impl Pressure {
    /// Also returns the bytes that a rewrite may take.
    pub async fn measure<I: Io>(space: &Space<I>) -> Result<(Self, u64)> {
        let (config, free) = (&space.ctx.config, space.ctx.disk.free_space().await?);
        if !space.has_room() {
            let lent = space.ctx.stats.borrow().reserve_bytes.saturating_sub(space.levels().left_by(Purpose::Rewrite));
            // The rest is for the nodes.
            return Ok((Self::Full, free.saturating_add(lent).saturating_sub(2 * FILE_OVERHEAD) / 4 * 3));
        }
        let wanted = config.file_size.saturating_mul(2).saturating_add(config.backlog_bytes);
        let is_tight = free.saturating_add(space.ctx.spares.bytes()) < wanted.max(space.ctx.disk.live_len() / 8);
        Ok((if is_tight { Self::Tight } else { Self::None }, free / 2))
    }
}

/// What a round rewrites.
#[derive(Default)]
pub(super) struct RewritePlan {
    /// Each file, with the position from which it is emptied.
    pub victims: BTreeMap<u32, u64>,
    /// The one victim, if there is no room for all its survivors.
    pub partial: Option<u32>,
    /// Whether the live parts of partly deleted extents are copied too.
    pub cut_extents: bool,
    /// About how many bytes are copied.
    pub bytes: u64,
    /// The rewrite's rest time divided by its work time.
    pub rest_ratio: u32,
    /// Other files were left for want of room or time.
    pub more: bool,
    /// Other files were left because they are still losing entries.
    pub postponed: bool,
}

pub(super) struct Choice<'a> {
    pub config: &'a Config,
    pub pressure: Pressure,
    pub room: u64,
    /// The liveness scan of the round before.
    pub before: &'a Liveness,
    pub stuck: &'a BTreeMap<u32, u64>,
}

impl Choice<'_> {
    pub fn make(&self, liveness: &Liveness, erasing_below: u32) -> RewritePlan {
        let file_size = self.config.file_size;
        let is_free = |usage: &&Usage| self.stuck.get(&usage.file.name.number) != Some(&usage.live());
        let files = liveness.files.values().filter(|usage| usage.is_closed && !usage.is_pinned && usage.live() > 0);
        let mut files: Vec<_> = files.filter(is_free).collect();
        files.sort_by_key(|usage| u128::from(usage.live()) * 1024 / u128::from(usage.file.len.max(1)));

        let live = liveness.files.values().map(Usage::live).fold(0, u64::saturating_add);
        let sparse = files.iter().filter(|usage| self.is_sparse(usage));
        let mut waste = sparse.map(|usage| gain(usage)).fold(0, u64::saturating_add);
        // One file of waste is tolerated: if entries live equally long, it is the oldest, which dies by itself.
        let tolerated = if self.pressure == Pressure::None { (live / 32).saturating_add(file_size) } else { 0 };
        let is_behind = |share: u64| waste > (live / share).saturating_add(file_size.saturating_mul(4 / share));
        let rest_ratio = match self.pressure {
            Pressure::None if !is_behind(8) => 3,
            Pressure::None | Pressure::Tight if !is_behind(1) => 1,
            _ => 0,
        };
        let is_small = |usage: &Usage| usage.file.len < (file_size / 256).max(2 * FILE_OVERHEAD);
        // On a full disk their overhead comes out of the reserve.
        let bearable =
            if self.pressure == Pressure::Full { self.config.reserve_bytes / 8 / FILE_OVERHEAD } else { u64::MAX };
        let merges = files.iter().filter(|it| is_small(it)).count() as u64 > bearable.clamp(4, SMALL_FILES);
        let most = file_size.max(live / 32).max(1 << 20).min(self.room);

        let mut plan = RewritePlan { rest_ratio, ..RewritePlan::default() };
        for usage in files {
            let number = usage.file.name.number;
            let wasteful = (waste > tolerated || self.is_padded(usage)) && self.is_sparse(usage);
            let erases = number < erasing_below && usage.is_half_dead();
            if !(erases || merges && is_small(usage) || wasteful && !self.is_dying(usage)) {
                plan.postponed |= wasteful;
                continue;
            }
            if plan.bytes.saturating_add(usage.live()) > most && !(plan.victims.is_empty() && usage.live() <= self.room)
            {
                plan.more = true;
                if plan.victims.is_empty() && wasteful && usage.extents > 0 && self.room > 0 {
                    plan.victims.insert(number, 0);
                    (plan.partial, plan.bytes) = (Some(number), self.room);
                    break;
                }
                continue;
            }
            plan.victims.insert(number, 0);
            plan.bytes += usage.live();
            waste = waste.saturating_sub(gain(usage));
        }
        plan
    }

    /// Nodes fill as little as half of their pages, so an index must be emptier than other files.
    fn is_sparse(&self, usage: &Usage) -> bool {
        let eighths = match (usage.file.name.kind, self.pressure) {
            (Kind::Index, _) => 2,
            (_, Pressure::Full) => 7,
            _ => 6,
        };
        usage.live().saturating_add(FILE_OVERHEAD) <= usage.file.len / 8 * eighths || self.is_last_resort(usage)
    }

    /// Padding is not waste that ends by itself, and the copy is small beside what was written.
    fn is_padded(&self, Usage { file, .. }: &Usage) -> bool {
        file.name.kind == Kind::Log
            && file.len >= self.config.padded_file_size / 2
            && is_padded(file.len, file.len.saturating_sub(file.unerased))
    }

    /// On a full disk any deletion must free space. The gain must only outweigh the files that the copy makes, in as
    /// many steps as the room calls for.
    fn is_last_resort(&self, usage: &Usage) -> bool {
        let steps = usage.live() / self.room.max(1) + 1;
        self.pressure == Pressure::Full && is_wasteful(usage) && gain(usage) / steps >= 4 * FILE_OVERHEAD
    }

    /// Whether the file has lost over an eighth of its extents since the last round, so waiting may spare the copy.
    fn is_dying(&self, usage: &Usage) -> bool {
        let before = self.before.files.get(&usage.file.name.number);
        let before = before.map_or(usage.file.unerased, |before| before.extent_bytes);
        self.pressure != Pressure::Full && usage.extent_bytes < before - before / 8
    }
}

fn gain(usage: &Usage) -> u64 {
    usage.file.len.saturating_sub(usage.live()).saturating_sub(FILE_OVERHEAD)
}

/// Whether the file has more waste than a copy would have padding.
fn is_wasteful(usage: &Usage) -> bool {
    usage.file.name.kind != Kind::Index && gain(usage) >= usage.file.len / 32
}

/// About what rounds on a full disk would gain.
pub(super) fn waste(liveness: &Liveness) -> u64 {
    liveness.files.values().filter(|usage| is_wasteful(usage)).map(gain).fold(0, u64::saturating_add)
}

/// Whether the log file that is being written has enough waste to be closed early, so that it can be reclaimed.
///
/// On a full disk little is enough: later votes and commits then get a file of their own, which is cheap to empty.
pub(super) fn should_close(liveness: &Liveness, config: &Config, pressure: Pressure) -> bool {
    let enough = |len: u64| match pressure {
        Pressure::Full => (len / 32).min(config.reserve_bytes / 16),
        _ => len / 4,
    };
    let mut open = liveness.files.values().filter(|usage| !usage.is_closed);
    open.any(|usage| gain(usage) >= enough(usage.file.len).max(4 * FILE_OVERHEAD))
}

/// The lowest position from which the `extents` of a file can be copied into `room`.
pub(super) fn tail_within(extents: &[Range<u64>], mut room: u64) -> u64 {
    let fits = |extent: &&Range<u64>| {
        room.checked_sub(extent.end - extent.start + EXTENT_OVERHEAD).map(|left| room = left).is_some()
    };
    extents.iter().rev().take_while(fits).last().map_or(u64::MAX, |extent| extent.start)
}
