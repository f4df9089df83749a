//! What partitions cost when there are very many.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::Result;
use crate::figure::Figure;
use crate::suite::cluster::Cluster;
use crate::suite::harness::{Harness, millis};
use crate::suite::usage::Usage;

/// A light load on a fixed schedule, whose latency shows what other work does to a producer.
pub(super) const PROBE: &str = "--producers 2 --batch 10 --record-size 1000 --rate 10000 --in-flight 40";

/// Waits until no node has written for `quiet`, but no longer than ten times that.
pub(super) async fn settle(cluster: &Cluster, quiet: Duration) -> Result {
    for _ in 0..10 {
        let before = cluster.total(|usage| usage.written_bytes)?;
        sleep(quiet).await;
        if cluster.total(|usage| usage.written_bytes)? == before {
            break;
        }
    }
    Ok(())
}

pub(super) async fn idle(harness: &Harness) -> Result {
    // A larger node touches memory at its start, in which the replicas would not show.
    let (cluster, partitions, duration) =
        (harness.cluster("--memory 255MiB").await?, harness.options.count(50_000), harness.options.duration());
    settle(&cluster, duration / 5).await?;
    let empty = cluster.usage()?;
    cluster.topic(partitions).await?;
    settle(&cluster, duration / 2).await?;

    let (before, began) = (cluster.usage()?, Instant::now());
    sleep(duration * 3).await;
    let (after, seconds) = (cluster.usage()?, began.elapsed().as_secs_f64());
    let most = |since: &[Usage], figure: fn(&Usage) -> f64| {
        after.iter().zip(since).map(|(after, since)| figure(after) - figure(since)).fold(0.0, f64::max)
    };
    let cpu = most(&before, |usage| usage.cpu_seconds) / seconds * 100.0;
    let memory = most(&empty, |usage| usage.resident_bytes) / f64::from(partitions) / 1024.0;
    let leaderless = cluster.client().await?.cluster_status().await?.leaderless;
    harness.note(Figure::fact("partitions", partitions.into(), ""));
    harness.note(Figure::lower("partitions without a leader", leaderless as f64, "").target(0.0));
    harness.note(Figure::lower("share of a core, on the busiest node", cpu, "%").target(0.5));
    harness.note(Figure::lower("resident memory a replica, on the largest node", memory, "KiB").target(4.0));
    harness.note(Figure::lower("written to the disk", most(&before, |usage| usage.written_bytes), "B").target(0.0));
    Ok(())
}

pub(super) async fn create(harness: &Harness) -> Result {
    let (cluster, load) = (harness.cluster("").await?, harness.load(PROBE));
    let other = cluster.topic(load.partitions).await?;
    let creation = async {
        let began = Instant::now();
        cluster.topic(harness.options.count(10_000)).await?;
        let seconds = began.elapsed().as_secs_f64();
        // Followers may still be at work.
        sleep(harness.options.duration() / 5).await;
        Ok(seconds)
    };
    let (flow, seconds) = harness.produce_during(&cluster, "another topic", (&load, &other), creation).await?;
    harness.note(Figure::lower("until every partition has a leader", seconds, "s").target(5.0));
    harness.note(Figure::lower("another topic: p99", millis(flow.latency_us.p99), "ms"));
    harness.note(Figure::lower("another topic: the longest wait", millis(flow.latency_us.max), "ms").target(500.0));
    Ok(())
}
