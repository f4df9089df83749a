//! Records that expire or are deleted, and the space that they leave.

mod age;
mod clocks;
mod control_entries;
mod size;
mod space;

use std::ops::Range;
use std::time::Duration;

use corelog_client::{ProducerOptions, Record, TopicOptions};

use crate::scenarios::fixture::*;

fn cluster_with(seed: u64, options: TopicOptions) -> ScenarioCluster {
    let cluster = ScenarioCluster::empty(seed, |_| ());
    cluster.ok(cluster.admin.create_topic(TOPIC, options));
    cluster
}

/// The offsets that the first partition holds.
#[track_caller]
fn held(cluster: &ScenarioCluster) -> Range<u64> {
    loop {
        let partition = cluster.ok(cluster.admin.describe_topic(TOPIC)).partitions.swap_remove(0);
        if let (Some(start), Some(end)) = (partition.start_offset, partition.end_offset) {
            return start..end;
        }
    }
}

#[track_caller]
fn assert_held_after(cluster: &ScenarioCluster, time: Duration, offsets: Range<u64>) {
    cluster.run_for(time);
    assert_eq!(held(cluster), offsets);
}

/// Stores each record in the first partition, as a batch of its own.
#[track_caller]
fn store(cluster: &ScenarioCluster, records: impl IntoIterator<Item = Record>) {
    let producer = cluster.ok(cluster.admin.producer(TOPIC, ProducerOptions::default()));
    for record in records {
        cluster.ok(async { producer.send_batch(Some(0), [record]).await?.await });
    }
}
