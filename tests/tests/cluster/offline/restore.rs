//! Restoring a stopped cluster from a copy of its directories.

use corelog_node::Formation;
use corelog_protocol::NodeId;

use super::disks::Files;
use super::site::*;

/// Three founders and a node that has joined, with a group that has one record of each partition left to read.
fn backed_up(seed: u64) -> (Site, Vec<Files>) {
    let mut site = Site::running(seed, &[2, 1, 3]);
    site.add_node(2, 1);
    site.start_all();
    site.fill(3);
    site.consume();
    site.fill(1);
    site.nodes().for_each(|node| site.stop(node));
    let copies = site.nodes().map(|node| site.back_up(node)).collect();
    (site, copies)
}

#[track_caller]
fn assert_goes_on(site: &Site) {
    site.assert_whole();
    site.fill(1);
    assert_eq!(site.consume(), site.expected(3));
    site.await_in_sync(3);
    assert!(site.ok(site.client().cluster_status()).nodes.iter().all(|node| node.alive));
}

#[test]
fn a_cluster_goes_back_to_its_copy() {
    let (site, copies) = backed_up(1);
    site.start_all();
    site.fill(2);
    site.ok(site.client().delete_topic(TOPIC));
    for (node, files) in site.nodes().zip(&copies) {
        site.kill(node);
        site.restore(node, files);
    }
    site.written.set(4);
    site.start_all();
    assert_goes_on(&site);
}

#[test]
fn a_copy_starts_on_machines_with_other_addresses() {
    let (_, copies) = backed_up(2);
    // The first four machines have the former addresses, and stay off.
    let (mut site, machines) = (Site::empty(2, 8, 4), 5..=8);
    let listed = |machine| (NodeId(machine - 4), site.config(machine).peer_listen.to_string());
    let everyone = Formation::Bootstrap(machines.clone().map(listed).collect());
    for (machine, files) in machines.zip(&copies) {
        site.restore(machine, files);
        let config = site.config_mut(machine);
        (config.node, config.formation) = (NodeId(machine - 4), everyone.clone());
        site.start(machine);
    }
    site.wait_until_ready();
    assert_goes_on(&site);
}
