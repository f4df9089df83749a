//! Records that expire or are deleted, and the space that they leave.

mod age;
mod clocks;
mod control_entries;
mod size;
mod space;

use std::ops::Range;

use corelog_client::{ProducerOptions, Record, TopicOptions};

use crate::scenarios::stage::*;

fn stage_with(seed: u64, options: TopicOptions) -> Stage {
    let stage = Stage::empty(seed, |_| ());
    stage.ok(stage.admin.create_topic(TOPIC, options));
    stage
}

/// The offsets that the first partition holds.
#[track_caller]
fn held(stage: &Stage) -> Range<u64> {
    loop {
        let partition = stage.ok(stage.admin.describe_topic(TOPIC)).partitions.swap_remove(0);
        if let (Some(start), Some(end)) = (partition.start_offset, partition.end_offset) {
            return start..end;
        }
    }
}

/// Stores each record in the first partition, as a batch of its own.
#[track_caller]
fn store(stage: &Stage, records: impl IntoIterator<Item = Record>) {
    let producer = stage.ok(stage.admin.producer(TOPIC, ProducerOptions::default()));
    for record in records {
        stage.ok(async { producer.send_batch(Some(0), [record]).await?.await });
    }
}
