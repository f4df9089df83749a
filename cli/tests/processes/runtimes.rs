//! Nodes on each back end.

use tempfile::TempDir;

use crate::cluster::{free_ports, serve};
use crate::process::Process;

#[cfg(not(feature = "glommio"))]
#[test]
fn a_build_without_glommio_says_how_to_get_it_and_touches_nothing() {
    let root = TempDir::new().unwrap();
    let data_dir = root.path().join("node");
    let ended = Process::start(serve(free_ports(), data_dir.clone()).arg("--runtime=glommio")).wait();
    ended.fails(2, "--features glommio");
    assert!(!data_dir.exists());
}

#[cfg(feature = "glommio")]
#[test]
fn glommio_without_locked_memory_says_what_to_raise() {
    let root = TempDir::new().unwrap();
    let node = serve(free_ports(), root.path().join("node"));
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#"ulimit -l 64 && exec "$@" --runtime=glommio"#, "sh"]).arg(node.get_program());
    shell.args(node.get_args()).envs(node.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Process::start(&mut shell).wait().fails(1, "raise `ulimit -l`");
}

#[cfg(feature = "glommio")]
#[test]
fn what_nodes_on_glommio_acknowledge_survives_a_kill_and_is_read_on_either_back_end() {
    use rustix::process::Signal;

    use crate::cluster::{numbered, wait_ready};
    use crate::process::corelog;

    let (root, first) = (TempDir::new().unwrap(), free_ports());
    let ports = [first, first + 10, first + 20];
    let founders: Vec<_> = (1..).zip(ports).map(|(id, port)| format!("{id}=127.0.0.1:{}", port + 1)).collect();
    let start = |runtimes: [&str; 3]| {
        let mut nodes = [0, 1, 2].map(|index| {
            let mut node = serve(ports[index], root.path().join(index.to_string()));
            node.arg(format!("--node-id={}", index + 1)).arg(format!("--bootstrap={}", founders.join(",")));
            Process::start(node.args(["--runtime", runtimes[index]]))
        });
        nodes.iter_mut().zip(ports).for_each(|(node, port)| wait_ready(node, port + 2));
        nodes
    };
    let client = |line: &str| Process::start(corelog(line).env("CORELOG_SERVER", format!("127.0.0.1:{first}")));

    let nodes = start(["glommio"; 3]);
    client("topic create orders --partitions 1").wait().ok();
    client("produce orders").feed(numbered(0..100_000)).ok();
    for node in nodes {
        let killed = node.stop(Signal::KILL);
        assert!(killed.code.is_none() && killed.stderr.contains("running on glommio"), "{}", killed.stderr);
    }

    let nodes = start(["glommio", "glommio", "monoio"]);
    client("produce orders").feed(numbered(100_000..101_000)).ok();
    assert!(client("consume orders --until-end").wait().ok() == numbered(0..101_000));
    for node in nodes {
        node.stop(Signal::TERM).ok();
    }
}
