//! The disk space that passes need and free.

use corelog_client::Position;

use super::fixture::*;

const DISK: u64 = 4 << 20;
/// So many values fill a disk.
const VALUES: u32 = (DISK as usize / VALUE_BYTES) as u32;

fn on_small_disks(seed: u64, options: TopicOptions) -> TableCluster {
    let cluster = TableCluster::tuned(seed, options, |tuning| {
        let store = &mut tuning.store;
        (store.file_size, store.reserve_bytes, store.cache_bytes) = (128 << 10, 256 << 10, 0);
        (store.reclaim_after, store.erase_within) = (millis(200), secs(30));
        tuning.compaction_backoff = secs(15);
    });
    cluster.nodes().for_each(|node| cluster.host(node).set_disk_capacity(DISK));
    cluster
}

#[test]
fn small_disks_take_many_times_their_capacity_of_overwrites() {
    let cluster = on_small_disks(1, compacted());
    for round in 0..3 * VALUES / 500 {
        cluster.overwrite(0..500, round);
        // A simulated pass over such small chunks cleans less than 1 MB a second.
        cluster.run_for(millis(500));
    }
    cluster.compact();
    cluster.on_every_replica(TableCluster::assert_compacted);
}

#[test]
fn a_full_cluster_takes_records_again_once_compaction_is_switched_on() {
    let cluster = on_small_disks(2, TopicOptions::default());
    assert_fails(cluster.try_overwrite((0..VALUES).map(|it| it % 2_000), 0), ErrorCode::DiskFull, "make room");
    cluster.ok(cluster.admin.set_compaction(TOPIC, true));
    cluster.run_for(secs(20));
    cluster.overwrite(0..2_000, 1);
    cluster.compact();
    cluster.on_every_replica(TableCluster::assert_compacted);
}

#[test]
fn disks_that_are_full_of_distinct_keys_serve_them_rest_and_go_on_with_room() {
    let cluster = on_small_disks(3, compacted());
    while cluster.try_write("first=1").is_ok() {
        let next = cluster.survivors().len() as u32;
        assert_fails(cluster.try_overwrite(next..next + VALUES, 0), ErrorCode::DiskFull, "make room");
        cluster.run_for(secs(10));
    }
    cluster.run_for(secs(60));
    cluster.assert_idle_for(secs(30));
    assert!(cluster.get("k100").is_some());

    cluster.nodes().for_each(|node| cluster.host(node).set_disk_capacity(1 << 40));
    cluster.run_for(secs(3));
    cluster.overwrite(0..100, 1);
    cluster.compact();
    cluster.assert_compacted();
}

#[test]
fn superseded_and_deleted_values_leave_the_files_of_every_node_in_time() {
    let cluster = on_small_disks(4, compacted());
    let erase_within = cluster.config(1).tuning.store.erase_within;
    cluster.overwrite(0..1_000, 0);
    cluster.compact();
    cluster.overwrite([7, 2_000], 1);
    cluster.write("k500 k2000=new");
    cluster.run_for(secs(1));
    let values = [mark(7, 0), mark(500, 0), mark(2_000, 1)];
    assert_eq!(values.each_ref().map(|value| cluster.holders(value).len()), [3; 3]);

    cluster.compact();
    cluster.run_for(erase_within);
    assert_eq!(values.each_ref().map(|value| cluster.holders(value).len()), [0; 3]);

    cluster.ok(cluster.admin.delete_records(TOPIC, None, Position::Offset(100)));
    cluster.run_for(erase_within);
    assert_eq!([99, 100].map(|key| cluster.holders(&mark(key, 0)).len()), [0, 3]);
}
