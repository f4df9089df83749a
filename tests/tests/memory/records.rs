//! The way of a record through three nodes allocates nothing for it.

use corelog_protocol::Offset;
use corelog_tests::{World, batch, fetch, produce};

use crate::heap::Gauge;

const BATCHES: u64 = 50;

/// Of the whole cluster, for producing and fetching batches of about 60 KB.
fn allocations(records: usize) -> u64 {
    let mut tuning = World::tuning();
    (tuning.store.file_size, tuning.store.checkpoint_bytes) = (64 << 20, 64 << 20);
    let world = World::running(1, &[1, 1, 1], tuning);
    world.create_topic("orders", 1);
    let (group, mut wire) = (world.placement("orders", 0).group, world.wire(world.leader_of("orders", 0), 0));
    let value = "x".repeat(60_000 / records - 8);
    let batch = batch(&vec![value.as_str(); records], None);
    let gauge = Gauge::start();
    for number in 0..BATCHES {
        let offset = number * records as u64;
        assert_eq!(world.ask_on(&mut wire, produce(group, batch.clone())).unwrap().offset, Offset(offset));
        assert_eq!(world.ask_on(&mut wire, fetch(group, offset, 1)).unwrap().batches.len(), 1);
    }
    gauge.allocations()
}

#[test]
fn three_thousand_records_in_a_batch_take_no_more_allocations_than_one() {
    let [few, many] = [1, 3000].map(allocations);
    println!("{few} and {many} allocations for {BATCHES} batches");
    assert!(many <= few + few / 10, "{many} allocations against {few}");
}
