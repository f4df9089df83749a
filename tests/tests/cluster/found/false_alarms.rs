//! Nothing was wrong with a disk, and yet its node stopped.

use std::time::Duration;

use corelog_tests::{World, branches, millis, secs};

#[test]
fn a_log_file_that_is_reclaimed_while_the_disk_is_measured_is_not_missed() {
    let mut tuning = World::tuning();
    tuning.store.erase_within = millis(600);
    let world = World::running(1, &[1], tuning);
    world.create_topic("orders", 1);
    world.produce("orders", 0, &["paid"]);
    world.run_for(secs(2));

    // An idle store does nothing but measure, so only that is slow.
    world.sim().set_disk_latency(secs(2)..=secs(2));
    world.run_for(millis(300));
    world.sim().set_disk_latency(Duration::from_micros(50)..=Duration::from_micros(500));
    world.ok(world.client().purge_topic("orders"));
    world.run_for(secs(3));

    assert!(branches().contains_key("file removed"));
    assert!(world.is_running(1), "{:?}", world.take_errors(1));
    assert_eq!(world.produce("orders", 0, &["shipped"]), 1);
}
