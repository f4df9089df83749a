//! The calls and commands that users have, each timed from one application on one node.

mod calls;
mod commands;

use std::time::Duration;

use corelog_client::Compression;

use self::calls::Records;
pub(super) use self::commands::commands;
use crate::Result;
use crate::corpus::Corpus;
use crate::figure::Figure;
use crate::report::MIB;
use crate::stats::median;
use crate::suite::harness::{Harness, ROUNDS};

/// So that what was written is read from memory, and the figures are the interface's and not the disk's.
const NODE_FLAGS: &str = "--memory 2GiB";

fn throughput(name: String, bytes: u64, time: Duration) -> Figure {
    Figure::higher(name, bytes as f64 / MIB / time.as_secs_f64(), "MiB/s")
}

pub(super) async fn keyed_records(harness: &Harness) -> Result {
    let records = Records::new(Corpus::Random, 100, harness.options.bytes(400_000_000));
    let mut sides = [8, harness.options.count(10_000)].map(|partitions| (partitions, Vec::new()));
    for _ in 0..ROUNDS {
        for (partitions, rounds) in &mut sides {
            rounds.push(records.time(&harness.cluster(NODE_FLAGS).await?, *partitions, Compression::None).await?);
        }
    }
    for (call, time) in [("send", (|it| it.send) as fn(&calls::Timed) -> Duration), ("recv", |it| it.recv)] {
        let [few, many] = sides.each_ref().map(|(partitions, rounds)| {
            let rate = median(rounds.iter().map(|it| records.count as f64 / time(it).as_secs_f64()).collect());
            harness.note(Figure::higher(format!("{call}, {partitions} partitions"), rate, "records/s"));
            rate
        });
        harness.note(Figure::higher(format!("{call}: share of the rate with 8"), many / few * 100.0, "%").target(60.0));
    }
    for (partitions, rounds) in &sides {
        let millis = median(rounds.iter().map(|it| it.join.as_secs_f64() * 1000.0).collect());
        harness.note(Figure::lower(format!("from joining to the first record, {partitions} partitions"), millis, "ms"));
    }
    Ok(())
}

pub(super) async fn large_records(harness: &Harness) -> Result {
    for (name, size) in [("30 kB", 30_000), ("3 MB", 3_000_000)] {
        let records = Records::new(Corpus::Random, size, harness.options.bytes(600_000_000));
        let timed = records.time(&harness.cluster(NODE_FLAGS).await?, 8, Compression::None).await?;
        harness.note(throughput(format!("{name}: send"), records.bytes(), timed.send));
        harness.note(throughput(format!("{name}: recv"), records.bytes(), timed.recv));
    }
    Ok(())
}

pub(super) async fn codecs(harness: &Harness) -> Result {
    for (name, size) in [("200 B", 200), ("20 kB", 20_000)] {
        let cluster = harness.cluster(NODE_FLAGS).await?;
        let records = Records::new(Corpus::Json, size, harness.options.bytes(150_000_000));
        for codec in Compression::ALL {
            let (timed, name) = (records.time(&cluster, 8, codec).await?, format!("{}, {name}", codec.name()));
            harness.note(throughput(format!("{name}: send"), records.bytes(), timed.send));
            harness.note(throughput(format!("{name}: recv"), records.bytes(), timed.recv));
            let stored = timed.stored_bytes as f64 / records.bytes() as f64 * 100.0;
            harness.note(Figure::lower(format!("{name}: stored, against the values"), stored, "%"));
        }
    }
    Ok(())
}
