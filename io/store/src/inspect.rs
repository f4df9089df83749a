//! Verifying a stopped store without changing it.

use std::ops::Range;
use std::path::Path;

use corelog_runtime::{Doorbell, File, Io};

use crate::format::extent;
use crate::format::file::{Kind, Name};
use crate::index_entry::IndexEntry;
use crate::parts::Parts;
use crate::scrub::{Mode, Scrubber};
use crate::{
    Config, FileReport, Finding, KIND_LOST, LogId, LogReport, Problem, Report, Result, StoreError, Structure, manifest,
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

async fn fill<I: Io>(report: &mut Report, io: I, dir: &Path) -> Result<()> {
    for name in io.list(dir).await.map_err(StoreError::io("list", dir))? {
        let bytes = async { io.open_read_only(&dir.join(&name)).await?.size().await }.await.unwrap_or(0);
        report.files.push(FileReport { name, bytes, live_bytes: None });
    }
    let config = Config { cache_bytes: 0, ..Config::default() };
    let (parts, pending) = recover::load(io, dir, true, config, Doorbell::new()).await?;
    let mut scrubber = Scrubber::new(&parts, Mode::Inspect);
    scrubber.files(pending.cut.headers().collect()).await?;
    let ids: Vec<_> = parts.ctx.logs.borrow().after(None).map(|(id, _)| id).collect();
    for id in ids {
        report.logs.push(inspect_log(&parts, &mut scrubber, id).await);
        report.findings.extend(damage_findings(&parts, id));
    }
    let live = reclaim::live_bytes(&parts).await;
    for file in &mut report.files {
        let holds_rows = Name::parse(&file.name).is_some_and(|name| name.kind != Kind::Checkpoint);
        file.live_bytes = holds_rows.then(|| live.get(&file.name).copied().unwrap_or(0));
    }
    report.findings.append(&mut scrubber.findings);
    report.findings.extend(pending.doubts.iter().map(|(log, doubt)| {
        let (first_index, last_index) = (doubt.extent.first_index, doubt.tail.last_index);
        finding_at(&parts, &doubt.extent, Problem::DoubtfulTail { log: *log, first_index, last_index })
    }));
    let mut note = |file, position, problem| report.findings.push(Finding { file, position, problem });
    if let Some(position) = pending.bad_manifest_copy {
        note(manifest::NAME.to_owned(), position, Problem::BadCopy(Structure::Manifest));
    }
    if let Some((name, position)) = pending.cut.torn_tail() {
        note(name.text(), position, Problem::TornTail);
    }
    Ok(())
}

async fn inspect_log<I: Io>(parts: &Parts<I>, scrubber: &mut Scrubber<'_, I>, id: LogId) -> LogReport {
    let (mut offsets, mut bytes, mut lost_entries) = (0..0, 0, 0);
    let walk = scrubber.entries((id, 0, u64::MAX), |entry| {
        let summary = extent::summary(entry);
        widen(&mut offsets, summary.first_offset..summary.end_offset);
        bytes += extent::stored_len(entry) as u64;
        lost_entries += u64::from(entry.kind == KIND_LOST);
    });
    walk.await;
    let logs = parts.ctx.logs.borrow();
    let meta = &logs.get(id).expect("an inspection removes no log").meta;
    let damage = logs.damage.describe(id, &meta.patches);
    damage.iter().for_each(|damage| widen(&mut offsets, damage.offsets.clone()));
    LogReport { id, base: meta.base, last_index: meta.last_index, offsets, bytes, lost_entries, damage }
}

fn damage_findings<I: Io>(parts: &Parts<I>, log: LogId) -> Vec<Finding> {
    let logs = parts.ctx.logs.borrow();
    let findings = logs.damage.within(log, 0, u64::MAX).iter().map(|range| {
        let problem = Problem::Entries { log, first_index: range.first, last_index: range.last };
        finding_at(parts, &range.value.row, problem)
    });
    findings.collect()
}

fn finding_at<I: Io>(parts: &Parts<I>, row: &IndexEntry, problem: Problem) -> Finding {
    let file = parts.ctx.disk.live(row.file).map_or_else(|| format!("{:010}", row.file), |file| file.name.text());
    Finding { file, position: row.position, problem }
}

fn widen(range: &mut Range<u64>, other: Range<u64>) {
    if Range::is_empty(range) {
        *range = other;
    } else if !other.is_empty() {
        *range = range.start.min(other.start)..range.end.max(other.end);
    }
}
