//! `corelog serve`.

mod limits;

use std::net::UdpSocket;
use std::{fs, process};

use rustix::process::{Resource, Signal, getrlimit};
use tempfile::TempDir;

use crate::cluster::{Cluster, free_ports, numbered, serve, start_ready, wait_ready};
use crate::process::{Process, corelog};

#[test]
fn a_signal_stops_a_node_cleanly_and_it_restarts_with_its_data() {
    let mut cluster = Cluster::with_orders(1, 3, numbered(0..1000));
    for signal in [Signal::TERM, Signal::INT] {
        assert_eq!(cluster.stop(1, signal).ok(), "");
        cluster.restart();
        assert_eq!(cluster.run("consume orders --until-end").ok().lines().count(), 1000);
    }
}

/// A number in the kernel's status of a process.
fn status(process: u32, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse().unwrap()
}

fn status_once_ready(flags: &[&str], name: &str) -> u64 {
    let (folder, port) = (TempDir::new().unwrap(), free_ports());
    let node = start_ready(serve(port, folder.path().join("data")).args(flags), port);
    status(node.child.0.id(), name)
}

#[test]
fn a_node_that_serves_takes_no_new_huge_page() {
    assert_eq!(status_once_ready(&["--memory", "256MiB"], "THP_enabled:"), 0);
    assert_eq!(status_once_ready(&["--memory", "1GiB"], "THP_enabled:"), 0);
}

#[test]
fn the_table_of_descriptors_has_its_size_before_clients_come() {
    let size = status_once_ready(&[], "FDSize:");
    assert!(size >= getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(1 << 16), "{size}");
}

#[test]
fn the_other_nodes_go_on_when_one_is_stopped() {
    let mut cluster = Cluster::with_orders(3, 3, numbered(0..1000));

    cluster.stop(1, Signal::TERM).ok();

    cluster.spawn("produce orders").feed(numbered(1000..2000)).ok();
    assert_eq!(cluster.run("consume orders --until-end").ok().lines().count(), 2000);
}

#[test]
fn a_second_process_on_the_same_directory_or_port_is_refused() {
    let cluster = Cluster::start(1);

    Process::start(&mut serve(free_ports(), cluster.data_dir(1))).wait().fails(1, "another process");
    let taken = format!("127.0.0.1:{}", cluster.port(1));
    Process::start(serve(free_ports(), cluster.data_dir(2)).args(["--listen", &taken])).wait().fails(1, &taken);

    cluster.fill("orders", 1, "the first is unharmed");
}

#[test]
fn a_used_directory_refuses_another_shard_count_or_node_id() {
    let mut cluster = Cluster::start(1);
    cluster.stop(1, Signal::TERM).ok();
    let with = |flag| Process::start(serve(cluster.port(1), cluster.data_dir(1)).arg(flag)).wait();

    with("--shards=3").fails(3, "--shards 2");
    with("--node-id=2").fails(3, "--node-id 1");
}

#[test]
fn host_names_and_ipv6_addresses_work_in_every_setting() {
    let (folder, first) = (TempDir::new().unwrap(), free_ports());
    // Some containers have no IPv6, not even on loopback.
    let ipv6 = if UdpSocket::bind("[::1]:0").is_ok() { "[::1]" } else { "localhost" };
    let founders = format!("--bootstrap=1={ipv6}:{},2=localhost:{}", first + 1, first + 11);
    let joining = format!("--join={ipv6}:{} --peer-listen={ipv6}:{}", first + 1, first + 21);
    let start = |id: u16, host: &str, formation: &str| {
        let port = first + (id - 1) * 10;
        let addresses =
            format!("--listen {host}:{port} --advertise {host}:{port} --admin-listen localhost:{}", port + 2);
        let line =
            format!("serve --no-pin --shards 1 --parent {} --node-id {id} {addresses} {formation}", process::id());
        (Process::start(corelog(&line).arg("--data-dir").arg(folder.path().join(id.to_string()))), port + 2)
    };
    let mut nodes = [start(1, ipv6, &founders), start(2, "localhost", &founders), start(3, ipv6, &joining)];
    nodes.iter_mut().for_each(|(node, admin_port)| wait_ready(node, *admin_port));

    let by_address = |line: &str| Process::start(&mut corelog(&format!("{line} --server {ipv6}:{first}")));
    by_address("topic create orders --partitions 3 --replicas 3").wait().ok();
    by_address("produce orders").feed(numbered(0..100)).ok();
    let by_name = format!("consume orders --until-end --server localhost:{}", first + 10);
    assert_eq!(Process::start(&mut corelog(&by_name)).wait().ok().lines().count(), 100);
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("node.toml"), "node_id = 1\nrack = 'file'\ndata_dir = 'file'\n").unwrap();
    let mut command = corelog("serve --check --config node.toml --node-id 3");
    command.current_dir(&folder).envs([("CORELOG_NODE_ID", "2"), ("CORELOG_RACK", "variable")]);

    let plan = Process::start(&mut command).wait().ok();

    for line in ["node_id = 3", "rack = \"variable\"", "data_dir = \"file\""] {
        assert!(plan.lines().any(|printed| printed == line), "{plan}");
    }
    fs::write(folder.path().join("node.toml"), &plan).unwrap();
    assert_eq!(Process::start(corelog("serve --check --config node.toml").current_dir(&folder)).wait().ok(), plan);
}

#[test]
fn a_mistyped_key_stops_the_node_before_it_touches_its_directory() {
    let folder = TempDir::new().unwrap();
    let (config, data) = (folder.path().join("node.toml"), folder.path().join("data"));
    fs::write(&config, "# node one\nadvertize = 'one:7400'\n").unwrap();

    let ended = Process::start(serve(free_ports(), data.clone()).arg("--config").arg(config)).wait();

    ended.fails(2, "node.toml, line 2: unknown key \"advertize\"; the nearest is `advertise`");
    assert!(!data.exists());
}
