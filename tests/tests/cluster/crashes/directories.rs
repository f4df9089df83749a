//! Data directories that are in use, incomplete, replaced or from elsewhere.

use corelog_node::{Config, Formation, Node, NodeError};
use corelog_protocol::NodeId;
use corelog_runtime::Io;
use corelog_tests::{DATA_DIR, World};

use super::fixture::*;

#[test]
fn a_second_process_on_the_same_data_directory_is_refused() {
    let cluster = CrashCluster::one_node(1);
    let opened = cluster.run(Node::open(&cluster.host(1).io(), cluster.config(1).clone()));
    assert!(matches!(opened, Err(NodeError::Locked(_))));
    cluster.fill(1);
}

#[test]
fn a_second_process_on_the_same_port_is_refused() {
    let cluster = CrashCluster::one_node(2);
    let (io, config) = (cluster.host(1).io(), Config { data_dir: "/second".into(), ..cluster.config(1).clone() });
    let (_node, mut seats) = cluster.ok(Node::open(&io, config));
    assert!(matches!(cluster.run(seats.remove(0).run(io)), Err(NodeError::Listen { flag: "--listen", .. })));
    cluster.fill(1);
}

#[test]
fn a_directory_of_another_cluster_is_refused() {
    let mut cluster = CrashCluster::three_nodes(3);
    cluster.fill(2);
    cluster.wipe(3);
    let formation = std::mem::replace(&mut cluster.config_mut(3).formation, Formation::Alone);
    cluster.isolate(3);
    cluster.start_all();
    cluster.stop(3);
    cluster.sim().heal();
    cluster.config_mut(3).formation = formation;
    cluster.start(3);
    assert!(matches!(cluster.failure(3), NodeError::OtherCluster { .. }));
    cluster.fill(1);
    cluster.assert_serves_from(0);
}

#[test]
fn a_directory_of_another_node_is_refused() {
    let mut cluster = CrashCluster::one_node(4);
    cluster.stop(1);
    cluster.config_mut(1).node = NodeId(2);
    cluster.start(1);
    assert!(matches!(cluster.failure(1), NodeError::OtherNode { owner: NodeId(1), asked: NodeId(2), .. }));
}

#[test]
fn a_node_without_its_identity_file_or_a_shard_directory_does_not_start() {
    for (gone, words) in [("identity", "lost its identity file"), ("shard-1", "shard-1 is missing")] {
        let cluster = CrashCluster::three_nodes(5);
        cluster.fill(2);
        cluster.stop(3);
        let (host, gone) = (cluster.host(3), format!("{DATA_DIR}/{gone}"));
        for path in host.files().iter().filter(|path| path.starts_with(&gone)) {
            cluster.ok(host.io().remove(path));
        }
        let logs = cluster.files(3, ".log");
        cluster.start(3);
        let error = cluster.failure(3).to_string();
        assert!(error.contains(words), "{error}");
        assert!(logs.iter().all(|path| host.file_size(path).is_ok()));
        cluster.fill(1);
    }
}

#[test]
fn a_shard_directory_with_only_its_reserve_is_not_taken_for_a_new_store() {
    let cluster = three_records(10);
    cluster.stop(3);
    for path in cluster.files(3, "").iter().filter(|path| path.starts_with(format!("{DATA_DIR}/shard-1"))) {
        if !path.ends_with("reserve") {
            cluster.ok(cluster.host(3).io().remove(path));
        }
    }
    cluster.start(3);
    assert!(cluster.failure(3).to_string().contains("shard-1 is missing or holds no store"));
}

#[test]
fn a_new_node_takes_its_seat_only_once_every_shard_has_a_store() {
    // Some of these disks have room for the identity file, but not for three log files.
    for sectors in 1..12 {
        let world = World::stopped(11, &[3], World::tuning());
        world.host(1).set_disk_capacity(sectors * 4096);
        world.start(1);
        world.run_for(secs(1));
        world.cut_power(1);
        world.take_errors(1);
        world.host(1).set_disk_capacity(1 << 40);
        world.start_and_wait(1);
        assert!(world.take_errors(1).is_empty());
    }
}

/// Node 3 has stopped because its directory was replaced, and still has the three records.
#[track_caller]
fn assert_refused_and_kept(cluster: &CrashCluster) {
    let error = cluster.failure(3);
    assert!(error.to_string().contains("another data directory"), "{error}");
    assert_eq!(cluster.log(3).offsets, 0..3);
    cluster.fill(1);
    cluster.assert_serves_from(0);
}

fn three_records(seed: u64) -> CrashCluster {
    let cluster = CrashCluster::three_nodes(seed);
    cluster.fill(3);
    cluster.await_in_sync(3);
    cluster
}

#[test]
fn a_replaced_directory_that_starts_again_is_refused_and_keeps_its_data() {
    let mut cluster = three_records(6);
    cluster.stop(3);
    cluster.config_mut(3).data_dir = "/spare".into();
    cluster.start_all();
    assert_reached("replica refilled");
    cluster.await_in_sync(3);
    cluster.stop(3);
    cluster.config_mut(3).data_dir = DATA_DIR.into();
    cluster.start(3);
    assert_refused_and_kept(&cluster);
}

/// Another machine, with an empty disk and the id of node 3.
fn add_twin(cluster: &mut CrashCluster) -> u32 {
    let twin = cluster.add_node(3, 1);
    cluster.config_mut(twin).node = NodeId(3);
    twin
}

#[test]
fn a_directory_that_was_replaced_while_its_node_was_cut_off_stops_and_keeps_its_data() {
    let mut cluster = three_records(7);
    let twin = add_twin(&mut cluster);
    cluster.isolate(3);
    cluster.run_for(secs(3));
    cluster.start(twin);
    cluster.eventually(|| branch_count("replica refilled") > 0);
    cluster.await_in_sync(3);
    assert!(cluster.is_running(3));
    cluster.sim().heal();
    assert_refused_and_kept(&cluster);
    cluster.assert_whole_from(twin, 0);
}

#[test]
fn a_replaced_directory_that_starts_beside_its_successor_stops_and_keeps_its_data() {
    let mut cluster = three_records(8);
    let twin = add_twin(&mut cluster);
    cluster.stop(3);
    cluster.start(twin);
    cluster.eventually(|| branch_count("replica refilled") > 0);
    cluster.await_in_sync(3);
    cluster.start(3);
    assert_refused_and_kept(&cluster);
    cluster.assert_whole_from(twin, 0);
}

#[test]
fn a_second_process_with_the_id_of_a_running_node_is_not_admitted_until_that_has_stopped() {
    let mut cluster = three_records(9);
    let twin = add_twin(&mut cluster);
    cluster.start(twin);
    cluster.run_for(secs(5));
    cluster.fill(1);
    assert!(cluster.is_ready(3) && !cluster.is_ready(twin) && branch_count("replica refilled") == 0);
    cluster.assert_whole_from(3, 0);
    cluster.wait_until_ready();
    cluster.assert_whole_from(twin, 0);
}
