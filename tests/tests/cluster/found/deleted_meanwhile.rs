//! Records were deleted between a request for them and its answer.

use corelog_client::Position;
use corelog_protocol::batch::BatchHeader;
use corelog_protocol::{ErrorCode, Offset};
use corelog_tests::{World, fetch, millis, sleep};

#[test]
fn a_fetch_that_waits_for_the_disk_starts_at_its_offset_or_says_that_it_is_deleted() {
    let mut tuning = World::tuning();
    (tuning.store.cache_bytes, tuning.store.reads_in_flight) = (0, 1);
    let world = World::running(1, &[1], tuning);
    world.create_topic("orders", 1);
    for value in ["placed", "paid", "shipped"] {
        world.produce("orders", 0, &[value]);
    }
    let (group, client) = (world.placement("orders", 0).group, world.client());
    world.sim().set_disk_latency(millis(20)..=millis(20));

    let deleting = world.spawn(async move { client.delete_records("orders", None, Position::Offset(2)).await });
    let fetch_after = |delay| {
        let (io, mut wire) = (world.io(), world.wire(1, 0));

        world.spawn(async move {
            sleep(&io, millis(delay)).await;
            wire.call(fetch(group, 0, 1)).await.unwrap().partitions.remove(0)
        })
    };
    let fetches: Vec<_> = (0..100).map(|turn| fetch_after(15 * turn)).collect();
    world.join(deleting).unwrap();

    let outcomes = fetches.into_iter().map(|fetch| match world.join(fetch) {
        Ok(mut fetched) => Ok(BatchHeader::parse(&fetched.batches.remove(0).into_bytes()).unwrap().base_offset),
        Err(error) => Err(error.code),
    });
    let mut outcomes: Vec<_> = outcomes.collect();
    outcomes.dedup();
    assert_eq!(outcomes, [Ok(Offset(0)), Err(ErrorCode::OffsetExpired)]);
}
