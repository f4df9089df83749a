//! Commands on stopped nodes, and addresses.

use std::fs;
use std::net::{Ipv6Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;

use crate::cluster::{Cluster, client, column, free_ports, numbered, serve, start_ready, wait_ready};
use crate::process::{Ended, Process, corelog};

fn offline(line: &str, dir: &Path) -> Ended {
    Process::start(corelog(line).arg("--data-dir").arg(dir)).wait()
}

/// One node, with the shard count of its directory.
fn start(port: u16, dir: PathBuf) -> Process {
    start_ready(serve(port, dir).env_remove("CORELOG_SHARDS"), port)
}

/// Returns how many files and directories it has looked at.
#[track_caller]
fn assert_private(path: &Path) -> usize {
    let mode = path.metadata().unwrap().mode();
    assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
    1 + fs::read_dir(path).into_iter().flatten().map(|entry| assert_private(&entry.unwrap().path())).sum::<usize>()
}

fn sorted(numbers: &str) -> Vec<u64> {
    let mut numbers: Vec<_> = numbers.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort();
    numbers
}

#[test]
fn a_stopped_node_is_resharded() {
    let mut cluster = Cluster::start(1);
    let (port, dir) = (cluster.port(1), cluster.data_dir(1));
    cluster.fill("orders", 7, numbered(0..500));
    offline("reshard --shards 3", &dir).fails(1, "another process is using");
    cluster.kill(1);
    assert!(assert_private(&dir) > 4);
    offline("reshard --shards 0", &dir).fails(2, "--shards");
    offline("reshard --shards 3", cluster.root.path()).fails(1, "has no identity file");
    // Only root can give a file away.
    if chown(dir.join("identity"), Some(1), None).is_ok() {
        offline("reshard --shards 3", &dir).fails(1, "run this as that user");
        chown(dir.join("identity"), Some(0), None).unwrap();
    }
    assert!(offline("reshard --shards 3", &dir).ok().contains("has 3 shards now, and had 2; copied 8 logs"));
    assert!(offline("reshard --shards 3", &dir).ok().ends_with("has 3 shards\n"));
    assert!(assert_private(&dir) > 6);
    Process::start(corelog("inspect").arg(&dir)).wait().ok();
    Process::start(&mut serve(port, dir.clone())).wait().fails(3, "has 3 shards, not 2");

    let _node = start(port, dir);
    assert_eq!(column(&cluster.json("cluster status")["nodes"], "shards"), json!([3]));
    assert_eq!(sorted(&cluster.run("consume orders --until-end").ok()), Vec::from_iter(0..500));
}

#[test]
fn a_survivor_says_what_may_be_lost_and_rebuilds_the_cluster() {
    let mut cluster = Cluster::start(3);
    let (port, dir) = (cluster.port(1), cluster.data_dir(1));
    cluster.run("topic create orders --partitions 3").ok();
    // Without node 3, nothing is acknowledged that the survivor lacks.
    cluster.kill(3);
    cluster.spawn("produce orders").feed(numbered(0..100)).ok();
    [1, 2].into_iter().for_each(|id| cluster.kill(id));

    let identity = fs::read(dir.join("identity")).unwrap();
    let report = offline("rebuild --survivors 1 --dry-run --json", &dir).json();
    assert_eq!((&report["lost_nodes"], &report["metadata_at_risk"]), (&json!([2, 3]), &json!(true)));
    assert_eq!(report["at_risk"], json!([{"topic": "orders", "partitions": [0, 1, 2]}]));
    assert_eq!((&report["stranded"], &report["founders_lost"]), (&json!([]), &json!(false)));
    offline("rebuild --survivors 1", &dir).fails(2, "add --yes");
    offline("rebuild --survivors 2 --yes", &dir).fails(1, "list it among the survivors");
    assert!(fs::read(dir.join("identity")).unwrap() == identity);
    assert!(offline("rebuild --survivors 1 --yes", &dir).ok().contains("3 partitions lost a majority"));
    offline("reshard --shards 1", &dir).fails(1, "is prepared for a rebuild");
    assert!(assert_private(&dir) > 4);
    offline("discard --yes", &dir).fails(1, "is prepared for a rebuild");

    let survivor = start(port, dir.clone());
    let lost = Process::start(serve(cluster.port(2), cluster.data_dir(2)).arg("--node-id=2"));
    lost.wait().fails(3, "has been rebuilt without");
    client(port, "produce orders").feed(numbered(100..200)).ok();
    assert_eq!(sorted(&client(port, "consume orders --group billing --until-end").wait().ok()), Vec::from_iter(0..200));
    drop(survivor);
    assert!(offline("discard", &dir).ok().contains("has 0 stranded logs"));
}

#[test]
fn nodes_find_each_other_by_host_name_and_over_ipv6() {
    let ip = if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() { "[::1]" } else { "127.0.0.1" };
    let (root, first) = (TempDir::new().unwrap(), free_ports());
    let founders = format!("--bootstrap=1={ip}:{},2=localhost:{}", first + 1, first + 11);
    let launch = |id: u16, host: &str, formation: &str| {
        let port = first + (id - 1) * 10;
        let flags = format!("--node-id={id} --listen={host}:{port} --advertise={host}:{port} {formation}");
        let mut command = serve(port, root.path().join(id.to_string()));
        Process::start(command.args(flags.split(' ')).arg(format!("--peer-listen={host}:{}", port + 1)))
    };
    let join = format!("--join=localhost:{}", first + 11);
    let mut nodes = [launch(1, ip, &founders), launch(2, "localhost", &founders), launch(3, ip, &join)];
    (0..).zip(&mut nodes).for_each(|(at, node)| wait_ready(node, first + at * 10 + 2));

    let run = |line: &str| Process::start(&mut corelog(&format!("{line} --server {ip}:{first}")));
    let status = run("cluster status --json").wait().json();
    let addresses = [format!("{ip}:{first}"), format!("localhost:{}", first + 10), format!("{ip}:{}", first + 20)];
    assert_eq!(column(&status["nodes"], "address"), json!(addresses));
    run("topic create orders --partitions 3").wait().ok();
    run("produce orders").feed(numbered(0..50)).ok();

    // The node with the name comes back, and is needed for a majority.
    let [_first, named, joined] = nodes;
    drop((named, joined));
    let _named = launch(2, "localhost", &founders);
    run("produce orders").feed(numbered(50..100)).ok();
    assert_eq!(sorted(&run("consume orders --until-end").wait().ok()), Vec::from_iter(0..100));
}
