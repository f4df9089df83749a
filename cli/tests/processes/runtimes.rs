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

    use crate::cluster::{Cluster, numbered};

    let mut cluster = Cluster::start_with(3, |node, _| _ = node.env("CORELOG_RUNTIME", "glommio"));
    cluster.fill("orders", 1, numbered(0..100_000));
    for id in 1..=3 {
        let killed = cluster.stop(id, Signal::KILL);
        assert!(killed.code.is_none() && killed.stderr.contains("running on glommio"), "{}", killed.stderr);
    }

    cluster.start_nodes(&[1, 2, 3], |cluster, id| {
        let mut node = cluster.serve(id);
        node.args((id == 3).then_some("--runtime=monoio"));
        node
    });
    cluster.spawn("produce orders").feed(numbered(100_000..101_000)).ok();
    assert!(cluster.run("consume orders --until-end").ok() == numbered(0..101_000));
    for id in 1..=3 {
        cluster.stop(id, Signal::TERM).ok();
    }
}
