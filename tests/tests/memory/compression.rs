//! A small batch that decompresses to a large one takes a node no more memory than its budget allows.

use corelog_node::Tuning;
use corelog_protocol::batch::{BatchBuilder, Compression, seal};
use corelog_protocol::messages::{FindOffsets, OffsetSpec};
use corelog_protocol::{Offset, Timestamp};
use corelog_tests::{World, one, produce};

use crate::heap::Gauge;

const MEMORY: usize = 32 << 20;

#[test]
fn checking_and_searching_a_batch_of_sixty_megabytes_stays_within_the_memory_of_a_small_node() {
    let world = World::running(1, &[1], Tuning { memory: MEMORY as u64, ..World::tuning() });
    world.create_topic("orders", 4);
    let value = vec![0; 30 << 20];
    for (partition, codec) in (0..).zip([Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd]) {
        let mut builder = BatchBuilder::with_capacity(61 << 20);
        (1..=2).for_each(|time| builder.push(Timestamp(time), None, Some(&value), &[]));
        let mut batch = builder.finish(codec);
        seal(&mut batch, None);
        let group = world.placement("orders", partition).group;

        let gauge = Gauge::start();
        world.ok(world.caller().ask(produce(group, batch.into())));
        let find = FindOffsets { partitions: one(group, OffsetSpec::Time(Timestamp(2))) };
        assert_eq!(world.ok(world.caller().ask(find)).offset, Offset(1));
        // The simulated disk and sockets hold the batch too.
        assert!(gauge.peak() < MEMORY, "{codec:?} takes {} MiB", gauge.peak() >> 20);
    }
}
