//! Disks that stay full for long.

use corelog_client::Record;
use corelog_protocol::ErrorCode;

use super::fixture::*;

const BALLAST: usize = 64 << 10;

#[test]
fn a_deletion_gives_room_back_after_many_elections_on_full_disks_with_several_shards() {
    let cluster = CrashCluster::new(9, &[3, 3, 3], 30, |tuning| tuning.store.reserve_bytes = 512 << 10);
    let leave_free = |bytes| {
        cluster.nodes().for_each(|node| cluster.host(node).set_disk_capacity(cluster.host(node).disk_usage() + bytes))
    };
    cluster.create_topic("bulk", 6);
    leave_free(16 << 20);
    let producer = cluster.producer("bulk");
    let send = |number: u32| {
        let record = Record::new(vec![0; BALLAST]).partition(number % 6);
        cluster.run(async { producer.send(record).await?.await })
    };
    assert!((0..1000).any(|number| send(number).is_err()));
    cluster.run_for(secs(5));
    leave_free(0);
    for node in (1..=3).cycle().take(45) {
        cluster.isolate(node);
        cluster.run_for(secs(3));
        cluster.sim().heal();
        cluster.run_for(secs(2));
        let size = |path| (cluster.host(node).file_size(&path).unwrap(), path);
        let sizes = || Vec::from_iter(cluster.host(node).files().into_iter().map(size));
        assert_eq!(branch_count("write waits for room"), 0, "{:?}", sizes());
    }
    assert_fails(cluster.try_fill(1, 0), ErrorCode::DiskFull, "make room");
    assert_reached("reserve drawn on");

    cluster.ok(cluster.client().delete_topic("bulk"));
    cluster.run_for(secs(15));
    cluster.try_fill(10, BALLAST).unwrap();
    cluster.assert_serves_from(0);
}
