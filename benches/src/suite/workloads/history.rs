//! Much old data: starting on it, and reading it from the disk.

use std::thread;
use std::time::{Duration, Instant};

use corelog_client::Position;
use corelog_runtime::SECTOR;
use tokio::sync::oneshot;

use super::partitions::PROBE;
use super::speed::LARGE;
use crate::consume::{Consumers, fill, read};
use crate::disk::read_rate;
use crate::figure::Figure;
use crate::load::LONGEST_RUN;
use crate::pacer::Pacer;
use crate::report::MIB;
use crate::source::{Source, Span};
use crate::stats::{Stats, median};
use crate::suite::cluster::Cluster;
use crate::suite::harness::{Harness, millis};
use crate::suite::machine::probe;
use crate::target::Topic;
use crate::{Error, LoadOptions, Report, Result, Target};

const MEMORY: &str = "--memory 256MiB";
/// Enough reads in flight to find a disk's limit.
const SEQUENTIAL_DEPTH: usize = 8;
const RANDOM_DEPTH: usize = 64;
const SINGLE_PARTITIONS: u32 = 20;

/// Kills the only node and starts it again. Returns the time until it tells the ends of `topic`, which must be as before.
pub(super) async fn restart(cluster: &mut Cluster, topic: &Topic) -> Result<Duration> {
    let ends = async |cluster: &Cluster| {
        Ok::<_, Error>(cluster.client().await?.find_offsets(&topic.name, Position::Latest).await?)
    };
    let before = ends(cluster).await?;
    cluster.kill(1);
    let began = Instant::now();
    cluster.revive().await?;
    if ends(cluster).await? != before {
        return Err(Error::Stalled("the partitions end at other offsets after the restart".to_owned()));
    }
    Ok(began.elapsed())
}

pub(super) async fn start_up(harness: &Harness) -> Result {
    let (mut cluster, load) = (harness.cluster(MEMORY).await?, harness.load(LARGE));
    let topic = cluster.topic(100).await?;
    let (mut stored, mut figures) = (0, Vec::new());
    for gigabytes in [2, 20] {
        let size = harness.options.bytes(gigabytes * 1_000_000_000);
        let (mut times, mut writing, mut started) = (Vec::new(), Vec::new(), Vec::new());
        // The time depends on how old the last checkpoint is, so the node is killed at three points. Each step is
        // larger than the node's memory, so that its cache is full again.
        for short_by in [700_000_000, 370_000_000, 0] {
            let until = size - harness.options.bytes(short_by);
            fill(&cluster.target, &load, &topic, until - std::mem::replace(&mut stored, until)).await?;
            writing.push(cluster.total(|usage| usage.peak_resident_bytes)? / MIB);
            times.push(restart(&mut cluster, &topic).await?.as_secs_f64() * 1000.0);
            started.push(cluster.total(|usage| usage.resident_bytes)? / MIB);
        }
        let medians =
            [("start-up", times, "ms"), ("memory once started", started, "MiB"), ("peak memory", writing, "MiB")];
        let medians = medians.map(|(name, values, unit)| (name, median(values), unit));
        for (name, value, unit) in medians {
            harness.note(Figure::lower(format!("{} GB: {name}", size as f64 / 1e9), value, unit));
        }
        figures.push(medians);
    }
    for ((name, small, _), (_, large, _)) in figures[0].into_iter().zip(figures[1]) {
        harness.note(Figure::lower(format!("growth of {name}"), large / small, "×").target(2.0));
    }
    Ok(())
}

pub(super) async fn cold_read(harness: &Harness) -> Result {
    let mut load = harness.load("--producers 8 --consumers 4 --batch 16 --record-size 1000 --in-flight 40 --coalesce");
    load.duration *= 6;
    let block = (load.batch_bytes() as usize).next_multiple_of(SECTOR);
    let sequential =
        probe(&harness.root, &harness.options, |it| read_rate(it, 1 << 20, SEQUENTIAL_DEPTH, false)).await?;
    let random = probe(&harness.root, &harness.options, move |it| read_rate(it, block, RANDOM_DEPTH, true)).await?;
    harness.note(Figure::fact("the disk's sequential reads", sequential, "MiB/s"));
    harness.note(Figure::fact(format!("the disk's random reads of {} KiB", block >> 10), random, "MiB/s"));

    let mut cluster = harness.cluster(MEMORY).await?;
    let topic = cluster.topic(harness.options.count(1000)).await?;
    let sent = fill(&cluster.target, &load, &topic, harness.options.bytes(4_000_000_000)).await?;
    restart(&mut cluster, &topic).await?;
    let whole = Consumers::connect(&cluster.target, &load, &topic).await?.measure(&sent).await;
    let whole = harness.keep("whole topic", whole)?.mib_per_s;
    harness.note(Figure::higher("whole topic", whole, "MiB/s"));
    harness
        .note(Figure::higher("whole topic: share of sequential reads", whole / sequential * 100.0, "%").target(70.0));

    restart(&mut cluster, &topic).await?;
    let single = median(read_singly(&cluster, &load, &topic).await?);
    harness.note(Figure::higher("one partition", single, "MiB/s"));
    harness.note(Figure::higher("one partition: share of random reads", single / random * 100.0, "%").target(60.0));
    Ok(())
}

/// The rates of some partitions that lie far apart, each read alone.
async fn read_singly(cluster: &Cluster, load: &LoadOptions, topic: &Topic) -> Result<Vec<f64>> {
    let (connection, mut rates) = (cluster.target.connection().await?, Vec::new());
    let consumers = Consumers::connect(&cluster.target, load, topic).await?;
    for partition in (0..topic.partitions).step_by(topic.partitions.div_ceil(SINGLE_PARTITIONS) as usize) {
        let span = Span { partitions: partition..partition + 1, from: Position::Earliest, until_end: true };
        let reader = Source::open(connection.clone(), topic.clone(), span).await?;
        let mut received = consumers.received(Stats::new(Instant::now(), Duration::ZERO, LONGEST_RUN));
        read(reader, Pacer::free(received.stats.window.end), load.batch_records() as usize, &mut received).await?;
        let report = received.stats.report(Instant::now());
        report.first_error.map_or(Ok(()), |error| Err(Error::Stalled(error)))?;
        rates.push(report.mib_per_s);
    }
    Ok(rates)
}

pub(super) async fn beside_reader(harness: &Harness) -> Result {
    let (mut cluster, load) =
        (harness.cluster(MEMORY).await?, harness.load(&format!("{LARGE} --consumers 1 --no-verify")));
    let old = cluster.topic(load.partitions).await?;
    fill(&cluster.target, &load, &old, harness.options.bytes(2_000_000_000)).await?;
    restart(&mut cluster, &old).await?;
    let alone = harness.produce(&cluster, "alone", PROBE).await?.report;

    let (probe, duration) = (harness.load(PROBE), harness.options.duration());
    let topic = cluster.topic(probe.partitions).await?;
    let reading = async {
        let (answer, answered) = oneshot::channel();
        let target = cluster.target.clone();
        // On the producer's thread, the reader's own work would count as the node's latency.
        thread::spawn(move || answer.send(read_for(&target, load, &old, duration)));
        answered.await.expect("the reader does not panic")
    };
    let (beside, rate) = harness.produce_during(&cluster, "beside a cold reader", (&probe, &topic), reading).await?;
    harness.note(Figure::higher("the reader's throughput", rate, "MiB/s"));
    note_disturbance(harness, "beside a cold reader", &alone, &beside);
    Ok(())
}

/// Reads a topic again and again, on a runtime of its own. Returns the rate in MiB a second.
fn read_for(target: &Target, mut load: LoadOptions, topic: &Topic, duration: Duration) -> Result<f64> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Error::doing("start the reader"))?.block_on(async {
        let (began, mut records) = (Instant::now(), 0);
        while let Some(left) = duration.checked_sub(began.elapsed()) {
            load.duration = left;
            let report = Consumers::connect(target, &load, topic).await?.measure(&[]).await;
            report.first_error.map_or(Ok(()), |error| Err(Error::Stalled(error)))?;
            records += report.records;
        }
        Ok((records * load.record_size.0) as f64 / MIB / began.elapsed().as_secs_f64())
    })
}

pub(super) fn note_disturbance(harness: &Harness, label: &str, alone: &Report, disturbed: &Report) {
    let [alone, disturbed] = [alone, disturbed].map(|report| millis(report.latency_us.p99));
    harness.note(Figure::lower("p99 alone", alone, "ms"));
    harness.note(Figure::lower(format!("p99 {label}"), disturbed, "ms"));
    harness.note(Figure::lower("against p99 alone", disturbed / alone, "×").target(2.0));
}
