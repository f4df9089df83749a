//! Mistakes at the command line get an error that names their real cause.

use std::fs;

use tempfile::TempDir;

use crate::cluster::Cluster;
use crate::process::{Ended, Process, corelog};
use crate::secured::{As, ROOT, Secured};

fn run_with(variables: &[(&str, &str)], line: &str) -> Ended {
    Process::start(corelog(line).envs(variables.iter().copied())).wait()
}

#[test]
fn another_port_of_a_node_is_named_for_what_it_is() {
    let cluster = Cluster::start_with(1, |serve, port| _ = serve.arg(format!("--kafka-listen=127.0.0.1:{}", port + 3)));

    for (offset, cause) in [(1, "this port is for nodes"), (2, "admin port"), (3, "Kafka")] {
        let ended = run_with(&[], &format!("topic list --server 127.0.0.1:{}", cluster.port(1) + offset));
        ended.fails(1, cause);
        assert!(!ended.stderr.contains("upgrade") && !ended.stderr.contains("start a node"), "{}", ended.stderr);
    }
}

#[test]
fn a_denial_names_the_topic_and_the_right() {
    let cluster = Secured::running(1, "");
    for line in ["topic create orders", "topic create salaries", "user create bob --no-password"] {
        cluster.run(ROOT, line).ok();
    }
    cluster.run(ROOT, "user grant bob consume --topic orders").ok();
    let token = cluster.token(ROOT, "billing --user bob");

    for (right, topic) in [("produce", "orders"), ("produce", "salaries"), ("consume", "salaries")] {
        let ended = cluster.run(As::Token(&token), &format!("{right} {topic}"));
        ended.fails(1, &format!("this needs the right to {right} on topic `{topic}`"));
    }
}

#[test]
fn a_wrong_login_names_the_variables_that_are_set() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("secret");
    fs::write(&file, "hunter22").unwrap();
    let file = file.to_str().unwrap();

    run_with(&[("CORELOG_TOKEN_FILE", file), ("CORELOG_USER", "ann")], "topic list")
        .fails(2, "CORELOG_TOKEN_FILE is a whole login; unset it, or CORELOG_USER\n");
    run_with(&[("CORELOG_PASSWORD_FILE", file)], "topic list").fails(2, "CORELOG_PASSWORD_FILE has no user");
    run_with(&[("CORELOG_TOKEN_FILE", "/nowhere/token")], "topic list").fails(2, "CORELOG_TOKEN_FILE: cannot read");
}

#[test]
fn a_mistyped_variable_is_refused_and_a_foreign_one_is_warned_of() {
    let line = "completions bash";
    run_with(&[("CORELOG_DATADIR", "d")], line).fails(2, "CORELOG_DATA_DIR");
    run_with(&[("CORELOG_SERVERS", "a:1")], line).fails(2, "did you mean CORELOG_SERVER?");
    run_with(&[("CORELOG_USERNAME", "ann")], line).fails(0, "did you mean CORELOG_USER?");
    run_with(&[("CORELOG_VERSION", "1")], line).fails(0, "warning: CORELOG_VERSION");

    let known = ["CORELOG_SIM_LOG", "CORELOG_RECORD_KEY", "CORELOG_SCRUB_PAUSE", "CORELOG_CONFIG", "CORELOG_TLS_CA"];
    assert_eq!(run_with(&known.map(|name| (name, "1")), line).stderr, "");
}

#[test]
fn a_password_file_in_utf_16_logs_in() {
    let cluster = Secured::running(1, "");
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("password");
    fs::write(&file, "\u{feff}caf\u{e9} noir\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();

    cluster.run(ROOT, &format!("user create ann --password-file {}", file.display())).ok();

    cluster.run(As::User("ann", "caf\u{e9} noir"), "topic list").ok();
}
