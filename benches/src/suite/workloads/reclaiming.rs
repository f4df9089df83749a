//! What retention costs: bytes written again, space that is not yet free, and a producer's latency.

use std::time::{Duration, Instant};

use corelog_client::{Client, Position, TopicOptions};
use futures_util::future::{try_join, try_join_all};
use tokio::time::sleep;

use super::history::note_disturbance;
use super::partitions::{PROBE, settle};
use super::speed::{LARGE, ONE_AT_A_TIME};
use crate::consume::fill;
use crate::figure::Figure;
use crate::load::LONGEST_RUN;
use crate::produce::Producers;
use crate::report::MIB;
use crate::stats::median;
use crate::suite::cluster::Cluster;
use crate::suite::harness::{Harness, millis};
use crate::target::Topic;
use crate::{Error, LoadOptions, Result};

const REWRITTEN: &str = "corelog_store_rewritten_bytes_total";
const PARTITIONS: u32 = 8;
const RECORD_BYTES: u64 = 1000;
/// The share of the disk's limit that producers use, which leaves room for rewriting.
const LOAD: f64 = 0.4;
const FILE_BYTES: u64 = 64 << 20;
const DEFAULT_FILE_BYTES: u64 = 256 << 20;
const TRICKLE_RECORD: u64 = 100;
/// What a shard holds beside its data: two spare files, the one being written, which is allocated ahead, and a reserve.
pub(super) const SPARE_FILES: u64 = 3;
pub(super) const RESERVE_BYTES: u64 = 32 << 20;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const REWRITE_DEADLINE: Duration = Duration::from_secs(60);
/// Rewriting that has made no progress for this long has ended.
const REWRITE_REST: Duration = Duration::from_secs(1);

/// A node whose files are small beside the data, as they are after months.
async fn node(harness: &Harness) -> Result<Cluster> {
    harness.cluster(&format!("--file-size {} --disk-reserve {RESERVE_BYTES}", file_bytes(harness))).await
}

fn file_bytes(harness: &Harness) -> u64 {
    harness.options.bytes(FILE_BYTES).next_multiple_of(1 << 20)
}

pub(super) async fn one_retention(harness: &Harness) -> Result {
    churn(harness, &[(8, Some(1_500_000_000))], 1.1).await
}

pub(super) async fn mixed_retention(harness: &Harness) -> Result {
    churn(harness, &[(2, None), (6, Some(500_000_000))], 1.5).await
}

/// Writes 6 GB to topics that each have some of 8 producers, and keep some bytes or all.
async fn churn(harness: &Harness, topics: &[(u32, Option<u64>)], most_written: f64) -> Result {
    let cluster = node(harness).await?;
    let (client, total) = (cluster.client().await?, harness.options.bytes(6_000_000_000));
    // A quick run spreads its few bytes over its duration, for reclaiming takes time however little there is.
    let bytes_per_s = (harness.limit() * MIB * LOAD).min(total as f64 / (harness.options.duration() * 3).as_secs_f64());
    let mut loads = Vec::new();
    for (producers, kept) in topics {
        let options = TopicOptions::default().partitions(PARTITIONS);
        let limit = kept.map(|bytes| harness.options.bytes(bytes) / u64::from(PARTITIONS));
        let topic = cluster.topic_with(limit.into_iter().fold(options, TopicOptions::retention_size)).await?;
        let rate = bytes_per_s as u64 / RECORD_BYTES * u64::from(*producers) / 8 + 1;
        let load = harness.load(&format!("{LARGE} --producers {producers} --rate {rate} --no-verify"));
        loads.push((LoadOptions { duration: LONGEST_RUN, ..load }, topic));
    }
    let written_before = cluster.total(|usage| usage.written_bytes)?;
    let spare = SPARE_FILES * file_bytes(harness) + RESERVE_BYTES;
    let produce = try_join_all(loads.iter().map(async |(load, topic)| {
        let mut producers = Producers::connect(&cluster.target, load, topic).await?;
        producers.limit_to(total * u64::from(load.producers) / 8);
        producers.stop_at_error = true;
        harness.keep(&format!("{} producers", load.producers), producers.run(Instant::now()).await.report())
    }));
    let (topics, mut ratios): (Vec<_>, _) = (loads.iter().map(|(_, topic)| topic).collect(), Vec::new());
    let watch = async {
        loop {
            sleep(SAMPLE_INTERVAL).await;
            let (live, produced) = holdings(&client, &topics).await?;
            if produced > total / 2 {
                ratios.push(cluster.disk_bytes().saturating_sub(spare) as f64 / live as f64);
            }
        }
    };
    tokio::select! {
        reports = produce => drop(reports?),
        failed = watch => return failed,
    }
    settle(&cluster, harness.options.duration() / 2).await?;

    let ((live, produced), used) = (holdings(&client, &topics).await?, cluster.disk_bytes());
    let written = cluster.total(|usage| usage.written_bytes)? - written_before;
    for (name, bytes) in [("produced", produced), ("live at the end", live), ("disk used at the end", used)] {
        harness.note(Figure::fact(name, bytes as f64 / MIB, "MiB"));
    }
    // Both ratios are easy for a node that never deletes or frees anything.
    let nearly_all = produced / 10 * 9;
    if live > nearly_all {
        return Err(Error::Stalled("retention deleted almost nothing, so the ratios would say nothing".to_owned()));
    }
    let most = ratios.iter().copied().fold(f64::NAN, f64::max);
    harness.note(Figure::lower("disk used, less the spare pool, against live data", median(ratios), "×").target(1.5));
    harness.note(Figure::lower("the same at its highest", most, "×"));
    if used.saturating_sub(spare) > nearly_all {
        return Err(Error::Stalled("almost no space was reclaimed, so the bytes written would say nothing".to_owned()));
    }
    let amplification = written / produced as f64;
    harness.note(Figure::lower("bytes written for each byte produced", amplification, "×").target(most_written));
    harness.note(Figure::lower("rewritten", cluster.metric(REWRITTEN).await? / MIB, "MiB"));
    Ok(())
}

pub(super) async fn trickle(harness: &Harness) -> Result {
    let (cluster, flags) = (harness.cluster("").await?, format!("{ONE_AT_A_TIME} --record-size {TRICKLE_RECORD}"));
    let topic = cluster.topic(1).await?;
    settle(&cluster, harness.options.duration() / 5).await?;

    let load = LoadOptions { duration: harness.options.duration() * 2, ..harness.load(&format!("{flags} --rate 100")) };
    let before = cluster.total(|usage| usage.written_bytes)?;
    let produced = Producers::connect(&cluster.target, &load, &topic).await?.run(Instant::now()).await;
    let written = cluster.total(|usage| usage.written_bytes)? - before;
    let slow = harness.keep("100 a second", produced.verify().await)?;
    harness.note(Figure::lower("written a record", written / slow.records as f64 / 1024.0, "KiB").target(10.0));
    harness.note(Figure::lower("p50", millis(slow.latency_us.p50), "ms"));

    // A block's size does not depend on the pace, so the rest comes as fast as it can.
    let more = harness.options.bytes(TRICKLE_RECORD * 50_000);
    fill(&cluster.target, &harness.load(&flags), &topic, more).await?;
    settle(&cluster, harness.options.duration() / 2).await?;
    let allowed = DEFAULT_FILE_BYTES + 4 * (more + slow.records * TRICKLE_RECORD);
    harness.note(Figure::lower("disk used", cluster.disk_bytes() as f64 / MIB, "MiB").target(allowed as f64 / MIB));
    Ok(())
}

/// The payload that `topics` hold, and all that they ever got, by their offsets.
async fn holdings(client: &Client, topics: &[&Topic]) -> Result<(u64, u64)> {
    let (mut deleted, mut produced) = (0, 0);
    for topic in topics {
        deleted += client.find_offsets(&topic.name, Position::Earliest).await?.iter().sum::<u64>();
        produced += client.find_offsets(&topic.name, Position::Latest).await?.iter().sum::<u64>();
    }
    Ok(((produced - deleted) * RECORD_BYTES, produced * RECORD_BYTES))
}

pub(super) async fn beside_reclaiming(harness: &Harness) -> Result {
    let (cluster, probe) = (node(harness).await?, harness.load(PROBE));

    let (kept, doomed) = (cluster.topic(PARTITIONS).await?, cluster.topic(PARTITIONS).await?);
    // A quarter of every file survives the purge, so no file is freed without rewriting.
    // That takes batches that are small beside a file.
    let batch = harness.options.count(250);
    let [few, many] = [2, 6].map(|producers| harness.load(&format!("{LARGE} --producers {producers} --batch {batch}")));
    let quarter = harness.options.bytes(1_000_000_000);
    try_join(fill(&cluster.target, &few, &kept, quarter), fill(&cluster.target, &many, &doomed, quarter * 3)).await?;
    settle(&cluster, harness.options.duration() / 5).await?;
    let alone = harness.produce(&cluster, "alone", PROBE).await?.report;

    let (topic, client) = (cluster.topic(PARTITIONS).await?, cluster.client().await?);
    let before = cluster.metric(REWRITTEN).await?;
    client.purge_topic(&doomed.name).await?;
    // A node lets a round or two pass first, in case the survivors die too. That quiet time must not be measured.
    await_rewriting(&cluster, before).await?;
    let reclaiming = watch_rewriting(&cluster, harness.options.duration() * 2);
    let label = "while reclaiming";
    let (beside, (rewritten, busy)) = harness.produce_during(&cluster, label, (&probe, &topic), reclaiming).await?;
    harness.note(Figure::fact("rewritten meanwhile", rewritten / MIB, "MiB"));
    // Quiet time would thin out the slow batches.
    let share = busy.as_secs_f64() / beside.seconds * 100.0;
    harness.note(Figure::higher("share of the run with rewriting under way", share, "%").target(50.0));
    note_disturbance(harness, label, &alone, &beside);
    Ok(())
}

async fn await_rewriting(cluster: &Cluster, before: f64) -> Result {
    let began = Instant::now();
    while cluster.metric(REWRITTEN).await? <= before {
        if began.elapsed() > REWRITE_DEADLINE {
            return Err(Error::Stalled(format!("nothing was rewritten within {REWRITE_DEADLINE:?} of the purge")));
        }
        sleep(SAMPLE_INTERVAL / 5).await;
    }
    Ok(())
}

/// Waits until rewriting rests, or for `longest`. Returns the bytes that were rewritten, and how long that took.
async fn watch_rewriting(cluster: &Cluster, longest: Duration) -> Result<(f64, Duration)> {
    let (began, first) = (Instant::now(), cluster.metric(REWRITTEN).await?);
    let (mut last, mut busy) = (first, Duration::ZERO);
    while began.elapsed() < longest.min(busy + REWRITE_REST) {
        sleep(SAMPLE_INTERVAL).await;
        let now = cluster.metric(REWRITTEN).await?;
        if now > last {
            (last, busy) = (now, began.elapsed());
        }
    }
    Ok((last - first, busy))
}
