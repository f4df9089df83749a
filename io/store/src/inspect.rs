//! Verifying a stopped store without changing it.

use std::ops::Range;
use std::path::Path;

use corelog_runtime::{Doorbell, File, Io};

use crate::format::extent;
use crate::format::file::{Kind, Name};
use crate::parts::Parts;
use crate::row::Row;
use crate::scrub::{Check, Purpose};
use crate::{
    Config, FileReport, Finding, KIND_LOST, LogId, LogReport, Problem, Report, StoreError, Structure, manifest,
    reclaim, recover,
};

/// Verifies every checksum that the store in `dir` relies on, and lists what it holds. Nothing on the disk changes.
///
/// The caller makes sure that no store is using the directory.
pub async fn inspect<I: Io>(io: I, dir: &Path) -> Report {
    let mut report = Report::default();
    report.failure = fill(&mut report, io, dir).await.err();
    report.findings.sort_by(|one, other| (&one.file, one.position).cmp(&(&other.file, other.position)));
    report
}

async fn fill<I: Io>(report: &mut Report, io: I, dir: &Path) -> Result<(), StoreError> {
    for name in io.list(dir).await.map_err(StoreError::io("list", dir))? {
        let bytes = async { io.open_read_only(&dir.join(&name)).await?.size().await }.await.unwrap_or(0);
        report.files.push(FileReport { name, bytes, live_bytes: None });
    }
    let config = Config { cache_bytes: 0, ..Config::default() };
    let (shared, pending) = recover::load(io, dir, true, config, Doorbell::new()).await?;
    let mut check = Check::new(&shared, Purpose::Inspect);
    check.files(pending.cut.headers().collect()).await?;
    let ids: Vec<_> = shared.ctx.logs.borrow().after(None).map(|(id, _)| id).collect();
    for id in ids {
        report.logs.push(inspect_log(&shared, &mut check, id).await);
        report.findings.extend(damaged_places(&shared, id));
    }
    let live = reclaim::live_bytes(&shared).await;
    for file in &mut report.files {
        let holds_rows = Name::parse(&file.name).is_some_and(|name| name.kind != Kind::Checkpoint);
        file.live_bytes = holds_rows.then(|| live.get(&file.name).copied().unwrap_or(0));
    }
    report.findings.append(&mut check.findings);
    report.findings.extend(pending.doubts.iter().map(|(log, doubt)| {
        let (first_index, last_index) = (doubt.extent.first_index, doubt.tail.last_index);
        finding_at(&shared, &doubt.extent, Problem::DoubtfulTail { log: *log, first_index, last_index })
    }));
    report.findings.extend(pending.bad_manifest_copy.map(|position| Finding {
        file: manifest::NAME.to_owned(),
        position,
        problem: Problem::BadCopy(Structure::Manifest),
    }));
    let torn = pending.cut.torn_tail();
    report.findings.extend(torn.map(|(name, position)| Finding {
        file: name.text(),
        position,
        problem: Problem::TornTail,
    }));
    Ok(())
}

async fn inspect_log<I: Io>(shared: &Parts<I>, check: &mut Check<'_, I>, id: LogId) -> LogReport {
    let (mut offsets, mut bytes, mut lost_entries) = (0..0, 0, 0);
    let walk = check.entries((id, 0, u64::MAX), |entry| {
        let summary = extent::summary(entry);
        widen(&mut offsets, summary.first_offset..summary.end_offset);
        bytes += extent::stored_len(entry) as u64;
        lost_entries += u64::from(entry.kind == KIND_LOST);
    });
    walk.await;
    let logs = shared.ctx.logs.borrow();
    let outline = &logs.get(id).expect("an inspection removes no log").outline;
    let damage = logs.wounds.describe(id, &outline.patches);
    damage.iter().for_each(|damage| widen(&mut offsets, damage.offsets.clone()));
    LogReport { id, base: outline.base, last_index: outline.last_index, offsets, bytes, lost_entries, damage }
}

fn damaged_places<I: Io>(shared: &Parts<I>, log: LogId) -> Vec<Finding> {
    let logs = shared.ctx.logs.borrow();
    let places = logs.wounds.within(log, 0, u64::MAX).iter().map(|wound| {
        let problem = Problem::Entries { log, first_index: wound.first, last_index: wound.last };
        finding_at(shared, &wound.value.row, problem)
    });
    places.collect()
}

fn finding_at<I: Io>(shared: &Parts<I>, row: &Row, problem: Problem) -> Finding {
    let file = shared.ctx.disk.live(row.file).map_or_else(|| format!("{:010}", row.file), |file| file.name.text());
    Finding { file, position: row.position, problem }
}

fn widen(range: &mut Range<u64>, other: Range<u64>) {
    if Range::is_empty(range) {
        *range = other;
    } else if !other.is_empty() {
        *range = range.start.min(other.start)..range.end.max(other.end);
    }
}
