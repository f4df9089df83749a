//! What partitions cost while they are idle, and after they are gone.

use corelog_protocol::messages::DescribePartitions;
use corelog_tests::{World, batch, forget_history, one, produce, secs};

use crate::heap::Gauge;

fn one_shard_each(nodes: usize) -> World {
    let mut tuning = World::tuning();
    tuning.store.cache_bytes = 256 << 10;
    let world = World::running(1, &vec![1; nodes], tuning);
    world.create_topic("steady", 1);
    world
}

/// The simulated disks are in the heap too, but for their sectors of zeros.
fn on_disk(world: &World) -> isize {
    let sectors = |node| {
        let files = world.host(node).files().into_iter().map(move |path| world.host(node).read_file(path).unwrap());
        files.map(|file| file.chunks(4096).filter(|sector| **sector != [0; 4096]).count()).sum::<usize>()
    };
    (world.nodes().map(sectors).sum::<usize>() * 4096).cast_signed()
}

#[test]
fn an_idle_replica_takes_less_than_four_kibibytes_and_writes_nothing() {
    const PARTITIONS: isize = 3000;
    let world = one_shard_each(3);
    let (gauge, disk) = (Gauge::start(), on_disk(&world));
    world.create_topic("idle", PARTITIONS as u32);
    world.run_for(secs(15));
    forget_history();
    let each = (gauge.growth() - (on_disk(&world) - disk)) / (3 * PARTITIONS);
    println!("{each} bytes a replica");
    assert!(each < 4096, "{each} bytes a replica");
    world.assert_idle_for(secs(15));
}

#[test]
fn twenty_thousand_partitions_come_and_go_beside_a_producer_and_memory_and_disk_return() {
    let world = one_shard_each(1);
    let (client, group) = (world.client(), world.placement("steady", 0).group);
    let report = || world.ok(world.caller().ask(DescribePartitions { partitions: one(group, ()) }));
    let (term, mut wire) = (report().term, world.wire(1, 0));
    let gauge = Gauge::start();
    let mut levels = Vec::new();
    for _ in 0..4 {
        let (admin, produced) = (client.clone(), report().end);
        let churn = world.spawn(async move {
            admin.create_topic("wide", corelog_client::TopicOptions::default().partitions(20_000)).await?;
            admin.delete_topic("wide").await
        });
        while !churn.is_done() {
            world.ask_on(&mut wire, produce(group, batch(&["tick"], None))).unwrap();
        }
        world.join(churn).unwrap();
        assert!(report().end.0 > produced.0 + 1, "records flow meanwhile");
        world.run_for(secs(60));
        forget_history();
        levels.push((gauge.growth() - on_disk(&world), world.host(1).disk_usage()));
    }
    println!("{levels:?}");
    assert_eq!(report().term, term);
    let [(memory, _), .., (last_memory, last_disk)] = levels[..] else { unreachable!() };
    // Each round's partitions take some 40 MB of memory while they live, and write 9 MB. Spare files come and go.
    assert!(last_memory < 12 << 20 && last_memory < memory + (2 << 20), "{levels:?}");
    assert!(last_disk <= World::tuning().store.reserve_bytes + (12 << 20), "{levels:?}");
}
