//! A cluster under stress: a node that fails or limps, a group that changes, and more load than the disk takes.

use std::future::pending;
use std::time::{Duration, Instant};

use corelog_client::{Producer, ProducerOptions, Record};
use rustix::process::Signal;
use tokio::time::sleep;

use super::speed::LARGE;
use crate::check::FAULTS;
use crate::figure::Figure;
use crate::load::from_flags;
use crate::payload::Destination;
use crate::produce::Producers;
use crate::report::MIB;
use crate::stats::median;
use crate::suite::cluster::Cluster;
use crate::suite::harness::{Harness, millis};
use crate::target::Topic;
use crate::{Error, Report, Result, rebalance};

/// The node that is slow or down.
const VICTIM: u32 = 3;
/// A slow node is stopped for the first time, and then runs for the second.
type Limp = [Duration; 2];
const SHORT_STOPS: Limp = [Duration::from_millis(80), Duration::from_millis(20)];
const LONG_STOPS: Limp = [Duration::from_millis(800), Duration::from_millis(50)];
/// How long a slow node may go on leading. Rates and latencies leave this time out.
const SETTLING: Duration = Duration::from_secs(5);
const OVERLOAD_MEMORY_MIB: u64 = 128;

pub(super) async fn failover(harness: &Harness) -> Result {
    for (name, frozen, target) in [("killed", false, 0.5), ("frozen", true, 2.0)] {
        let mut times = Vec::new();
        for _ in 0..harness.options.count(3) {
            times.push(fail_over_once(harness, frozen).await?.as_secs_f64());
        }
        let slowest = times.iter().copied().fold(0.0, f64::max);
        harness.note(
            Figure::lower(format!("{name}: until every partition takes writes"), median(times), "s").target(target),
        );
        harness.note(Figure::lower(format!("{name}: the slowest try"), slowest, "s"));
    }
    Ok(())
}

/// The victim leads the metadata group as well as a third of the partitions.
async fn fail_over_once(harness: &Harness, frozen: bool) -> Result<Duration> {
    let mut cluster = harness.cluster("").await?;
    let topic = cluster.topic(harness.options.count(1000)).await?;
    let client = cluster.client().await?;
    let producer = client.producer(&topic.name, ProducerOptions::default()).await?;
    let victim = client.cluster_status().await?.metadata_leader;
    write_everywhere(&producer, 0).await?;
    write_everywhere(&producer, 1).await?;

    let began = Instant::now();
    if frozen {
        cluster.freeze(victim)?;
    } else {
        cluster.kill(victim);
    }
    write_everywhere(&producer, 2).await?;
    Ok(began.elapsed())
}

/// Writes one record to each partition, which must get `offset`.
async fn write_everywhere(producer: &Producer, offset: u64) -> Result {
    let mut deliveries = Vec::new();
    for partition in 0..producer.partitions() {
        deliveries.push(producer.send(Record::new(&[0; 100][..]).partition(partition)).await?);
    }
    for delivery in deliveries {
        let ack = delivery.await?;
        if ack.offset != offset {
            let (partition, got) = (ack.partition, ack.offset);
            return Err(Error::Stalled(format!("record {offset} of partition {partition} got offset {got}")));
        }
    }
    Ok(())
}

pub(super) async fn degraded(harness: &Harness) -> Result {
    let all_up = run_degraded(harness, "all up", async |_, _| Ok(None), None).await?;
    let follows = async |cluster: &mut Cluster, topic: &Topic| {
        let partitions = cluster.client().await?.describe_topic(&topic.name).await?.partitions;
        Ok(Some(partitions.iter().filter(|it| it.leader != Some(VICTIM)).map(|it| it.partition).collect()))
    };
    let down = async |cluster: &mut Cluster, topic: &Topic| {
        cluster.kill(VICTIM);
        let producer = cluster.client().await?.producer(&topic.name, ProducerOptions::default()).await?;
        write_everywhere(&producer, 0).await.map(|()| None)
    };
    let against = |label: &str, report: Report, (least_rate, most_p99)| {
        let rate = report.mib_per_s / all_up.mib_per_s;
        let p99 = report.latency_us.p99 as f64 / all_up.latency_us.p99 as f64;
        harness.note(Figure::higher(format!("{label}: throughput against all up"), rate, "×").target(least_rate));
        harness.note(Figure::lower(format!("{label}: p99 against all up"), p99, "×").target(most_p99));
    };
    against("one down", run_degraded(harness, "one down", down, None).await?, (1.0, 1.0));
    let (label, targets) = ("a slow follower", (0.9, 2.0));
    against(label, run_degraded(harness, label, follows, Some(SHORT_STOPS)).await?, targets);
    for (label, stops) in [("a slow leader", SHORT_STOPS), ("a leader with long stops", LONG_STOPS)] {
        against(label, run_degraded(harness, label, async |_, _| Ok(None), Some(stops)).await?, targets);
    }
    Ok(())
}

/// Produces to a new cluster after `prepare`, which may choose the partitions. With `stops`, the victim is slow.
async fn run_degraded(
    harness: &Harness,
    label: &str,
    prepare: impl AsyncFnOnce(&mut Cluster, &Topic) -> Result<Option<Vec<u32>>>,
    stops: Option<Limp>,
) -> Result<Report> {
    let (mut cluster, mut load) = (harness.cluster("").await?, harness.load(LARGE));
    if !harness.options.quick {
        (load.duration, load.warm_up) = (SETTLING + load.duration - load.warm_up(), Some(SETTLING));
    }
    let topic = cluster.topic(12).await?;
    // Preparing may write records of its own.
    load.topic = Some(topic.name.clone());
    let chosen = prepare(&mut cluster, &topic).await?;
    let mut producers = Producers::connect(&cluster.target, &load, &topic).await?;
    if let Some(chosen) = chosen {
        producers.destinations =
            chosen.into_iter().map(|partition| Destination { partition, keys: Vec::new() }).collect();
    }
    let produced = tokio::select! {
        produced = producers.run(Instant::now()) => produced,
        Err(error) = limp(&cluster, stops) => return Err(error),
    };
    if stops.is_some() {
        cluster.signal(VICTIM, Signal::CONT)?;
    }
    cluster.check()?;
    let report = harness.keep(label, produced.verify().await)?;
    harness.note(Figure::higher(format!("{label}: throughput"), report.mib_per_s, "MiB/s"));
    harness.note(Figure::lower(format!("{label}: p99"), millis(report.latency_us.p99), "ms"));
    Ok(report)
}

async fn limp(cluster: &Cluster, stops: Option<Limp>) -> Result {
    let Some(stops) = stops else { return pending().await };
    loop {
        for (signal, time) in [Signal::STOP, Signal::CONT].into_iter().zip(stops) {
            cluster.signal(VICTIM, signal)?;
            sleep(time).await;
        }
    }
}

pub(super) async fn rebalance_group(harness: &Harness) -> Result {
    let options = from_flags(if harness.options.quick { "--partitions 20 --members 3 --runs 1" } else { "" });
    let report = rebalance(&harness.cluster("").await?.target, &options, pending()).await?;
    for (change, handoff) in [("join", report.join), ("leave", report.leave)] {
        harness.note(Figure::fact(format!("{change}: partitions moved"), handoff.moved as f64, ""));
        harness.note(Figure::lower(format!("{change}: until all deliver again"), handoff.resume_ms, "ms"));
        harness.note(Figure::lower(format!("{change}: longest gap of those that stay"), handoff.gap_ms, "ms"));
        harness.note(Figure::fact(format!("{change}: the same with no rebalance"), handoff.baseline_gap_ms, "ms"));
    }
    harness.note(Figure::lower("records repeated or skipped", report.errors as f64, "").target(0.0));
    report.first_error.map_or(Ok(()), |error| Err(Error::Stalled(error)))
}

pub(super) async fn overload(harness: &Harness) -> Result {
    let cluster = harness.cluster(&format!("--memory {OVERLOAD_MEMORY_MIB}MiB")).await?;
    // What the producers keep on the wire, 640 MB, is five times the budget too.
    let (rate, producers) = ((harness.limit() * MIB * 5.0 / 1000.0) as u64 + 1, harness.options.count(64));
    let mut load = harness.load(&format!("{LARGE} --producers {producers} --in-flight 40 --rate {rate}"));
    load.no_verify = false;
    let topic = cluster.topic(load.partitions).await?;
    let produced = Producers::connect(&cluster.target, &load, &topic).await?.run(Instant::now()).await;
    let peak = cluster.total(|usage| usage.peak_resident_bytes)? / MIB;
    let sent: u64 = produced.sent.iter().map(|sent| sent.batches * sent.records_each).sum();
    let report = produced.verify().await;
    harness.keep_with_errors("five times", &report);

    let faults: u64 =
        report.errors_by_kind.iter().filter(|(kind, _)| FAULTS.contains(&kind.as_str())).map(|(_, count)| count).sum();
    let refused = report.errors - faults;
    let unaccounted = faults + sent.abs_diff(report.records + refused);
    harness.note(Figure::fact("offered", rate as f64 * 1000.0 / MIB, "MiB/s"));
    harness.note(Figure::higher("acknowledged", report.mib_per_s, "MiB/s"));
    harness.note(Figure::fact("records held back at the producers", report.unsent as f64, ""));
    harness.note(Figure::fact("records refused with an error", refused as f64, ""));
    harness.note(Figure::lower("records neither refused nor read back", unaccounted as f64, "").target(0.0));
    harness.note(Figure::lower("peak resident memory", peak, "MiB").target(OVERLOAD_MEMORY_MIB as f64));
    match unaccounted {
        0 => Ok(()),
        _ => Err(Error::Stalled(format!("records are unaccounted for ({})", report.kinds()))),
    }
}
