//! `corelog dev` and `corelog demo`.

use std::fs;
use std::net::TcpStream;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::cluster::{client, free_ports};
use crate::process::{Process, corelog, wait_until};
use crate::secured::{CLUSTER_SECRET, ROOT, ROOT_PASSWORD};

const SECRETS: [(&str, &str); 2] =
    [("CORELOG_ROOT_PASSWORD", ROOT_PASSWORD), ("CORELOG_CLUSTER_SECRET", CLUSTER_SECRET)];

/// The processes that a command has started.
fn children(parent: &Process) -> Vec<String> {
    let parent = parent.child.0.id().to_string();
    let pids = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    pids.filter(|pid| status(pid).is_some_and(|(_, its_parent)| its_parent == parent)).collect()
}

/// A process's state and parent.
fn status(pid: &str) -> Option<(String, String)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').map(str::to_owned);
    fields.next().zip(fields.next())
}

fn have_ended(pids: &[String]) -> bool {
    pids.iter().all(|pid| status(pid).is_none_or(|(state, _)| state == "Z"))
}

fn dev(port: u16, folder: &TempDir, flags: &str, variables: &[(&str, &str)]) -> Process {
    let mut command = corelog(&format!("dev --port {port} {flags} --data-dir"));
    let mut dev = Process::start(command.arg(folder.path()).envs(variables.iter().copied()));
    wait_until("the cluster is ready", || {
        assert_eq!(dev.child.0.try_wait().unwrap(), None);
        dev.lines().iter().any(|line| line.contains("is ready"))
    });
    dev
}

#[test]
fn the_demo_checks_every_record_and_leaves_nothing_behind() {
    let folder = TempDir::new().unwrap();

    // What is meant for a real cluster does not reach this one.
    let mut demo = corelog("demo --records 20000");
    demo.envs(SECRETS).env("CORELOG_TLS_CA", "missing.crt").env("TMPDIR", folder.path());
    let output = ROOT.start(&mut demo).wait().ok();

    assert!(output.contains("killed node") && output.contains("All 20000 records came back"), "{output}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn an_interrupted_demo_cleans_up_and_fails() {
    let folder = TempDir::new().unwrap();
    let demo = Process::start(corelog("demo --records 5000000").env("TMPDIR", folder.path()));
    wait_until("it produces", || demo.lines().iter().any(|line| line.contains("Produce")));
    let nodes = children(&demo);

    demo.stop(Signal::INT).fails(1, "interrupted");

    assert!(nodes.len() == 3 && have_ended(&nodes));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_dev_cluster_stops_at_a_signal_and_restarts_with_its_data() {
    let (port, folder) = (free_ports(), TempDir::new().unwrap());
    let first = dev(port, &folder, "", &[]);
    assert_eq!(client(port, "topic create orders --json").wait().json()["replicas"], 3);
    client(port, "produce orders").feed("kept").ok();
    let nodes = children(&first);

    first.stop(Signal::INT).ok();
    assert!(nodes.len() == 3 && have_ended(&nodes));
    let mut other_size = corelog(&format!("dev --port {port} --nodes 1 --data-dir"));
    Process::start(other_size.arg(folder.path())).wait().fails(2, "3 nodes");

    let _second = dev(port, &folder, "", &[]);
    assert_eq!(client(port, "consume orders --until-end").wait().ok(), "kept\n");
}

#[test]
fn a_dev_cluster_shows_its_kafka_port_and_requires_logins_if_it_is_given_secrets() {
    let (port, folder) = (free_ports(), TempDir::new().unwrap());
    let list = || corelog(&format!("topic list --server 127.0.0.1:{port}"));

    let cluster = dev(port, &folder, "--nodes 1", &SECRETS);

    let (shown, kafka) = (cluster.lines().join("\n"), format!("127.0.0.1:{}", port + 3));
    assert!(shown.contains(&kafka) && shown.contains("CORELOG_USER") && !shown.contains(ROOT_PASSWORD), "{shown}");
    TcpStream::connect(kafka).unwrap();
    Process::start(&mut list()).wait().fails(1, "requires a login");
    ROOT.start(&mut list()).wait().ok();
}

#[test]
fn the_nodes_die_with_a_killed_parent() {
    let folder = TempDir::new().unwrap();
    let parent = dev(free_ports(), &folder, "--nodes 1", &[]);
    let nodes = children(&parent);
    assert_eq!(nodes.len(), 1);

    parent.signal(Signal::KILL);

    wait_until("the node has ended", || have_ended(&nodes));
}
