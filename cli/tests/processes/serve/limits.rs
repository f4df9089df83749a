//! A node with a low limit on open files.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use corelog_protocol::frame::{FrameWriter, VERSION};
use corelog_protocol::messages::Hello;
use corelog_protocol::{Request, Revision};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::cluster::{client, free_ports, serve, start_ready, wait_ready};
use crate::process::{Process, wait_until};

const LIMIT: usize = 1024;

fn start_limited(limit: usize, node: &Command) -> Process {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!(r#"ulimit -n {limit} && exec "$@""#)).arg("sh").arg(node.get_program());
    shell.args(node.get_args()).envs(node.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Process::start(&mut shell)
}

fn hello() -> Vec<u8> {
    let (mut out, mut chunks) = (FrameWriter::default(), Vec::new());
    Request::from(Hello { min_version: VERSION, max_version: VERSION, shard: None }).write(1, Revision(0), &mut out);
    out.take(&mut chunks);
    chunks.concat()
}

#[test]
fn idle_connections_at_every_port_leave_descriptors_for_the_stores_and_for_a_new_node() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let (folder, port) = (TempDir::new().unwrap(), free_ports());
    let mut command = serve(port, folder.path().join("1"));
    command.args(["--file-size=64KiB", &format!("--kafka-listen=127.0.0.1:{}", port + 3)]);
    let mut node = start_limited(LIMIT, &command);
    wait_ready(&mut node, port + 2);
    client(port, "topic create orders --partitions 1").wait().ok();
    let reader = client(port, "consume orders --from earliest");
    let mut writer = client(port, "produce orders");
    let mut input = writer.input();
    input.write_all(b"first\n").unwrap();
    wait_until("the first record is read", || reader.lines().len() == 1);

    let mut idle = Vec::new();
    for (port, greeting) in
        [(port, hello()), (port, vec![]), (port + 1, vec![]), (port + 2, vec![]), (port + 3, vec![])]
    {
        for _ in 0..300 + 700 * usize::from(!greeting.is_empty()) {
            idle.push(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap());
            // The node may have sent it away already.
            let _ = idle.last().unwrap().write_all(&greeting);
        }
    }
    let has_run_out = || node.log().contains("Too many open files") || node.log().contains("for a file descriptor");
    let line = format!("{}\n", "x".repeat(4000));
    (0..200).for_each(|_| input.write_all(line.as_bytes()).unwrap());
    wait_until("the records are read", || has_run_out() || reader.lines().len() == 201);
    assert!(!has_run_out());
    assert!(fs::read_dir(format!("/proc/{}/fd", node.child.0.id())).unwrap().count() < LIMIT - 100);

    let mut joining = serve(port + 10, folder.path().join("2"));
    let _second = start_ready(joining.args(["--node-id=2", &format!("--join=127.0.0.1:{}", port + 1)]), port + 10);
    // The burst may have lost some of its connections in their handshake, so take the places that are left.
    wait_until("a client is refused", || {
        idle.extend((0..20).map(|_| TcpStream::connect((Ipv4Addr::LOCALHOST, port + 3)).unwrap()));
        client(port, "topic list").wait().stderr.contains("raise the node's limit on open files")
    });
    assert!(!has_run_out());
    drop(idle);
    wait_until("clients are taken again", || client(port, "topic list").wait().code == Some(0));
}

#[test]
fn a_limit_that_leaves_no_room_for_clients_is_refused() {
    let folder = TempDir::new().unwrap();
    let mut command = serve(free_ports(), folder.path().join("data"));
    start_limited(LIMIT, command.args(["--shards=64", "--check"])).wait().fails(2, "raise `ulimit -n`");
}
