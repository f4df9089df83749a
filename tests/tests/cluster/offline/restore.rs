//! Restoring a stopped cluster from a copy of its directories.

use corelog_node::Formation;
use corelog_protocol::NodeId;

use super::disks::Files;
use super::fixture::*;

/// Three founders and a node that has joined, with a group that has one record of each partition left to read.
fn backed_up(seed: u64) -> (OfflineCluster, Vec<Files>) {
    let mut cluster = OfflineCluster::running(seed, &[2, 1, 3]);
    cluster.add_node(2, 1);
    cluster.start_all();
    cluster.fill(3);
    cluster.consume();
    cluster.fill(1);
    cluster.nodes().for_each(|node| cluster.stop(node));
    let copies = cluster.nodes().map(|node| cluster.back_up(node)).collect();
    (cluster, copies)
}

#[track_caller]
fn assert_goes_on(cluster: &OfflineCluster) {
    cluster.assert_whole();
    cluster.fill(1);
    assert_eq!(cluster.consume(), cluster.expected(3));
    cluster.await_in_sync(3);
    assert!(cluster.ok(cluster.client().cluster_status()).nodes.iter().all(|node| node.alive));
}

#[test]
fn a_cluster_goes_back_to_its_copy() {
    let (cluster, copies) = backed_up(1);
    cluster.start_all();
    cluster.fill(2);
    cluster.ok(cluster.client().delete_topic(TOPIC));
    for (node, files) in cluster.nodes().zip(&copies) {
        cluster.kill(node);
        cluster.restore(node, files);
    }
    cluster.written.set(4);
    cluster.start_all();
    assert_goes_on(&cluster);
}

#[test]
fn a_copy_starts_on_machines_with_other_addresses() {
    let (_, copies) = backed_up(2);
    // The first four machines have the former addresses, and stay off.
    let (mut cluster, machines) = (OfflineCluster::empty(2, 8, 4), 5..=8);
    let listed = |machine| (NodeId(machine - 4), cluster.config(machine).peer_listen.to_string());
    let everyone = Formation::Bootstrap(machines.clone().map(listed).collect());
    for (machine, files) in machines.zip(&copies) {
        cluster.restore(machine, files);
        let config = cluster.config_mut(machine);
        (config.node, config.formation) = (NodeId(machine - 4), everyone.clone());
        cluster.start(machine);
    }
    cluster.wait_until_ready();
    assert_goes_on(&cluster);
}
