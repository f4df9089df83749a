//! Connections that have not logged in.

use std::time::{Duration, SystemTime};

use corelog_client::{Client, ClientOptions, Credentials};
use corelog_protocol::messages::{DescribeCluster, Login, LoginStep};
use corelog_protocol::{ErrorCode, Privilege, Right};
use corelog_runtime::Io;
use corelog_runtime::sim::SimIo;
use corelog_tests::tls::Socket;
use corelog_tests::{HELLO, Job, Wire, encode, millis, password_of, secs};

use super::fixture::{TlsCluster, last_error};

const MAX_CONNECTIONS: usize = 20;

fn guarded(mut cluster: TlsCluster) -> TlsCluster {
    cluster.world.secure();
    cluster.world.config_mut(1).tuning.connections = MAX_CONNECTIONS;
    cluster.open_tunnels();
    cluster.start_all();
    cluster
}

fn root(cluster: &TlsCluster) -> Client {
    let options = ClientOptions::default().credentials(Credentials::password("root", password_of("root").expose()));
    cluster.tunnelled_client(options)
}

fn in_an_hour(cluster: &TlsCluster) -> SystemTime {
    SystemTime::UNIX_EPOCH + cluster.world.io().wall_clock() + secs(3600)
}

/// Opens a socket and leaves it silent.
fn open_silent(cluster: &TlsCluster, io: &SimIo) -> Socket {
    cluster.world.ok(Socket::connect(io, &cluster.world.address(1), None))
}

#[test]
fn whoever_does_not_log_in_is_told_so_at_the_deadline() {
    let cluster = guarded(TlsCluster::encrypted(&[1]));
    let (io, began) = (cluster.world.io(), cluster.world.now());
    let (silent, halfway) = (open_silent(&cluster, &io), open_silent(&cluster, &io));
    cluster.world.ok(halfway.send(&[22, 3, 1, 1, 0, 1]));
    let encrypted = cluster.world.ok(Socket::connect(&io, &cluster.world.address(1), cluster.trust(1)));
    let greeted = cluster.greet(1, cluster.trust(1)).unwrap();

    let remedies = [None, None, Some("send Hello"), Some("log in right after Hello")];
    let sockets = [silent, halfway, encrypted, greeted];
    let ends = sockets.map(|socket| cluster.world.spawn(async move { socket.receive_all().await }));
    cluster.world.run_for(began + millis(9_900) - cluster.world.now());
    assert!(ends.iter().all(|end| !end.is_done()));
    cluster.world.run_for(millis(300));
    for (end, remedy) in ends.into_iter().zip(remedies) {
        assert!(end.is_done());
        let told = last_error(&cluster.world.join(end)).map(|error| error.message);
        assert!(remedy.is_none_or(|remedy| told.as_ref().unwrap().contains(remedy)), "{told:?}");
    }
}

#[test]
fn a_request_or_a_large_frame_before_the_login_ends_the_connection() {
    let cluster = guarded(TlsCluster::encrypted(&[1]));
    let large = encode(1, Login { step: LoginStep::ScramFirst("n".repeat(2000)) });
    let cases = [
        (encode(1, DescribeCluster {}), ErrorCode::LoginRequired),
        ([encode(1, HELLO), encode(1, DescribeCluster {})].concat(), ErrorCode::LoginRequired),
        ([encode(1, HELLO), encode(1, HELLO)].concat(), ErrorCode::LoginRequired),
        ([encode(1, HELLO), large].concat(), ErrorCode::LimitExceeded),
    ];
    let (io, address) = (cluster.world.io(), cluster.world.address(1));
    for (sent, code) in cases {
        let answer = cluster.world.run_within(secs(1), Socket::exchange(&io, &address, cluster.trust(1), &sent));
        assert_eq!(last_error(&answer.expect("the connection ends").unwrap()).unwrap().code, code);
    }
}

#[test]
fn a_crowd_of_idle_strangers_displaces_only_itself() {
    let cluster = guarded(TlsCluster::plain(&[1]));
    let token = cluster.world.ok(root(&cluster).create_token(None, "slow", in_an_hour(&cluster)));
    let slow = cluster.greet(1, None).unwrap();

    let strangers = cluster.world.add_application().io();
    let wait = |socket: Socket| cluster.world.spawn(async move { socket.receive_all().await });
    let mut crowd: Vec<_> = (0..5 * MAX_CONNECTIONS).map(|_| wait(open_silent(&cluster, &strangers))).collect();
    cluster.world.run_for(millis(50));
    assert_eq!(crowd.iter().filter(|stranger| !stranger.is_done()).count(), MAX_CONNECTIONS - 1);
    assert_eq!(last_error(&cluster.world.join(crowd.remove(0))).unwrap().code, ErrorCode::Overloaded);

    cluster.world.ok(slow.send(&encode(1, Login { step: LoginStep::Token(token) })));
    assert!(last_error(&cluster.world.ok(slow.receive())).is_none());
    assert_eq!(cluster.world.ok(root(&cluster).list_users()).len(), 1);
}

/// Floods a node from one host. Another client goes first, and each connection of the flood takes at least `pace`.
fn assert_flood_is_paced<T: 'static>(cluster: &TlsCluster, pace: Duration, connect: impl Fn(SimIo, String) -> Job<T>) {
    const FLOOD: u32 = 120;
    let world = &cluster.world;
    cluster.start_all();
    world.sim().set_network_latency(Duration::from_micros(50)..=Duration::from_micros(50));
    let (flooder, began) = (world.add_application().io(), world.now());
    let flood: Vec<_> = (0..FLOOD).map(|_| connect(flooder.clone(), world.address(1))).collect();
    world.run_for(millis(2));
    assert!(cluster.greet(1, cluster.trust(1)).is_ok());
    assert!(flood.iter().filter(|job| job.is_done()).count() < FLOOD as usize / 2);
    world.run_until(|| flood.iter().all(|job| job.is_done()));
    assert!(world.now() - began > FLOOD * pace);
}

#[test]
fn a_flood_of_tls_handshakes_is_paced_and_others_go_first() {
    let cluster = TlsCluster::encrypted(&[1]);
    // In virtual time each of a handshake's two steps is taken to cost 20 µs, and gets a quarter of the time.
    assert_flood_is_paced(&cluster, Duration::from_micros(140), |io, address| {
        let trust = cluster.trust(1);
        cluster.world.spawn(async move { Socket::connect(&io, &address, trust).await.unwrap() })
    });
}

#[test]
fn a_flood_of_connections_without_tls_is_paced_and_others_go_first() {
    let mut cluster = TlsCluster::plain(&[1]);
    cluster.world.secure();
    // Each connection is taken to cost 100 µs, and gets a quarter of the time.
    assert_flood_is_paced(&cluster, Duration::from_micros(350), |io, address| {
        cluster.world.spawn(async move { Wire::connect(&io, &address, None).await.unwrap() })
    });
}

#[test]
fn the_metrics_need_a_token_with_a_permission_on_the_cluster_and_probes_need_none() {
    let cluster = guarded(TlsCluster::encrypted(&[1]));
    let client = root(&cluster);
    let scrape = |token: &str| cluster.get(1, "/metrics", &format!("authorization: Bearer {token}\r\n"));
    let assert_status = |page: String, status: &str, text: &str| {
        assert!(page.starts_with(&format!("HTTP/1.1 {status}")) && page.contains(text), "{page}");
    };
    assert_status(cluster.get(1, "/health", ""), "200", "running");
    assert_status(cluster.get(1, "/metrics", ""), "401", "WWW-Authenticate: Bearer");
    assert_status(scrape("a guess"), "401", "the token is wrong");

    cluster.world.ok(client.create_user("watcher", None));
    let soon = in_an_hour(&cluster) - secs(3590);
    let token = cluster.world.ok(client.create_token(Some("watcher"), "scrape", soon));
    let grant = |scope: &str| {
        let privilege = Privilege { right: Right::Consume, scope: scope.parse().unwrap() };
        cluster.world.ok(client.grant("watcher", [privilege]));
    };
    grant("stream:default");
    assert_status(scrape(token.expose()), "403", "a permission on the cluster");
    grant("cluster");
    assert_status(scrape(token.expose()), "200", "corelog_shard_queue_bytes");
    cluster.world.run_for(secs(10));
    assert_status(scrape(token.expose()), "401", "has expired");
}
