//! Disks that stay full for long.

use corelog_client::{ProducerOptions, Record};
use corelog_protocol::ErrorCode;

use super::rig::*;

const BALLAST: usize = 64 << 10;

#[test]
fn a_deletion_gives_room_back_after_many_elections_on_full_disks_with_several_shards() {
    let rig = Rig::new(9, &[3, 3, 3], 30, |tuning| tuning.store.reserve_bytes = 512 << 10);
    let leave_free =
        |bytes| rig.nodes().for_each(|node| rig.host(node).set_disk_capacity(rig.host(node).disk_usage() + bytes));
    rig.create_topic("bulk", 6);
    leave_free(16 << 20);
    let producer = rig.ok(rig.client().producer("bulk", ProducerOptions::default()));
    let send = |number: u32| {
        let record = Record::new(vec![0; BALLAST]).partition(number % 6);
        rig.run(async { producer.send(record).await?.await })
    };
    assert!((0..1000).any(|number| send(number).is_err()));
    rig.run_for(secs(5));
    leave_free(0);
    for node in (1..=3).cycle().take(45) {
        rig.isolate(node);
        rig.run_for(secs(3));
        rig.sim().heal();
        rig.run_for(secs(2));
        let sizes = || {
            Vec::from_iter(rig.files(node, "").into_iter().map(|path| (rig.host(node).file_size(&path).unwrap(), path)))
        };
        assert_eq!(count("write waits for room"), 0, "{:?}", sizes());
    }
    assert_fails(rig.try_fill(1, 0), ErrorCode::DiskFull, "make room");
    assert_reached("reserve drawn on");

    rig.ok(rig.client().delete_topic("bulk"));
    rig.run_for(secs(15));
    rig.try_fill(10, BALLAST).unwrap();
    rig.assert_serves_from(0);
}
