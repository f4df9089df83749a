//! A cluster in steady state: retention deletes as fast as producers write, so the log goes to recycled files.

use std::future::pending;
use std::time::Instant;

use bytesize::ByteSize;
use corelog_client::TopicOptions;

use super::speed::{LARGE, SMALL};
use crate::consume::fill;
use crate::disk::sustained_writes;
use crate::figure::Figure;
use crate::produce::Producers;
use crate::suite::cluster::Cluster;
use crate::suite::harness::{Harness, millis};
use crate::suite::machine::probe;
use crate::target::Topic;
use crate::{DiskOptions, LoadOptions, Report, Result, end_to_end};

const PARTITIONS: u32 = 8;
/// What the topic keeps on each node.
const KEPT_BYTES: u64 = 512 << 20;
/// What is written before the timing starts, so that files have been recycled.
const SETTLING_BYTES: u64 = 4 * KEPT_BYTES;
/// The length of the tail's run, in the suite's durations.
const TAIL_DURATIONS: u32 = 12;

pub(super) async fn throughput(harness: &Harness) -> Result {
    let (cluster, topic) = settled_cluster(harness).await?;
    let mut before = disk_limit(harness).await?.mib_per_s;
    for (label, flags, target) in [("large batches", LARGE, 95.0), ("small records", SMALL, 85.0)] {
        let (report, cpu_s_per_gb) = produce(harness, (&cluster, &topic), label, flags).await?;
        // The disk's speed drifts, so it is measured on both sides of the run.
        let after = disk_limit(harness).await?.mib_per_s;
        let limit = std::mem::replace(&mut before, after).midpoint(after) / f64::from(harness.nodes);
        harness.note(Figure::higher(format!("{label}: throughput"), report.mib_per_s, "MiB/s"));
        harness.note(Figure::lower(format!("{label}: servers' CPU"), cpu_s_per_gb, "s/GB"));
        let share = report.mib_per_s / limit * 100.0;
        harness.note(Figure::higher(format!("{label}: share of the disk's sustained rate"), share, "%").target(target));
    }
    Ok(())
}

pub(super) async fn tail(harness: &Harness) -> Result {
    let top = {
        let (cluster, topic) = settled_cluster(harness).await?;
        produce(harness, (&cluster, &topic), "top rate", LARGE).await?.0
    };
    let disk = disk_limit(harness).await?.latency_us;
    let (cluster, rate) = (harness.cluster("").await?, (top.records_per_s as u64 / 2).max(1));
    let topic = topic(harness, &cluster).await?.name;
    let load = harness.load(&format!("{LARGE} --consumers 8 --rate {rate} --warm-up 0s --topic {topic}"));
    let load = LoadOptions { duration: load.duration * TAIL_DURATIONS, ..load };
    let faults = cluster.total(|usage| usage.page_faults)?;
    let report = harness.keep("half of it", end_to_end(&cluster.target, &load, pending()).await?)?;
    let faults = cluster.total(|usage| usage.page_faults)? - faults;

    harness.note(Figure::higher("throughput", report.mib_per_s, "MiB/s"));
    harness.note(Figure::higher("share of the schedule", report.records_per_s / rate as f64 * 100.0, "%").target(95.0));
    harness.note(Figure::lower("servers' page faults", faults / report.seconds, "/s"));
    let [p50, p99, p999] = [report.latency_us.p50, report.latency_us.p99, report.latency_us.p999].map(millis);
    let stall = millis(disk.p999 - disk.p50);
    for (name, value) in [("p50", p50), ("p99", p99), ("p99.9", p999)] {
        harness.note(Figure::lower(name, value, "ms"));
    }
    harness.note(Figure::fact("the disk's own stalls: its p99.9 less its p50", stall, "ms"));
    harness.note(Figure::lower("p99 against p50", p99 / p50, "×").target(2.0));
    harness.note(Figure::lower("p99.9 less those stalls, against p50", (p999 - stall).max(p50) / p50, "×").target(5.0));
    Ok(())
}

async fn topic(harness: &Harness, cluster: &Cluster) -> Result<Topic> {
    let kept = harness.options.bytes(KEPT_BYTES) / u64::from(PARTITIONS);
    cluster.topic_with(TopicOptions::default().partitions(PARTITIONS).retention_size(kept)).await
}

async fn settled_cluster(harness: &Harness) -> Result<(Cluster, Topic)> {
    let cluster = harness.cluster("").await?;
    let topic = topic(harness, &cluster).await?;
    fill(&cluster.target, &harness.load(LARGE), &topic, harness.options.bytes(SETTLING_BYTES)).await?;
    Ok((cluster, topic))
}

/// Returns the servers' CPU seconds for each GB too. Retention leaves nothing to read back.
async fn produce(
    harness: &Harness,
    (cluster, topic): (&Cluster, &Topic),
    label: &str,
    flags: &str,
) -> Result<(Report, f64)> {
    let load = harness.load(&format!("{flags} --no-verify"));
    let producers = Producers::connect(&cluster.target, &load, topic).await?;
    let before = cluster.total(|usage| usage.cpu_seconds)?;
    let report = harness.keep(label, producers.run(Instant::now()).await.report())?;
    let cpu_seconds = cluster.total(|usage| usage.cpu_seconds)? - before;
    let gigabytes = (report.records * load.record_size.0) as f64 / 1e9;
    Ok((report, cpu_seconds / gigabytes))
}

/// Writes for a whole duration, over as many bytes as the nodes cycle through.
async fn disk_limit(harness: &Harness) -> Result<Report> {
    let size = ByteSize(harness.options.bytes(2 * KEPT_BYTES * u64::from(harness.nodes)).max(1 << 20));
    let duration = harness.options.duration();
    let measure = move |short: &DiskOptions| sustained_writes(&DiskOptions { size, duration, ..short.clone() });
    probe(&harness.root, &harness.options, measure).await
}
