//! `corelog user` and `corelog token`, and what logins and permissions mean for the other commands.

use std::fs;
use std::io::Write;

use corelog_client::{Acl, Client, Right};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::cluster::{Cluster, column, free_ports, numbered, serve, start_ready};
use crate::damage::contents;
use crate::process::{Process, corelog, eventually, wait_until};
use crate::secured::{As, CLUSTER_SECRET, ROOT, ROOT_PASSWORD, Secured};

const ANNS_PASSWORD: &str = "the password of Ann";
const WRONG_PASSWORD: &str = "a mistyped password";
const ANN: As<'static> = As::User("ann", ANNS_PASSWORD);

#[test]
fn a_new_user_gets_what_was_granted_and_no_secret_is_written_down() {
    let mut cluster = Secured::running(3, "--log trace");
    let root_token = cluster.token(ROOT, "setup");
    let root = As::Token(&root_token);
    cluster.run(As::Nobody, "topic list").fails(1, "CORELOG_TOKEN");
    let mistyped = cluster.run(As::User("root", WRONG_PASSWORD), "topic list");
    mistyped.fails(1, "the user or the password is wrong");

    // Ann may produce to one topic, and Bob may read it in one group.
    cluster.run(root, "topic create orders --partitions 3").ok();
    cluster.run(root, "topic create salaries").ok();
    cluster.spawn(ROOT, "user create ann --produce-rate 10MiB").feed(format!("{ANNS_PASSWORD}\r\n")).ok();
    cluster.run(ROOT, "user create bob --no-password").ok();
    let (anns_token, bobs_token) = (cluster.token(ANN, "shop"), cluster.token(ROOT, "billing --user bob"));
    let (ann, bob) = (As::Token(&anns_token), As::Token(&bobs_token));
    cluster.spawn(ann, "produce orders").feed("early").fails(1, "user `ann` lacks");
    cluster.run(root, "user grant ann produce --topic ord*").ok();
    cluster.run(root, "user grant bob consume --topic orders --group billing").ok();
    let users = cluster.run(root, "user list --json").json();
    assert_eq!(column(&users, "name"), json!(["ann", "bob", "root"]));
    assert_eq!(users[0]["permissions"], json!([{"right": "produce", "scope": "topic:ord*"}]));
    assert_eq!((&users[0]["produce_rate"], &users[1]["has_password"]), (&json!(10 << 20), &json!(false)));

    cluster.spawn(ANN, "produce orders").feed(numbered(0..300)).ok();
    assert_eq!(cluster.run(bob, "consume orders --group billing --until-end").ok().lines().count(), 300);
    assert_eq!(cluster.run(bob, "consume orders --last 1 --count 1").ok().lines().count(), 1);
    assert_eq!(cluster.run(bob, "group describe billing --json").json()["partitions"][0]["lag"], 0);
    assert_eq!(column(&cluster.run(ann, "topic list --json").json(), "name"), json!(["orders"]));
    assert_eq!(column(&cluster.run(ann, "user list --json").json(), "name"), json!(["ann"]));
    assert_eq!(column(&cluster.run(ann, "token list --json").json(), "name"), json!(["shop"]));
    for (who, line) in [
        (ann, "consume orders"),
        (ann, "produce salaries"),
        (ann, "topic delete orders --yes"),
        (ann, "user grant ann manage --cluster"),
        (ann, "cluster status"),
        (ann, "top --once"),
        (bob, "consume orders --group audit"),
        (bob, "produce orders"),
    ] {
        cluster.run(who, line).fails(1, "lacks");
    }

    // Commands that are running end when their permission or their token does.
    let consumer = cluster.spawn(bob, "consume orders --group billing");
    let mut producer = cluster.spawn(ann, "produce orders --print-acks");
    let mut input = producer.input();
    writeln!(input, "allowed").unwrap();
    wait_until("the record arrives", || consumer.lines() == ["allowed"]);
    cluster.run(root, "user revoke bob consume --topic orders").ok();
    consumer.wait().fails(1, "user `bob` lacks");
    cluster.run(root, "token delete shop --user ann").ok();
    wait_until("the producer ends", || writeln!(input, "late").is_err());
    producer.wait().fails(1, "token");
    cluster.run(root, "user delete bob --yes").ok();

    let metrics = cluster.get(1, "/metrics", &format!("Authorization: Bearer {root_token}\r\n")).unwrap();
    assert!(metrics.contains("corelog_"));
    let logs: String = cluster.nodes.drain(..).map(|node| node.stop(Signal::KILL).stderr).collect();
    assert!(logs.contains("audit: logged in user=bob"), "{logs}");
    let data: Vec<u8> = contents(&cluster.path("data")).into_values().flat_map(|(_, bytes)| bytes).collect();
    assert!(memchr::memmem::find(&data, b"salaries").is_some());
    let key = fs::read_to_string(cluster.path("corelog-certs/node.key")).unwrap();
    let passwords = [ROOT_PASSWORD, ANNS_PASSWORD, WRONG_PASSWORD, CLUSTER_SECRET];
    for secret in passwords.into_iter().chain([&*root_token, &anns_token, &bobs_token, key.lines().nth(2).unwrap()]) {
        let places = [logs.as_bytes(), metrics.as_bytes(), mistyped.stderr.as_bytes(), &data];
        assert_eq!(places.map(|place| memchr::memmem::find(place, secret.as_bytes())), [None; 4], "{secret}");
    }
}

#[test]
fn a_lost_root_password_is_replaced_only_when_that_is_asked_for() {
    let (folder, port) = (TempDir::new().unwrap(), free_ports());
    let start = |password: &str, flags: &[&str]| {
        let mut command = serve(port, folder.path().into());
        command.envs([("CORELOG_ROOT_PASSWORD", password), ("CORELOG_CLUSTER_SECRET", CLUSTER_SECRET)]);
        start_ready(command.args(flags), port)
    };
    let spawn = |who: As<'_>, line: &str| who.start(&mut corelog(&format!("{line} --server 127.0.0.1:{port}")));
    let (lost, new) = (As::User("root", "soon to be lost"), As::User("root", "the new password"));
    let node = start(ROOT_PASSWORD, &[]);
    spawn(ROOT, "user passwd").feed("soon to be lost").ok();
    spawn(lost, "topic create orders").wait().ok();
    node.stop(Signal::TERM).ok();

    let node = start("the new password", &[]);
    spawn(new, "topic list").wait().fails(1, "the user or the password is wrong");
    node.stop(Signal::TERM).ok();
    let _node = start("the new password", &["--reset-root-password"]);

    assert_eq!(column(&spawn(new, "topic list --json").wait().json(), "name"), json!(["orders"]));
    spawn(lost, "topic list").wait().fails(1, "the user or the password is wrong");
}

#[test]
fn a_token_ends_when_it_expires_and_a_locked_user_stays_out() {
    let cluster = Secured::running(1, "");
    cluster.run(ROOT, "user create ann --no-password").ok();
    let (brief, lasting) = (cluster.token(ROOT, "brief --expires 2s"), cluster.token(ROOT, "app --user ann"));
    let refusal =
        |who| eventually("it is refused", || Some(cluster.run(who, "topic list")).filter(|it| it.code != Some(0)));

    cluster.run(ROOT, "user alter ann --lock").ok();
    refusal(As::Token(&lasting)).fails(1, "locked");
    cluster.run(ROOT, "user alter ann --unlock").ok();
    fs::write(cluster.path("token"), format!("\u{feff}{lasting}\r\n")).unwrap();
    Process::start(cluster.command("topic list").env("CORELOG_TOKEN_FILE", "token")).wait().ok();

    refusal(As::Token(&brief)).fails(1, "expired");
    assert_eq!(column(&cluster.run(ROOT, "token list --json").json(), "expired"), json!([true]));
}

#[test]
fn a_cluster_without_logins_ignores_credentials_and_has_no_users() {
    let cluster = Cluster::start(1);

    ANN.start(&mut cluster.command("topic create orders")).wait().ok();

    cluster.run("user create ann --no-password").fails(1, "authentication");
}

#[test]
fn credentials_that_are_incomplete_or_doubled_are_wrong_usage() {
    let port = free_ports();
    for (variables, cause) in [
        (&[("CORELOG_USER", "ann")][..], "has no password"),
        (&[("CORELOG_PASSWORD", ANNS_PASSWORD)], "has no user"),
        (&[("CORELOG_USER", "ann"), ("CORELOG_TOKEN", ANNS_PASSWORD)], "a whole login"),
        (&[("CORELOG_TOKEN", ANNS_PASSWORD), ("CORELOG_TOKEN_FILE", "token")], "both set"),
        (&[("CORELOG_TLS_CERT", "ann.crt")], "go together"),
    ] {
        let mut command = corelog(&format!("topic list --server 127.0.0.1:{port}"));
        let ended = Process::start(command.envs(variables.iter().copied())).wait();
        ended.fails(2, cause);
        assert!(!ended.stderr.contains(ANNS_PASSWORD));
    }
}

#[test]
fn acls_are_listed_and_cleared_and_a_denial_stops_a_command() {
    let cluster = Cluster::start(1);
    cluster.run("topic create orders").ok();
    let denial = |user: Option<&str>, right| Acl {
        user: user.map(String::from),
        scope: "topic:ord*".parse().unwrap(),
        right,
        denies: true,
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::connect(&format!("127.0.0.1:{}", cluster.port(1))).await.unwrap();
        client.create_acls(&[denial(None, Right::Produce), denial(Some("ann"), Right::Consume)]).await.unwrap();
    });
    let listed = cluster.run("acl list --json").json();
    assert_eq!(listed[0], json!({"user": "*", "effect": "deny", "right": "produce", "scope": "topic:ord*"}));
    cluster.spawn("produce orders").feed("paid").fails(1, "an ACL denies user `ANONYMOUS`");

    cluster.run("acl clear * --yes").ok();
    assert_eq!(column(&cluster.run("acl list --json").json(), "user"), json!(["ann"]));
    cluster.spawn("produce orders").feed("paid").ok();
}
