//! One pass: its rate, what it does to a producer, and its memory when the keys do not fit.

use tokio::time::sleep;

use super::table::Table;
use super::{AMPLE_MEMORY, MANY_KEYS, SMALL_VALUE_BYTES, VALUE_BYTES, sizes};
use crate::Result;
use crate::figure::Figure;
use crate::report::MIB;
use crate::stats::median;
use crate::suite::harness::{Harness, ROUNDS, millis};
use crate::suite::workloads::partitions::{PROBE, settle};

const KEYS: u64 = 5_000_000;
const SCARCE_MEMORY: u64 = 256 << 20;
const READ: &str = "corelog_compaction_read_bytes_total";
/// Few, since each may read most of the partition.
const LOOKUPS: u64 = 5;

fn rounds(harness: &Harness) -> usize {
    if harness.options.quick { 1 } else { ROUNDS }
}

pub(in crate::suite::workloads) async fn pass_rate(harness: &Harness) -> Result {
    let mut medians = Vec::new();
    for (keys, label) in sizes(harness, KEYS) {
        let (mut rates, mut costs) = (Vec::new(), Vec::new());
        for _ in 0..rounds(harness) {
            let cluster = harness.cluster(AMPLE_MEMORY).await?;
            let table = Table::fill(&cluster, keys, keys, VALUE_BYTES).await?;
            let (bytes, before) = (table.bytes(table.records), cluster.total(|usage| usage.cpu_seconds)?);
            rates.push(bytes / MIB / table.time_compaction(&cluster).await?.as_secs_f64());
            costs.push((cluster.total(|usage| usage.cpu_seconds)? - before) / (bytes / 1e9));
            table.verify().await?;
        }
        let rate = median(rates);
        harness.note(Figure::higher(format!("{label}: rate"), rate, "MiB/s"));
        harness.note(Figure::lower(format!("{label}: servers' CPU"), median(costs), "s/GB"));
        medians.push(rate);
    }
    harness.note(Figure::higher("share of the rate with a tenth of the keys", medians[1] / medians[0] * 100.0, "%"));
    Ok(())
}

pub(in crate::suite::workloads) async fn beside_pass(harness: &Harness) -> Result {
    let (probe, duration) = (harness.load(PROBE), harness.options.duration());
    // One pass over the larger table gives more samples than all those over the smaller.
    for ((keys, label), count) in sizes(harness, KEYS).into_iter().zip([rounds(harness), 1]) {
        let mut rounds = Vec::new();
        for _ in 0..count {
            let cluster = harness.cluster(AMPLE_MEMORY).await?;
            let table = Table::fill(&cluster, keys, keys, VALUE_BYTES).await?;
            settle(&cluster, duration / 10).await?;
            let topics = [cluster.topic(probe.partitions).await?, cluster.topic(probe.partitions).await?];
            let names = ["alone", "during a pass"].map(|it| format!("{label}, {it}"));
            let rest = async {
                sleep(duration / 3).await;
                Ok(())
            };
            let (alone, ()) = harness.produce_during(&cluster, &names[0], (&probe, &topics[0]), rest).await?;
            let (beside, ()) =
                harness.produce_during(&cluster, &names[1], (&probe, &topics[1]), table.compact()).await?;
            rounds.push([millis(alone.latency_us.p99), millis(beside.latency_us.p99), beside.seconds]);
        }
        let [alone, beside, seconds] = [0, 1, 2].map(|column| median(rounds.iter().map(|it| it[column]).collect()));
        harness.note(Figure::fact(format!("{label}: the pass"), seconds, "s"));
        harness.note(Figure::lower(format!("{label}: p99 alone"), alone, "ms"));
        harness.note(Figure::lower(format!("{label}: p99 during a pass"), beside, "ms"));
        harness.note(Figure::lower(format!("{label}: against p99 alone"), beside / alone, "×").target(2.0));
    }
    Ok(())
}

pub(in crate::suite::workloads) async fn many_keys(harness: &Harness) -> Result {
    let mut times = Vec::new();
    for (keys, label) in sizes(harness, MANY_KEYS) {
        let cluster = harness.cluster(&format!("--memory {SCARCE_MEMORY}")).await?;
        let table = Table::fill(&cluster, keys, keys / 10, SMALL_VALUE_BYTES).await?;
        let client = cluster.client().await?;
        let stored = client.partition_sizes(&table.topic.name).await?[0];
        let seconds = table.time_compaction(&cluster).await?.as_secs_f64();
        harness.note(Figure::lower(format!("{label}: the pass"), seconds, "s"));
        let reads = cluster.metric(READ).await? / stored as f64;
        harness.note(Figure::lower(format!("{label}: bytes read for each byte stored"), reads, "×"));
        times.push(seconds);

        table.verify().await?;
        let (reader, mut gets) = (client.key_reader(&table.topic.name).await?, Vec::new());
        for step in 0..LOOKUPS {
            gets.push(table.time_get(&reader, keys / LOOKUPS * step).await? / 1000.0);
        }
        harness.note(Figure::lower(format!("{label}: get of a cold key"), median(gets), "ms"));
        let peak = cluster.total(|usage| usage.peak_resident_bytes)? / MIB;
        harness.note(Figure::lower(format!("{label}: peak memory"), peak, "MiB").target(SCARCE_MEMORY as f64 / MIB));
    }
    harness.note(Figure::lower("growth of the pass's time", times[1] / times[0], "×"));
    Ok(())
}
