//! Placing partitions by hand, and what the nodes hold.

use serde_json::json;

use crate::cluster::{Cluster, column};

#[test]
fn a_partition_is_pinned_led_and_released() {
    let cluster = Cluster::with_topic(3, "orders --replicas 1");
    cluster.run("topic reassign orders --partition 0 --to 3,9").fails(1, "no node 9");
    cluster.run("topic reassign orders --partition 0 --cancel").fails(1, "not moving");

    assert_eq!(cluster.json("topic reassign orders --partition 0 --to 3,2")["replicas"], json!([3, 2]));
    let placement = json!([{"partition": 0, "replicas": [3, 2], "pinned": [3, 2], "bytes": 0}]);
    assert_eq!(cluster.json("topic placement orders"), placement);
    crate::process::wait_until("both are in sync", || cluster.json("cluster status")["under_replicated"] == 0);
    cluster.run("topic elect orders").ok();
    assert_eq!(cluster.json("topic describe orders")["partitions"][0]["leader"], 3);
    assert!(cluster.run("topic reassign orders --partition 0 --unpin").ok().contains("not pinned"));

    let disks = cluster.json("cluster disks");
    assert_eq!(column(&disks, "node"), json!([1, 2, 3]));
    assert!((1..=disks[0]["total_bytes"].as_u64().unwrap()).contains(&disks[0]["usable_bytes"].as_u64().unwrap()));
    assert_eq!(column(&cluster.json("cluster quorum")["replicas"], "voter"), json!([true, true, true]));
}
