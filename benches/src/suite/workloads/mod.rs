//! The table of the suite's workloads.

mod compaction;
mod faults;
mod history;
mod interfaces;
mod kafka;
mod partitions;
mod reclaiming;
mod security;
mod speed;
mod steady;

use futures_util::future::LocalBoxFuture;

use super::harness::Harness;
use crate::Result;

pub(super) struct Workload {
    pub name: &'static str,
    /// `speed`, `scale`, `interfaces`, `compaction`, `security` or `kafka`.
    pub family: &'static str,
    pub about: &'static str,
    pub nodes: &'static [u32],
    /// What one of its clusters holds at most: this many gigabytes, and what the disk takes in this many timed runs.
    pub gigabytes: u64,
    pub durations: u32,
    pub run: fn(&Harness) -> LocalBoxFuture<'_, Result>,
}

macro_rules! workloads {
    ($($family:ident $name:literal $nodes:tt, $gigabytes:literal GB + $durations:literal runs, $run:path, $about:literal;)*) => {
        pub(super) const WORKLOADS: &[Workload] = &[$(Workload {
            name: $name,
            family: stringify!($family),
            about: $about,
            nodes: &$nodes,
            gigabytes: $gigabytes,
            durations: $durations,
            run: |harness| Box::pin($run(harness)),
        }),*];
    };
}

workloads! {
    speed "large-batches" [1, 3], 0 GB + 2 runs, speed::large_batches, "8 producers, batches of 250 × 1,000 B";
    speed "small-records" [1, 3], 0 GB + 1 runs, speed::small_records, "8 producers, batches of 1,000 × 100 B";
    speed "single-records" [1, 3], 0 GB + 1 runs, speed::single_records, "8 producers, one record a request, one in flight";
    speed "1k-partitions" [1, 3], 0 GB + 1 runs, speed::thousand_partitions, "1,000 partitions, batches of 10 × 1,000 B";
    speed "10k-partitions" [1, 3], 0 GB + 1 runs, speed::ten_thousand_partitions, "10,000 partitions against 8, pipelined";
    speed "one-at-a-time" [1, 3], 0 GB + 1 runs, speed::one_at_a_time, "one producer, one record at a time";
    speed "consume" [1, 3], 2 GB + 0 runs, speed::consume_recent, "8 consumers, recent data";
    speed "e2e" [1, 3], 0 GB + 1 runs, speed::end_to_end_at_half, "producer to consumer at half of the top rate";
    speed "failover" [3], 0 GB + 0 runs, faults::failover, "writes to 1,000 partitions after a node is killed or frozen";
    speed "degraded" [3], 0 GB + 1 runs, faults::degraded, "one node of three slow or down, against all up";
    speed "rebalance" [3], 1 GB + 0 runs, faults::rebalance_group, "a member joins and leaves a group of 50 on 1,000 partitions";
    speed "two-shards" [1], 0 GB + 1 runs, speed::two_shards, "produce and fetch on two shards cross no shard";
    speed "kafka-port" [1], 1 GB + 1 runs, kafka::port, "the Kafka port against the native one: two shards, batches of 250 × 1,000 B";
    scale "idle" [3], 0 GB + 0 runs, partitions::idle, "the cost of 50,000 idle partitions";
    scale "create" [3], 1 GB + 0 runs, partitions::create, "creating 10,000 partitions while another topic flows";
    scale "retention" [1], 8 GB + 0 runs, reclaiming::one_retention, "bytes written and disk used, with one retention for all";
    scale "steady" [1, 3], 8 GB + 0 runs, steady::throughput, "large batches and small records with retention, against the disk's sustained rate";
    scale "tail" [1, 3], 8 GB + 0 runs, steady::tail, "producer to consumer from a cold start, with retention";
    scale "trickle" [1], 1 GB + 0 runs, reclaiming::trickle, "bytes written and disk used for small records that are sent singly";
    scale "mixed-retention" [1], 10 GB + 0 runs, reclaiming::mixed_retention, "the same, when a quarter is kept and the rest is short-lived";
    scale "start-up" [1], 21 GB + 0 runs, history::start_up, "start-up after kill -9 and memory, with 2 GB and with 20 GB";
    scale "cold-read" [1], 5 GB + 0 runs, history::cold_read, "a topic of 1,000 partitions read from the disk, whole and by partition";
    scale "beside-reader" [1], 3 GB + 0 runs, history::beside_reader, "a producer's p99 beside a cold reader";
    scale "beside-reclaim" [1], 6 GB + 0 runs, reclaiming::beside_reclaiming, "a producer's p99 while space is reclaimed";
    scale "overload" [1], 0 GB + 2 runs, faults::overload, "producers offer five times what the disk takes";
    interfaces "keyed-records" [1], 1 GB + 0 runs, interfaces::keyed_records, "send and a group's recv of 100 B, on 10,000 partitions against 8";
    interfaces "large-records" [1], 1 GB + 0 runs, interfaces::large_records, "send and a group's recv of 30 kB and of 3 MB";
    interfaces "codecs" [1], 1 GB + 0 runs, interfaces::codecs, "send and a group's recv of JSON, with each codec";
    interfaces "commands" [1], 1 GB + 0 runs, interfaces::commands, "corelog produce and consume, with lines, JSON and each codec";
    compaction "pass" [1], 4 GB + 0 runs, compaction::pass_rate, "the rate of a compaction pass over records of 200 B";
    compaction "overwrites" [1], 3 GB + 0 runs, compaction::overwrites, "disk used and bytes written while a compacted topic is overwritten";
    compaction "beside-pass" [1], 4 GB + 0 runs, compaction::beside_pass, "a producer's p99 during a compaction pass";
    compaction "many-keys" [1], 2 GB + 0 runs, compaction::many_keys, "a compaction pass over 2 and 20 million keys, with 256 MiB of memory";
    compaction "get" [1], 2 GB + 0 runs, compaction::lookups, "get of a recent key and of a cold one, among 2 and 20 million";
    security "tls" [1, 3], 2 GB + 1 runs, security::tls, "throughput, CPU and latency with TLS and without";
    security "login-flood" [1], 1 GB + 0 runs, security::login_flood, "a producer's p99 beside 200 connections that fail to log in";
    kafka "kafka-batches" [1], 1 GB + 1 runs, kafka::large_batches, "as kafka-port, but through librdkafka";
    kafka "kafka-records" [1], 1 GB + 1 runs, kafka::large_records, "the same with batches of 10 × 25,000 B, which cost librdkafka less";
}
