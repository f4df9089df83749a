//! `corelog consume` without a group.

use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;

use crate::cluster::{Cluster, numbered};
use crate::process::{Process, wait_until};

#[test]
fn reading_starts_at_any_position() {
    let cluster = Cluster::with_topic(1, "days");
    let days = (1..=5).map(|day| format!("{{\"value\":\"{day}\",\"timestamp\":\"2020-01-0{day}\"}}\n"));
    cluster.spawn("produce days --input json").feed(days.collect::<String>()).ok();

    for (flags, days) in [
        ("", 1..6),
        ("--from latest", 6..6),
        ("--from 3", 4..6),
        ("--from last:2", 4..6),
        ("--from max-timestamp", 5..6),
        ("--rack elsewhere", 1..6),
        ("--last 99", 1..6),
        ("--from 2020-01-02T12:00:00Z", 3..6),
        ("--from 1h", 6..6),
        ("--from 1 --count 2", 2..4),
        ("--count 0", 1..1),
    ] {
        assert_eq!(cluster.run(&format!("consume days --until-end {flags}")).ok(), numbered(days), "{flags}");
    }
}

#[test]
fn one_partition_is_read_alone_and_a_missing_one_is_an_error() {
    let cluster = Cluster::with_topic(1, "orders --partitions 2");
    cluster.spawn("produce orders --partition 0").feed("zero").ok();
    cluster.spawn("produce orders --partition 1").feed("one").ok();

    assert_eq!(cluster.run("consume orders --partition 1 --until-end").ok(), "one\n");
    cluster.run("consume orders --partition 2").fails(1, "partition 2");
    cluster.run("consume missing").fails(1, "missing");
}

#[test]
fn new_records_are_printed_as_they_come_until_a_signal() {
    let cluster = Cluster::with_orders(1, 1, "old");
    let consumer = cluster.spawn("consume orders");
    wait_until("the old record is printed", || consumer.lines().len() == 1);

    cluster.spawn("produce orders").feed("new").ok();
    wait_until("the new record is printed", || consumer.lines().len() == 2);

    assert_eq!(consumer.stop(Signal::INT).ok(), "old\nnew\n");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let cluster = Cluster::with_orders(1, 1, numbered(0..50_000));
    let mut consumer = Process::start_into(&mut cluster.command("consume orders"), Stdio::piped());

    consumer.child.0.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();

    let ended = consumer.wait();
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), ""));
}
