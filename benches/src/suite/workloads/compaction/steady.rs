//! A table that is overwritten at a fixed rate while passes start by themselves: disk used and bytes written.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::table::{BATCH_RECORDS, Table};
use super::{AMPLE_MEMORY, PASSES, VALUE_BYTES, sizes};
use crate::figure::Figure;
use crate::load::LONGEST_RUN;
use crate::pacer::Pacer;
use crate::report::MIB;
use crate::suite::cluster::Cluster;
use crate::suite::harness::Harness;
use crate::suite::workloads::reclaiming::{RESERVE_BYTES, SPARE_FILES};
use crate::{Error, Result};

const KEYS: u64 = 2_500_000;
const RECORDS_PER_S: u64 = 250_000;
/// The latest values fill about this many files, so that a file is small beside them at each size.
const FILES: u64 = 16;
/// The fewest cycles that are measured. A cycle lasts from the end of one pass to the end of the next.
const CYCLES: f64 = 3.0;
const CYCLE_DEADLINE: Duration = Duration::from_secs(120);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(25);

/// What a number of whole cycles took.
struct Cycles {
    count: f64,
    seconds: f64,
    records: f64,
    written_bytes: f64,
    disk_samples: Vec<u64>,
}

pub(in crate::suite::workloads) async fn overwrites(harness: &Harness) -> Result {
    for (keys, label) in sizes(harness, KEYS) {
        let file_bytes = (keys * VALUE_BYTES as u64 / FILES).next_multiple_of(1 << 20);
        let flags = format!("{AMPLE_MEMORY} --file-size {file_bytes} --disk-reserve {RESERVE_BYTES}");
        let cluster = harness.cluster(&flags).await?;
        let mut table = Table::fill(&cluster, keys, 0, VALUE_BYTES).await?;
        table.compact().await?;
        if harness.options.quick {
            // A node puts a pass over so few bytes off for 15 s.
            let lag = [("max.compaction.lag.ms", Some("200"))];
            cluster.client().await?.alter_topic_settings(&table.topic.name, &lag).await?;
        }
        let cycles = tokio::select! {
            cycles = watch(&cluster, harness.options.duration() * 2) => cycles?,
            failed = overwrite(harness, &mut table) => return failed,
        };
        table.flush().await?;
        table.compact().await?;
        table.verify().await?;

        let (latest, produced) = (table.bytes(keys), table.bytes(cycles.records as u64));
        let spare = SPARE_FILES * file_bytes + RESERVE_BYTES;
        let ratios = Vec::from_iter(cycles.disk_samples.iter().map(|used| used.saturating_sub(spare) as f64 / latest));
        let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
        let most = ratios.into_iter().fold(f64::NAN, f64::max);
        let name = |name| format!("{label}: {name}");
        harness.note(Figure::fact(name("the latest values"), latest / MIB, "MiB"));
        harness.note(Figure::fact(name("overwritten"), produced / MIB / cycles.seconds, "MiB/s"));
        harness.note(Figure::fact(name("passes"), cycles.count, ""));
        harness.note(Figure::lower(name("disk used, less the spare pool, against them"), mean, "×").target(2.0));
        harness.note(Figure::lower(name("the same at its highest"), most, "×").target(3.5));
        let amplification = cycles.written_bytes / produced;
        harness.note(Figure::lower(name("bytes written for each byte produced"), amplification, "×").target(2.5));
    }
    Ok(())
}

/// Goes on until it fails or is dropped.
async fn overwrite(harness: &Harness, table: &mut Table) -> Result {
    let (batch, start) = (harness.options.bytes(BATCH_RECORDS), Instant::now());
    let interval = Duration::from_secs_f64(BATCH_RECORDS as f64 / RECORDS_PER_S as f64);
    let mut pacer = Pacer::share(1, Some(interval), start, start + LONGEST_RUN).remove(0);
    while pacer.next().await.is_some() {
        table.send(batch).await?;
    }
    Ok(())
}

/// Lets one cycle go by, and then measures whole ones for at least `least`.
async fn watch(cluster: &Cluster, least: Duration) -> Result<Cycles> {
    let totals = async || {
        let records = cluster.metric("corelog_produced_records_total").await?;
        Ok::<_, Error>((records, cluster.total(|usage| usage.written_bytes)?))
    };
    sample_cycle(cluster).await?;
    let (began, before, mut count, mut disk_samples) = (Instant::now(), totals().await?, 0.0, Vec::new());
    while count < CYCLES || began.elapsed() < least {
        disk_samples.extend(sample_cycle(cluster).await?);
        count += 1.0;
    }
    let (seconds, after) = (began.elapsed().as_secs_f64(), totals().await?);
    Ok(Cycles { count, seconds, records: after.0 - before.0, written_bytes: after.1 - before.1, disk_samples })
}

/// Samples the disk used until the next pass has ended.
async fn sample_cycle(cluster: &Cluster) -> Result<Vec<u64>> {
    let (began, passes, mut samples) = (Instant::now(), cluster.metric(PASSES).await?, Vec::new());
    while cluster.metric(PASSES).await? == passes {
        if began.elapsed() > CYCLE_DEADLINE {
            return Err(Error::Stalled(format!("no pass has ended within {CYCLE_DEADLINE:?} of overwrites")));
        }
        sleep(SAMPLE_INTERVAL).await;
        samples.push(cluster.disk_bytes());
    }
    Ok(samples)
}
