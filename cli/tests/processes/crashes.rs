//! What is acknowledged survives `kill -9`.

use std::io::Write;

use crate::cluster::{Cluster, numbered};
use crate::process::wait_until;

/// About 8 MB of lines of every length, empty ones included.
fn text() -> String {
    let words = "the quick brown fox \u{2014} na\u{ef}ve\ttext ".repeat(10);
    (0..50_000).map(|line: usize| words.chars().take(line * 37 % 301).collect::<String>() + "\n").collect()
}

#[test]
fn a_text_file_comes_back_byte_for_byte_also_after_every_node_is_killed() {
    let (mut cluster, text) = (Cluster::start(3), text());
    cluster.fill("book", 1, text.clone());
    assert!(cluster.run("consume book --until-end").ok() == text);

    (1..=3).for_each(|id| cluster.kill(id));
    cluster.restart();

    assert!(cluster.run("consume book --until-end").ok() == text);
}

#[test]
fn each_line_is_stored_once_when_leaders_are_killed_in_the_middle_of_a_produce() {
    const ROUND: u64 = 40_000;
    let mut cluster = Cluster::with_topic(3, "orders");
    let mut producer = cluster.spawn("produce orders --print-acks");
    let mut input = producer.input();

    for first in [0, ROUND, 2 * ROUND] {
        let leader = cluster.partitions("orders")[0]["leader"].as_u64().unwrap();
        // The last lines are held back, so the produce is unfinished at the kill however fast the cluster is.
        let held_back = first + ROUND - 100;
        input.write_all(numbered(first..held_back).as_bytes()).unwrap();
        cluster.kill(leader as u16);
        input.write_all(numbered(held_back..first + ROUND).as_bytes()).unwrap();
        wait_until("the round is acknowledged", || producer.lines().len() as u64 == first + ROUND);
        cluster.restart();
    }
    drop(input);

    assert!(producer.wait().ok().lines().eq((0..3 * ROUND).map(|offset| format!("{} 0 {offset}", offset + 1))));
    assert!(cluster.run("consume orders --until-end").ok() == numbered(0..3 * ROUND));
}
