//! Members come and go under steady traffic.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::time::Duration;

use rustix::process::Signal;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Cluster, numbered, sum};
use crate::process::{Feeder, Process, wait_until, whole_lines};

const PARTITIONS: usize = 12;

#[derive(Deserialize)]
struct Printed {
    partition: usize,
    offset: u64,
    value: String,
}

fn parse(lines: &[String]) -> Vec<Printed> {
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Numbered lines that trickle into `corelog produce`.
struct Traffic {
    producer: Process,
    feeder: Feeder,
}

impl Traffic {
    fn start(cluster: &Cluster) -> Self {
        cluster.run(&format!("topic create orders --partitions {PARTITIONS}")).ok();
        cluster.run("group create billing --topic orders").ok();
        let mut producer = cluster.spawn("produce orders");
        let feeder = Feeder::start(producer.input(), Duration::from_millis(20), 20, numbered);
        Self { producer, feeder }
    }

    /// Stops, waits until the group has committed every record, and tells how many there are.
    fn finish(self, cluster: &Cluster) -> u64 {
        let sent = self.feeder.stop();
        self.producer.wait().ok();
        wait_until("the group has committed everything", || sum(&group(cluster)["partitions"], "committed") == sent);
        sent
    }
}

fn group(cluster: &Cluster) -> Value {
    cluster.json("group describe billing")
}

fn wait_for_members(cluster: &Cluster, count: usize, each_owning: usize) {
    wait_until("the members have joined", || {
        let group = group(cluster);
        let members = group["members"].as_array().unwrap();
        members.len() == count && members.iter().all(|it| it["partitions"].as_array().unwrap().len() >= each_owning)
    });
}

fn assert_every_line_is_there(records: &[Printed], sent: u64) {
    let values: BTreeSet<u64> = records.iter().map(|record| record.value.parse().unwrap()).collect();
    assert!(values.iter().copied().eq(0..sent), "{} of {sent} lines were delivered", values.len());
}

#[test]
fn a_hundred_graceful_joins_and_leaves_deliver_every_record_once_and_in_order() {
    let cluster = Cluster::start(3);
    let traffic = Traffic::start(&cluster);
    // All members append to one file, which so holds the deliveries in the order in which they happened.
    let path = cluster.root.path().join("deliveries");
    let join = || {
        let output = File::options().create(true).append(true).open(&path).unwrap();
        Process::start_into(&mut cluster.command("consume orders --group billing --json --session-timeout 1m"), output)
    };
    let mut members = VecDeque::from([join(), join()]);
    wait_for_members(&cluster, 2, 0);

    for round in 0..100 {
        members.push_back(join());
        // Every other leave does not wait for the join's handoffs.
        wait_for_members(&cluster, 3, round % 2 * PARTITIONS / 3);
        members.pop_front().unwrap().stop(Signal::TERM).ok();
    }
    let sent = traffic.finish(&cluster);

    let records = parse(&whole_lines(&fs::read(&path).unwrap()));
    let mut next = [(0, 0); PARTITIONS];
    for Printed { partition, offset, value } in &records {
        let ((next_offset, least_line), line) = (next[*partition], value.parse::<u64>().unwrap());
        assert_eq!(*offset, next_offset, "partition {partition} repeated or skipped");
        assert!(line >= least_line, "partition {partition} has line {line} out of order");
        next[*partition] = (offset + 1, line + 1);
    }
    assert_eq!(records.len() as u64, sent);
    assert_every_line_is_there(&records, sent);
}

#[test]
fn killed_members_skip_nothing_and_repeat_only_what_they_had_not_committed() {
    let cluster = Cluster::start(3);
    let traffic = Traffic::start(&cluster);
    let join = || cluster.spawn("consume orders --group billing --json --session-timeout 2s");
    let mut members = vec![join(), join()];
    // Before each kill: what was committed, and how many lines each member had printed once that was known.
    let mut marks = Vec::new();

    for victim in 0..6 {
        wait_for_members(&cluster, 2, PARTITIONS / 2);
        wait_until("both members deliver", || members[victim..].iter().all(|member| !member.lines().is_empty()));
        let partitions = group(&cluster)["partitions"].take();
        marks.push((partitions, members.iter().map(|member| member.lines().len()).collect::<Vec<_>>()));
        members[victim].signal(Signal::KILL);
        members.push(join());
        wait_until("the newcomer delivers", || !members[victim + 2].lines().is_empty());
    }
    let sent = traffic.finish(&cluster);

    let printed: Vec<_> = members.iter().map(|member| parse(&member.lines())).collect();
    assert!(marks.iter().any(|(partitions, _)| sum(partitions, "committed") > 0));
    for (partitions, printed_then) in &marks {
        for (member, records) in printed.iter().enumerate() {
            for Printed { partition, offset, .. } in &records[printed_then.get(member).copied().unwrap_or(0)..] {
                let committed = partitions[partition]["committed"].as_u64().unwrap_or(0);
                assert!(*offset >= committed, "{partition}:{offset} was delivered after {committed} was committed");
            }
        }
    }
    assert_every_line_is_there(&printed.into_iter().flatten().collect::<Vec<_>>(), sent);
}
