//! What a record and an idle shard cost does not grow with the cluster, and grows little with idle partitions.

use std::time::Duration;

use corelog_client::Record;
use corelog_node::Tuning;
use corelog_runtime::sim::Stats;
use corelog_tests::{World, branch_count, keep_warnings, millis, secs, sleep, warnings};

const TOPIC: &str = "orders";
/// A multiple of the time between two heartbeats, on any link.
const SPAN: Duration = Duration::from_millis(1200);
const RECORDS_PER_PARTITION: u32 = 6;

/// Of all hosts, the client's too. A message is one write to a socket, and a wake-up one poll of a task.
#[derive(Debug)]
struct Cost {
    messages: f64,
    bytes: f64,
    wake_ups: f64,
    disk_bytes: f64,
}

impl Cost {
    /// What `count` gives of each counter, divided by `units`.
    fn per(units: f64, count: impl Fn(fn(&Stats) -> u64) -> u64) -> Self {
        let per_unit = |counter| (count(counter) as f64 / units * 10.0).round() / 10.0;
        Self {
            messages: per_unit(|it| it.socket_writes),
            bytes: per_unit(|it| it.bytes_sent),
            wake_ups: per_unit(|it| it.polls),
            disk_bytes: per_unit(|it| it.bytes_written),
        }
    }

    fn is_about(&self, other: &Self) -> bool {
        let figures = |it: &Self| [it.messages, it.bytes, it.wake_ups, it.disk_bytes];
        figures(self).into_iter().zip(figures(other)).all(|(own, other)| own <= 1.25 * other)
    }
}

/// The cost of an idle shard in a second, and what a record adds. Each shard leads one partition, with the same load.
fn costs(nodes: usize, shards: u16) -> (Cost, Cost) {
    let mut tuning = World::tuning();
    // Preparing a file would fall into the measurement by chance.
    (tuning.store.file_size, tuning.store.prime_bytes) = (64 << 20, 0);
    let world = World::running(1, &vec![shards; nodes], tuning);
    let partitions = nodes as u32 * u32::from(shards);
    world.create_topic(TOPIC, partitions);
    let producer = world.producer(TOPIC);
    let produce = |records: u32| {
        let lane = |partition| {
            let (producer, io, pause) = (producer.clone(), world.io(), SPAN / RECORDS_PER_PARTITION);
            world.spawn(async move {
                sleep(&io, pause * partition / partitions).await;
                for sent in 1..=records {
                    producer.send(Record::new(vec![0; 1000]).partition(partition)).await.unwrap().await.unwrap();
                    sleep(&io, if sent < records { pause - millis(5) } else { Duration::ZERO }).await;
                }
            })
        };
        Vec::from_iter((0..partitions).map(lane))
    };
    produce(1).into_iter().for_each(|lane| world.join(lane));
    // Nodes go on telling each other of their progress for a while.
    world.run_for(secs(3));

    let start = world.sim().stats();
    world.run_for(SPAN);
    let idle = world.sim().stats();
    let lanes = produce(RECORDS_PER_PARTITION);
    world.run_for(SPAN);
    let loaded = world.sim().stats();
    assert!(lanes.iter().all(|lane| lane.is_done()));

    let idling = |counter: fn(&Stats) -> u64| counter(&idle) - counter(&start);
    let added = |counter: fn(&Stats) -> u64| counter(&loaded) - counter(&idle) - idling(counter);
    let partitions = f64::from(partitions);
    (
        Cost::per(partitions * SPAN.as_secs_f64(), idling),
        Cost::per(partitions * f64::from(RECORDS_PER_PARTITION), added),
    )
}

#[test]
fn costs_stay_flat_from_3_nodes_of_2_shards_to_9_nodes_of_32() {
    let [(small_idle, small_record), (large_idle, large_record)] = [costs(3, 2), costs(9, 32)];
    println!("an idle shard, each second: {small_idle:?}, then {large_idle:?}");
    println!("a record of 1,000 bytes: {small_record:?}, then {large_record:?}");
    assert!(large_idle.is_about(&small_idle) && large_record.is_about(&small_record));
}

#[test]
fn links_that_take_turns_outlast_a_pause_and_still_time_out_after_a_second() {
    let world = World::running(2, &[2; 9], World::tuning());
    world.create_topic(TOPIC, 18);
    let partition = (0..18).find(|partition| world.leading_shard(TOPIC, *partition).1 == 1).unwrap();
    let leader = world.leader_of(TOPIC, partition);
    keep_warnings();
    for _ in 0..4 {
        world.run_for(millis(2600));
        world.host(leader).pause();
        world.run_for(millis(500));
        world.host(leader).resume();
    }
    world.run_for(secs(1));
    assert_eq!(warnings(), [""; 0]);

    world.cut_power(leader);
    world.run_for(millis(1100));

    let lost = format!("shard 1 has lost its link to shard 1 of node {leader}");
    assert_eq!(warnings().iter().filter(|line| line.contains(&lost)).count(), 8);
}

#[test]
fn the_sweep_of_idle_partitions_adds_few_wake_ups_and_misses_none() {
    // As many groups a beat as 9,000 partitions have at the default period.
    let world = World::running(3, &[1; 3], Tuning { sweep_period: secs(10), ..World::tuning() });
    let wake_ups = || {
        world.run_for(secs(5));
        let (polls, compared) = (world.sim().stats().polls, branch_count("checksums compared"));
        world.run_for(secs(10));
        (world.sim().stats().polls - polls, branch_count("checksums compared") - compared)
    };
    let (empty, _) = wake_ups();
    world.create_topic(TOPIC, 300);
    let (full, compared) = wake_ups();

    println!("wake-ups of three nodes in 10 s: {empty} without partitions, {full} with them");
    assert!(full <= empty * 5 / 4 && compared >= 2 * 300, "{compared} checksums were compared");
}
