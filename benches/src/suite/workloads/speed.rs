//! Throughput and latency of a healthy cluster.

use std::future::pending;

use crate::figure::Figure;
use crate::suite::cluster::Setup;
use crate::suite::harness::{Harness, Measured, millis};
use crate::{Report, Result, end_to_end};

pub(super) const LARGE: &str = "--producers 8 --batch 250 --record-size 1000";
pub(super) const SMALL: &str = "--producers 8 --batch 1000 --record-size 100";
pub(super) const ONE_AT_A_TIME: &str = "--partitions 1 --producers 1 --batch 1 --record-size 1000 --in-flight 1";

fn share_of_disk(harness: &Harness, name: &str, report: &Report) -> Figure {
    Figure::higher(name, report.mib_per_s / harness.limit() * 100.0, "%")
}

fn note_latency(harness: &Harness, report: &Report) {
    harness.note(Figure::lower("p50", millis(report.latency_us.p50), "ms"));
    harness.note(Figure::lower("p99", millis(report.latency_us.p99), "ms"));
}

pub(super) async fn large_batches(harness: &Harness) -> Result {
    let cluster = harness.cluster("").await?;
    let deep = harness.saturate(&cluster, "4 in flight", &format!("{LARGE} --in-flight 4")).await?;
    harness.note(share_of_disk(harness, "4 in flight: share of the disk's limit", &deep).target(85.0));
    let shallow = harness.saturate(&cluster, "1 in flight", &format!("{LARGE} --in-flight 1")).await?;
    harness.note(share_of_disk(harness, "1 in flight: share of the disk's limit", &shallow));
    Ok(())
}

pub(super) async fn small_records(harness: &Harness) -> Result {
    let flags = &format!("{SMALL} --in-flight 4");
    let report = harness.saturate(&harness.cluster("").await?, "4 in flight", flags).await?;
    harness.note(Figure::higher("rate", report.records_per_s, "records/s"));
    harness.note(share_of_disk(harness, "share of the disk's limit", &report).target(75.0));
    Ok(())
}

pub(super) async fn single_records(harness: &Harness) -> Result {
    let flags = "--producers 8 --batch 1 --record-size 1000 --in-flight 1";
    let Measured { report, cpu_s_per_gb, .. } =
        harness.produce(&harness.cluster("").await?, "1 in flight", flags).await?;
    harness.note(Figure::higher("rate", report.records_per_s, "records/s"));
    note_latency(harness, &report);
    harness.note(Figure::lower("servers' CPU", cpu_s_per_gb, "s/GB"));
    Ok(())
}

pub(super) async fn thousand_partitions(harness: &Harness) -> Result {
    let partitions = harness.options.count(1000);
    let flags = format!("--partitions {partitions} --producers 8 --batch 10 --record-size 1000 --in-flight 1");
    harness.saturate(&harness.cluster("").await?, "1 in flight", &flags).await.map(drop)
}

pub(super) async fn ten_thousand_partitions(harness: &Harness) -> Result {
    // 40 batches are all that a producer can have on the wire to 8 partitions, so both runs have the same load.
    let flags = |partitions| {
        format!("--partitions {partitions} --producers 8 --batch 25 --record-size 1000 --in-flight 40 --coalesce")
    };
    let few = harness.saturate(&harness.cluster("").await?, "8 partitions", &flags(8)).await?;
    let partitions = harness.options.count(10_000);
    let many =
        harness.saturate(&harness.cluster("").await?, &format!("{partitions} partitions"), &flags(partitions)).await?;
    harness.note(Figure::higher("share of the rate with 8", many.mib_per_s / few.mib_per_s * 100.0, "%").target(70.0));
    Ok(())
}

pub(super) async fn one_at_a_time(harness: &Harness) -> Result {
    let Measured { report, .. } = harness.produce(&harness.cluster("").await?, "1 in flight", ONE_AT_A_TIME).await?;
    note_latency(harness, &report);
    let ratio = report.latency_us.p50 as f64 / harness.disk.write_us as f64;
    let ratio = Figure::lower("p50 against one durable 4 KiB write", ratio, "×");
    harness.note(if harness.nodes == 1 { ratio.target(2.0) } else { ratio });
    Ok(())
}

pub(super) async fn consume_recent(harness: &Harness) -> Result {
    let cluster = harness.cluster("--memory 2GiB").await?;
    let Measured { report, cpu_s_per_gb, .. } =
        harness.consume(&cluster, "recent data", &format!("{LARGE} --consumers 8")).await?;
    harness.note(Figure::higher("throughput", report.mib_per_s, "MiB/s"));
    harness.note(Figure::lower("servers' CPU", cpu_s_per_gb, "s/GB"));
    Ok(())
}

pub(super) async fn end_to_end_at_half(harness: &Harness) -> Result {
    let top = harness.produce(&harness.cluster("").await?, "top rate", &format!("{LARGE} --no-verify")).await?.report;
    let rate = (top.records_per_s as u64 / 2).max(1);
    let (cluster, load) = (harness.cluster("").await?, harness.load(&format!("{LARGE} --consumers 8 --rate {rate}")));
    let report = harness.keep("half of it", end_to_end(&cluster.target, &load, pending()).await?)?;

    harness.note(Figure::higher("throughput", report.mib_per_s, "MiB/s"));
    // A backlog that grows steadily has a p99 of only twice its p50, so the ratio alone proves nothing.
    harness.note(Figure::higher("share of the schedule", report.records_per_s / rate as f64 * 100.0, "%").target(95.0));
    note_latency(harness, &report);
    let spread = report.latency_us.p99 as f64 / report.latency_us.p50 as f64;
    harness.note(Figure::lower("p99 against p50", spread, "×").target(5.0));
    Ok(())
}

pub(super) async fn two_shards(harness: &Harness) -> Result {
    let cluster = harness.cluster_with(2, "", Setup::default()).await?;
    let (client, load) = (cluster.client().await?, harness.load(&format!("{LARGE} --topic both --consumers 4")));
    let report = harness.keep("produce and fetch", end_to_end(&cluster.target, &load, pending()).await?)?;

    let partitions = client.describe_topic("both").await?.partitions;
    let served = |shard: &u16| partitions.iter().any(|it| it.shard == Some(*shard) && it.end_offset > Some(0));
    let forwarded: u64 = client.cluster_status().await?.nodes.iter().map(|node| node.forwarded).sum();
    harness.note(Figure::higher("throughput", report.mib_per_s, "MiB/s"));
    harness.note(Figure::higher("shards that took records", (0..2).filter(served).count() as f64, "").target(2.0));
    harness.note(Figure::lower("requests forwarded between shards", forwarded as f64, "").target(0.0));
    Ok(())
}
