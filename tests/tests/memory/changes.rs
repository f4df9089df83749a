//! What one change of the metadata allocates, among few topics and groups and among many.

use std::time::Duration;

use corelog_protocol::messages::*;
use corelog_protocol::{Call, QualifiedName};
use corelog_tests::{Wire, World};

use crate::heap::Gauge;

fn name(number: usize) -> QualifiedName {
    format!("n{number}").parse().unwrap()
}

fn pipeline<C: Call>(world: &World, wire: &mut Wire, requests: impl Iterator<Item = C>) -> Vec<C::Reply> {
    let ids: Vec<_> = requests.map(|request| world.run(wire.send(request)).unwrap()).collect();
    ids.into_iter().map(|id| C::unwrap(world.run(wire.answer_to(id)).unwrap().result.unwrap()).unwrap()).collect()
}

fn topic(world: &World, number: usize) -> CreateTopic {
    let (write, retention) = (world.write_id(), Retention::default());
    CreateTopic { write, name: name(number), partitions: 1, replicas: None, retention }
}

/// The median bytes for creating a topic, deleting one, and deleting a group. Each group has claimed its own topic.
fn costs(count: usize) -> [u64; 3] {
    let mut tuning = World::tuning();
    // Checkpoints and the sweep go by all that a node holds, and would fall into the measurement by chance.
    (tuning.store.file_size, tuning.store.checkpoint_bytes) = (64 << 20, 256 << 20);
    (tuning.sweep_period, tuning.store.prime_bytes) = (Duration::from_secs(1_000_000), 0);
    let world = World::running(1, &[1], tuning);
    let mut wire = world.wire(1, 0);
    for numbers in Vec::from_iter(0..count).chunks(100) {
        let each = || numbers.iter().copied();
        pipeline(&world, &mut wire, each().map(|number| topic(&world, number)));
        let create = |it| CreateConsumerGroup { write: world.write_id(), name: name(it), topics: vec![name(it)] };
        pipeline(&world, &mut wire, each().map(create));
        let resets = each().map(|it| ResetConsumerGroup { write: world.write_id(), name: name(it) });
        let claims = pipeline(&world, &mut wire, resets).into_iter().map(|ResetGranted { group, epoch }| {
            let partitions = vec![Part { group: corelog_protocol::ConsensusGroupId(group.0), ask: epoch }];
            Claim { consumer_group: group, member: None, partitions }
        });
        world.run_for(Duration::from_millis(50));
        assert!(pipeline(&world, &mut wire, claims).iter().all(|claimed| claimed.partitions[0].is_ok()));
    }
    world.run_for(Duration::from_secs(5));

    let mut median = |change: &dyn Fn(usize) -> corelog_protocol::Request| {
        let mut bytes = Vec::from_iter((0..15).map(|number| {
            let (request, gauge) = (change(number), Gauge::start());
            let id = world.run(wire.send(request)).unwrap();
            world.run(wire.answer_to(id)).unwrap().result.unwrap();
            world.run_for(Duration::from_millis(20));
            gauge.allocated()
        }));
        *bytes.select_nth_unstable(7).1
    };
    [
        median(&|number| topic(&world, count + number).into()),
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
