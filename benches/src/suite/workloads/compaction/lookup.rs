//! `get` of a recent key against a ping, and what a cold key asks of the disk.

use std::time::Instant;

use corelog_client::{Client, KeyReader};

use super::table::Table;
use super::{MANY_KEYS, SMALL_VALUE_BYTES, sizes};
use crate::Result;
use crate::figure::Figure;
use crate::report::MIB;
use crate::stats::median;
use crate::suite::cluster::Cluster;
use crate::suite::harness::Harness;
use crate::suite::machine::device_reads;
use crate::suite::workloads::history::restart;
use crate::suite::workloads::partitions::settle;

/// For each size: room for the index, but not for the records.
const MEMORY: [&str; 2] = ["128MiB", "2GiB"];
const COLD_LOOKUPS: u32 = 1000;
/// A recent key is that of one of this many last records.
const RECENT_RECORDS: u64 = 1000;
/// Recent keys are written in so many batches of so many records, and so many are looked up after each.
const BATCHES: u32 = 250;
const BATCH_RECORDS: u64 = 100;
const LOOKUPS_PER_BATCH: usize = 20;

pub(in crate::suite::workloads) async fn lookups(harness: &Harness) -> Result {
    for ((keys, label), memory) in sizes(harness, MANY_KEYS).into_iter().zip(MEMORY) {
        // The scrub's reads would count as those of lookups.
        let mut cluster = harness.cluster(&format!("--memory {memory} --scrub-rate 0")).await?;
        let mut table = Table::fill(&cluster, keys, keys / 10, SMALL_VALUE_BYTES).await?;
        table.compact().await?;
        restart(&mut cluster, &table.topic).await?;
        let client = cluster.client().await?;
        let reader = client.key_reader(&table.topic.name).await?;

        let first = table.time_get(&reader, 0).await? / 1000.0;
        harness.note(Figure::lower(format!("{label}: the first get, which builds the index"), first, "ms"));
        let index = cluster.metric("corelog_key_index_bytes").await? / MIB;
        harness.note(Figure::lower(format!("{label}: the index"), index, "MiB"));
        settle(&cluster, harness.options.duration() / 5).await?;
        cold(harness, &label, &cluster, (&table, &reader)).await?;
        recent(harness, &label, &client, (&mut table, &reader)).await?;
    }
    Ok(())
}

async fn cold(harness: &Harness, label: &str, cluster: &Cluster, (table, reader): (&Table, &KeyReader)) -> Result {
    let read_bytes = async || cluster.metric("corelog_store_read_bytes_total").await;
    let (count, mut times) = (harness.options.count(COLD_LOOKUPS), Vec::new());
    let before = (device_reads(&harness.root), read_bytes().await?);
    for _ in 0..count {
        // The newer records may be in the cache.
        times.push(table.time_get(reader, fastrand::u64(..table.keys / 2)).await?);
    }
    let reads = device_reads(&harness.root).zip(before.0).map_or(f64::NAN, |(after, before)| (after - before) as f64);
    let [reads, kib] = [reads, (read_bytes().await? - before.1) / 1024.0].map(|total| total / f64::from(count));
    harness.note(Figure::lower(format!("{label}: a cold key, p50"), median(times), "µs"));
    harness.note(Figure::lower(format!("{label}: read for it"), kib, "KiB"));
    harness.note(Figure::lower(format!("{label}: disk reads for it"), reads, "").target(3.0));
    Ok(())
}

async fn recent(harness: &Harness, label: &str, client: &Client, (table, reader): (&mut Table, &KeyReader)) -> Result {
    let (mut gets, mut pings) = (Vec::new(), Vec::new());
    for _ in 0..harness.options.count(BATCHES) {
        table.send(BATCH_RECORDS).await?;
        table.flush().await?;
        for _ in 0..LOOKUPS_PER_BATCH {
            let key = table.key_at(table.records - fastrand::u64(1..=RECENT_RECORDS));
            gets.push(table.time_get(reader, key).await?);
            // The protocol has no ping for applications. A lone node answers this from memory, in a few bytes.
            let began = Instant::now();
            client.describe_nodes().await?;
            pings.push(began.elapsed().as_secs_f64() * 1e6);
        }
    }
    let [get, ping] = [gets, pings].map(median);
    harness.note(Figure::fact(format!("{label}: a ping, p50"), ping, "µs"));
    harness.note(Figure::lower(format!("{label}: a recent key, p50"), get, "µs"));
    harness.note(Figure::lower(format!("{label}: against the ping"), get / ping, "×").target(2.0));
    Ok(())
}
