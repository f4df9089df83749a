//! `corelog cert`, TLS between the commands and a node, and the settings that a node refuses to start with.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::cluster::{Cluster, free_ports, serve};
use crate::process::{Ended, Process, corelog, wait_until};
use crate::secured::{As, CLUSTER_SECRET, ROOT, ROOT_PASSWORD, Secured};

/// The node has passed the TLS handshake when it asks for this.
const PAST_TLS: &str = "requires a login";

#[test]
fn keys_are_private_and_no_file_is_replaced() {
    let cluster = Secured::prepare();
    let file = |name| cluster.path("corelog-certs").join(name);
    let before = ["ca.key", "node.crt"].map(|name| fs::read(file(name)).unwrap());
    for key in ["ca.key", "node.key"] {
        assert_eq!(fs::metadata(file(key)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    fs::remove_file(file("node.key")).unwrap();

    cluster.run(As::Nobody, "cert ca").fails(1, "ca.key exists");
    cluster.run(As::Nobody, "cert client node").fails(1, "node.crt exists");
    cluster.run(As::Nobody, "cert client app --dir elsewhere").fails(1, "corelog cert ca");

    assert_eq!(["ca.key", "node.crt"].map(|name| fs::read(file(name)).unwrap()), before);
    assert!(!file("node.key").exists());
}

#[test]
fn each_mistake_with_a_certificate_is_named_at_once() {
    let mut cluster = Secured::prepare();
    for line in ["client app", "ca --dir other", "client app --dir other"] {
        cluster.cert(line);
    }
    cluster.start(1, "node", "--tls-require-client-cert");
    cluster.wait_ready();
    let own = "--tls-cert corelog-certs/app.crt --tls-key corelog-certs/app.key";

    cluster.run(ROOT, &format!("topic list {own}")).ok();
    for (flags, code, cause) in [
        (own, 1, PAST_TLS),
        (&format!("{own} --tls-ca other/ca.crt"), 1, "not signed by the CA"),
        (&format!("{own} --server localhost:{}", cluster.port(1)), 1, "not for the host name localhost"),
        ("", 1, "requires a client certificate"),
        ("--tls-cert other/app.crt --tls-key other/app.key", 1, "refuses the client's certificate"),
        ("--tls-cert other/app.crt --tls-key corelog-certs/app.key", 2, "not that of its certificate"),
        ("--tls-ca corelog-certs/app.key", 2, "no certificate in PEM"),
    ] {
        cluster.run(As::Nobody, &format!("topic list {flags}")).fails(code, cause);
    }
    Process::start(cluster.command("topic list").env_remove("CORELOG_TLS_CA")).wait().fails(1, "--tls-ca");
    let plain = Cluster::start(1);
    cluster.run(As::Nobody, &format!("topic list --server 127.0.0.1:{}", plain.port(1))).fails(1, "does not speak TLS");
}

#[test]
fn an_expired_certificate_is_refused_and_replaced_without_a_restart() {
    let mut cluster = Secured::prepare();
    cluster.cert("node brief --host 127.0.0.1 --valid 1ms");
    let expired = SystemTime::now() + Duration::from_millis(1100);
    cluster.start(1, "brief", "");
    let logged = |text: &str| wait_until(text, || cluster.nodes[0].log().contains(text));
    let file = |name| cluster.path("corelog-certs").join(name);
    logged("running on");
    wait_until("the certificate has expired", || SystemTime::now() > expired);
    cluster.run(As::Nobody, "topic list").fails(1, "certificate has expired");

    fs::rename(file("node.crt"), file("brief.crt")).unwrap();
    fs::rename(file("node.key"), file("brief.key")).unwrap();
    logged("reloaded the certificates");
    cluster.run(ROOT, "topic list").ok();

    fs::write(file("brief.crt"), "").unwrap();
    cluster.nodes[0].signal(Signal::HUP);
    logged("brief.crt: the file holds no certificate");
    cluster.run(As::Nobody, "topic list").fails(1, PAST_TLS);
}

#[test]
fn a_node_refuses_an_open_port_or_a_weak_secret_before_it_binds_or_writes_anything() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    let start = |flags: &str, variables: &[(&str, &str)]| {
        let mut command = serve(free_ports(), data.clone());
        Process::start(command.args(flags.split_whitespace()).envs(variables.iter().copied())).wait()
    };
    let secrets = |password, secret| [("CORELOG_ROOT_PASSWORD", password), ("CORELOG_CLUSTER_SECRET", secret)];
    let both = secrets(ROOT_PASSWORD, CLUSTER_SECRET);

    // No machine has this address, so a node that tried to bind it would end with code 1.
    for flag in ["--listen", "--peer-listen", "--admin-listen", "--kafka-listen"] {
        let flags = format!("{flag} 192.0.2.1:7400");
        start(&flags, &[]).fails(2, &format!("{flags} is beyond loopback"));
    }
    start("--listen 192.0.2.1:7400", &both).fails(2, "has no TLS");
    start("--listen 192.0.2.1:7400 --insecure --check", &[]).fails(0, "only because of --insecure");
    start("", &both[..1]).fails(2, "no cluster secret");
    start("", &secrets("", "")).fails(2, "CORELOG_ROOT_PASSWORD is empty");
    start("", &secrets(ROOT_PASSWORD, "hunter22")).fails(2, "CORELOG_CLUSTER_SECRET holds fewer than 16");
    start("--reset-root-password", &[]).fails(2, "needs the new one");
    let checked = start("--check", &both).ok();

    assert!(!checked.contains(ROOT_PASSWORD) && !checked.contains(CLUSTER_SECRET) && !data.exists());
}

fn check(cluster: &Secured, flags: &str, variables: &[(&str, &str)]) -> Ended {
    let mut command = corelog(&format!("serve --check {flags}"));
    Process::start(command.current_dir(cluster.path("corelog-certs")).envs(variables.iter().copied())).wait()
}

#[test]
fn a_check_tells_what_is_wrong_with_a_certificate_at_any_log_level() {
    let cluster = Secured::prepare();
    for line in ["client app", "node stray --host elsewhere", "node brief --host 127.0.0.1 --valid 10d"] {
        cluster.cert(line);
    }
    let with = |name: &str| {
        let flags = format!("--log off --tls-ca ca.crt --tls-cert {name}.crt --tls-key {name}.key");
        check(&cluster, &flags, &[])
    };

    with("app").fails(0, "not for this use");
    with("stray").fails(0, "is not for the host 127.0.0.1");
    with("brief").fails(0, "certificate expires in 9 days");
    assert!(!with("node").stderr.contains("certificate"));
}

#[test]
fn a_clients_exported_variables_do_not_become_the_nodes_certificates() {
    let cluster = Secured::prepare();
    cluster.cert("client app");
    let own = "tls_ca = 'ca.crt'\ntls_cert = 'node.crt'\ntls_key = 'node.key'";
    fs::write(cluster.path("corelog-certs/node.toml"), own).unwrap();
    let of_client = [("CORELOG_TLS_CA", "ca.crt"), ("CORELOG_TLS_CERT", "app.crt"), ("CORELOG_TLS_KEY", "app.key")];
    let of_node = [("CORELOG_TLS_CA", "ca.crt"), ("CORELOG_TLS_CERT", "node.crt"), ("CORELOG_TLS_KEY", "node.key")];

    for variables in [&of_client[..1], &of_client] {
        assert!(!check(&cluster, "", variables).ok().contains("tls_ca"));
        assert!(check(&cluster, "--config node.toml", variables).ok().contains("tls_cert = \"node.crt\""));
    }
    assert!(check(&cluster, "", &of_node).ok().contains("tls_cert = \"node.crt\""));
}
