//! All was well again, and yet the leaders stayed uneven.

use corelog_node::Tuning;
use corelog_tests::{World, secs};

#[test]
fn an_idle_partition_returns_to_its_preferred_leader_once_that_has_room() {
    let world = World::running(1, &[1, 1, 1], Tuning { balance: true, ..World::tuning() });
    world.create_topic("orders", 1);
    let preferred = world.leader_of("orders", 0);
    world.stop(preferred);
    world.host(preferred).set_disk_capacity(world.host(preferred).disk_usage());
    world.start(preferred);
    world.run_for(secs(5));
    assert_ne!(world.leader_of("orders", 0), preferred);

    world.host(preferred).set_disk_capacity(1 << 40);
    world.run_for(secs(5));

    assert_eq!(world.leader_of("orders", 0), preferred);
}
