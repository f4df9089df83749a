//! What one change of the metadata allocates, among few topics and groups and among many.

use corelog_protocol::QualifiedName;
use corelog_protocol::messages::*;
use corelog_tests::{World, millis, new_topic, secs};

use crate::heap::Gauge;

fn name(number: usize) -> QualifiedName {
    format!("n{number}").parse().unwrap()
}

/// The median bytes for creating a topic, deleting one, and deleting a group. Each group has claimed its own topic.
fn costs(count: usize) -> [u64; 3] {
    let mut tuning = World::tuning();
    // Checkpoints and the sweep go by all that a node holds, and would fall into the measurement by chance.
    (tuning.store.file_size, tuning.store.checkpoint_bytes) = (64 << 20, 256 << 20);
    (tuning.sweep_period, tuning.store.prime_bytes) = (secs(1_000_000), 0);
    let world = World::running(1, &[1], tuning);
    let mut wire = world.wire(1, 0);
    let topic = |number: usize| new_topic(world.write_id(), &format!("n{number}"), 1);
    for numbers in Vec::from_iter(0..count).chunks(100) {
        let each = || numbers.iter().copied();
        world.pipeline(&mut wire, each().map(topic));
        let create = |it| CreateConsumerGroup { write: world.write_id(), name: name(it), topics: vec![name(it)] };
        world.pipeline(&mut wire, each().map(create));
        let resets = each().map(|it| ResetConsumerGroup { write: world.write_id(), name: name(it) });
        let claims = world.pipeline(&mut wire, resets).into_iter().map(|ResetGranted { group, epoch }| {
            let partitions = vec![Part { group: corelog_protocol::ConsensusGroupId(group.0), ask: epoch }];
            Claim { consumer_group: group, member: None, partitions }
        });
        world.run_for(millis(50));
        assert!(world.pipeline(&mut wire, claims).iter().all(|claimed| claimed.partitions[0].is_ok()));
    }
    world.run_for(secs(5));

    let mut median = |change: &dyn Fn(usize) -> corelog_protocol::Request| {
        let mut bytes = Vec::from_iter((0..15).map(|number| {
            let (request, gauge) = (change(number), Gauge::start());
            let id = world.ok(wire.send(request));
            world.ok(wire.answer_to(id)).result.unwrap();
            world.run_for(millis(20));
            gauge.allocated()
        }));
        *bytes.select_nth_unstable(7).1
    };
    [
        median(&|number| topic(count + number).into()),
        median(&|number| DeleteTopic { write: world.write_id(), name: name(2 * number) }.into()),
        median(&|number| DeleteConsumerGroup { write: world.write_id(), name: name(2 * number + 1) }.into()),
    ]
}

#[test]
fn a_change_allocates_as_much_among_thousands_of_topics_and_groups_as_among_a_hundred() {
    let (few, many) = (costs(100), costs(4_000));
    println!("{few:?} {many:?}");
    assert!(few.iter().zip(many).all(|(few, many)| many < few * 3 / 2), "{few:?} {many:?}");
}
