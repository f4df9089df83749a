//! Nodes proving to each other that they belong.

use corelog_node::Formation;
use corelog_protocol::frame::{Header, Kind};
use corelog_protocol::{ErrorCode, Reply, Revision, ServerError};
use corelog_runtime::sim::SimListener;
use corelog_runtime::{Io, Listener};
use corelog_tests::tls::{Authority, Certificate, Socket, relay};
use corelog_tests::{frames, keep_warnings, secs, warnings};

use super::fixture::{OBSERVER, TlsCluster, host, last_error};

const SECRET: &str = "the secret";
const PEER_PORT: &str = "10.0.0.1:7401";

/// Node 1 runs, and node 2 is about to join it. Both have the secret.
fn about_to_join(mut cluster: TlsCluster) -> TlsCluster {
    cluster.set_secrets(1, &[SECRET]);
    cluster.start_all();
    cluster.world.add_node(1, 1);
    cluster.set_secrets(2, &[SECRET]);
    if cluster.trust(1).is_some() {
        cluster.install(2, &cluster.ca.node(&[&host(2)]), false);
    }
    cluster
}

/// Node 2 says why it cannot join, and keeps trying.
#[track_caller]
fn assert_kept_out(cluster: &TlsCluster, cause: &str) {
    keep_warnings();
    cluster.world.start(2);
    cluster.wait_for_warning("waiting for the cluster");
    let warnings = warnings();
    assert!(warnings.iter().any(|it| it.contains("waiting for the cluster") && it.contains(cause)), "{warnings:#?}");
    assert!(cluster.world.is_running(2));
    cluster.world.kill(2);
}

/// Sends node 2 to a port of the observer instead of node 1.
fn intercept(cluster: &mut TlsCluster) -> SimListener {
    let address = format!("{OBSERVER}:7401");
    cluster.world.config_mut(2).formation = Formation::Join(address.clone());
    cluster.world.io().listen(address.parse().unwrap()).unwrap()
}

#[test]
fn a_node_joins_only_with_the_clusters_secret() {
    let mut cluster = about_to_join(TlsCluster::plain(&[1]));
    cluster.set_secrets(2, &["a guess"]);
    assert_kept_out(&cluster, "the node that dials has another cluster secret");
    cluster.wait_for_warning("10.0.0.2 is refused as a peer");
    // Accepting the cluster's secret is not the same as proving it.
    cluster.set_secrets(2, &["a guess", SECRET]);
    assert_kept_out(&cluster, "the node that dials has another cluster secret");
    cluster.set_secrets(2, &[]);
    assert_kept_out(&cluster, "the node that was dialled has a cluster secret, and the other has none");

    cluster.set_secrets(2, &[SECRET]);
    cluster.world.start(2);
    cluster.wait_until_ready();
}

#[test]
fn a_node_with_a_secret_joins_no_cluster_that_lacks_it() {
    let mut cluster = about_to_join(TlsCluster::plain(&[1]));
    let cases: [(&[&str], _); 2] = [
        (&[], "the node that dials has a cluster secret, and the other has none"),
        (&["another", SECRET], "the node that was dialled has another cluster secret"),
    ];
    for (secrets, cause) in cases {
        cluster.set_secrets(1, secrets);
        cluster.world.restart(1);
        cluster.wait_until_ready();
        assert_kept_out(&cluster, cause);
    }
}

#[test]
fn a_member_that_comes_back_with_the_wrong_secret_gets_no_link() {
    let mut cluster = TlsCluster::plain(&[1, 1, 1]);
    cluster.world.nodes().for_each(|node| cluster.set_secrets(node, &[SECRET]));
    cluster.start_all();
    cluster.set_secrets(3, &["a guess"]);
    cluster.world.restart(3);
    cluster.wait_for_warning("there is no link with node 3: \"the node that dials has another cluster secret");
    cluster.wait_for_warning("there is no link with node 1");
    assert!(!cluster.world.is_ready(3) && cluster.world.is_running(3));
}

#[test]
fn the_secret_rotates_by_rolling_restarts_while_records_are_stored() {
    let mut cluster = TlsCluster::plain(&[1, 2, 1]);
    cluster.world.nodes().for_each(|node| cluster.set_secrets(node, &["old"]));
    cluster.start_all();
    cluster.world.create_topic("orders", 1);
    for secrets in [&["old", "new"][..], &["new", "old"], &["new"]] {
        for node in cluster.world.nodes() {
            cluster.world.stop(node);
            cluster.world.produce("orders", 0, &["paid"]);
            cluster.set_secrets(node, secrets);
            cluster.world.start(node);
            cluster.wait_until_ready();
        }
    }
    assert_eq!(cluster.world.values("orders", 0).len(), 9);
    assert!(warnings().iter().all(|warning| !warning.contains("secret")));
}

#[test]
fn a_certificate_must_be_a_nodes_current_from_the_ca_and_for_its_host() {
    let mut cluster = about_to_join(TlsCluster::encrypted(&[1]));
    let foreign = |node| {
        let mut certificate = Authority::new("theirs").node(&[&host(node)]);
        certificate.0.ca = cluster.ca.pem();
        certificate
    };
    let (ca, own) = (&cluster.ca, host(2));
    let dialling = [
        (foreign(2), "it does not trust the CA of our certificate"),
        (ca.expired_node(&[&own]), "our certificate has expired"),
        (ca.node(&["elsewhere"]), "the certificate is not for the host 10.0.0.2"),
        (ca.client(&[&own]), "it refuses our certificate"),
        (ca.without_usage(&[&own]), "it refuses our certificate"),
    ];
    let dialled = [
        (foreign(1), "the certificate is from another CA"),
        (ca.expired_node(&[&host(1)]), "the certificate has expired"),
        (ca.node(&["elsewhere"]), "the certificate is not for the host 10.0.0.1"),
        (ca.without_usage(&[&host(1)]), "the certificate is not for this use"),
    ];
    let good: [Certificate; 2] = [1, 2].map(|node| ca.node(&[&host(node)]));
    for (certificate, cause) in dialling {
        cluster.install(2, &certificate, false);
        assert_kept_out(&cluster, cause);
    }
    cluster.world.config_mut(2).security.tls = None;
    assert_kept_out(&cluster, "this port speaks TLS");

    cluster.install(2, &good[1], false);
    for (certificate, cause) in dialled {
        cluster.install(1, &certificate, false);
        cluster.world.restart(1);
        assert_kept_out(&cluster, cause);
    }
    cluster.world.config_mut(1).security.tls = None;
    cluster.world.restart(1);
    assert_kept_out(&cluster, "it does not speak TLS");

    cluster.install(1, &good[0], false);
    cluster.world.restart(1);
    cluster.set_secrets(2, &[]);
    assert_kept_out(&cluster, "has a cluster secret, and the other has none");
    cluster.set_secrets(2, &[SECRET]);
    cluster.world.start(2);
    cluster.wait_until_ready();
}

#[test]
fn a_recorded_handshake_is_of_no_use_in_either_direction() {
    let mut cluster = about_to_join(TlsCluster::plain(&[1]));
    let (listener, io) = (intercept(&mut cluster), cluster.world.io());
    cluster.world.start(2);
    let [dialled, answered] = cluster.world.run(async {
        let near = Socket::accept(listener.accept().await.unwrap(), None).await.unwrap();
        relay(&io, near, Socket::connect(&io, PEER_PORT, None).await.unwrap()).await
    });
    cluster.world.kill(2);
    let is_bootstrap_config = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(PEER_PORT);
    assert!(is_bootstrap_config(&answered), "the handshake that was recorded has passed");

    let answer = cluster.answer_to(PEER_PORT, &dialled);
    assert!(last_error(&answer).unwrap().message.contains("its proof is from another connection"));
    assert!(!is_bootstrap_config(&answer));

    answer_with(&cluster, listener, answered);
    assert_kept_out(&cluster, "the node that was dialled has another cluster secret, or its proof is from another");
}

fn answer_with(cluster: &TlsCluster, listener: SimListener, bytes: Vec<u8>) {
    cluster.world.spawn(async move {
        while let Ok(stream) = listener.accept().await {
            let socket = Socket::accept(stream, None).await.unwrap();
            let _ = socket.send(&bytes).await;
            socket.receive_all().await;
        }
    });
}

#[test]
fn a_proof_cannot_be_passed_from_one_tls_session_into_another() {
    let mut cluster = about_to_join(TlsCluster::encrypted(&[1]));
    let (listener, io) = (intercept(&mut cluster), cluster.world.io());
    let stolen = cluster.ca.node(&[OBSERVER, &host(2)]);
    let (serving, dialling) = (stolen.served(), cluster.ca.trusted_by(Some(&stolen)));
    cluster.world.spawn(async move {
        while let Ok(stream) = listener.accept().await {
            if let Ok(near) = Socket::accept(stream, Some(serving.clone())).await {
                relay(&io, near, Socket::connect(&io, PEER_PORT, Some(dialling.clone())).await.unwrap()).await;
            }
        }
    });
    assert_kept_out(&cluster, "its proof is from another connection");
}

#[test]
fn no_greeting_is_read_before_the_proof() {
    let cluster = about_to_join(TlsCluster::plain(&[1]));
    for shape in 1..=6 {
        let greeting = frames(|out| out.parts(Header::new(Kind::Peer, shape, 0, Revision(0)), &0_u8, Vec::new()));
        let answer = cluster.answer_to(PEER_PORT, &greeting);
        assert!(last_error(&answer).unwrap().message.contains("has a cluster secret, and the other has none"));
    }
}

#[test]
fn an_error_from_a_host_that_has_proved_nothing_does_not_stop_a_node() {
    let cluster = about_to_join(TlsCluster::plain(&[1]));
    cluster.world.start(2);
    cluster.wait_until_ready();
    cluster.world.kill(2);
    let listener = cluster.world.host(2).io().listen(cluster.world.config(2).peer_listen).unwrap();
    let error = Err(ServerError::new(ErrorCode::Fenced, "stop at once"));
    answer_with(&cluster, listener, frames(|out| Reply::write(error, 0, 0, Revision(0), out)));
    cluster.wait_for_warning("there is no link with node 2: \"stop at once");
    cluster.world.run_for(secs(2));
    assert!(cluster.world.is_running(1));
}
