//! Connections that have not logged in.

use std::time::{Duration, SystemTime};

use corelog_client::{Client, ClientOptions, Credentials};
use corelog_protocol::messages::{DescribeCluster, Login, LoginStep};
use corelog_protocol::{ErrorCode, Privilege, Right};
use corelog_runtime::Io;
use corelog_runtime::sim::SimIo;
use corelog_tests::tls::Socket;
use corelog_tests::{Wire, password_of};

use super::fixture::{OBSERVER, TlsCluster, frame, hello, last_error};

const PLACES: usize = 20;

fn guarded(mut cluster: TlsCluster) -> TlsCluster {
    cluster.world.secure();
    cluster.world.config_mut(1).tuning.connections = PLACES;
    cluster.dig_tunnels();
    cluster.start_all();
    cluster.wait_until_ready();
    cluster
}

fn root(cluster: &TlsCluster) -> Client {
    let options = ClientOptions::default().credentials(Credentials::password("root", password_of("root").expose()));
    cluster.world.run(cluster.world.add_application().connect_through(&format!("{OBSERVER}:9001"), options)).unwrap()
}

fn in_an_hour(cluster: &TlsCluster) -> SystemTime {
    SystemTime::UNIX_EPOCH + cluster.world.io().wall_clock() + Duration::from_secs(3600)
}

/// Opens a socket and leaves it silent.
fn loiter(cluster: &TlsCluster, io: &SimIo) -> Socket {
    cluster.world.run(Socket::connect(io, &cluster.world.address(1), None)).unwrap()
}

#[test]
fn whoever_does_not_log_in_is_told_so_at_the_deadline() {
    let cluster = guarded(TlsCluster::encrypted(&[1]));
    let (io, began) = (cluster.world.io(), cluster.world.sim().now());
    let (silent, halfway) = (loiter(&cluster, &io), loiter(&cluster, &io));
    cluster.world.run(halfway.send(&[22, 3, 1, 1, 0, 1])).unwrap();
    let encrypted = cluster.world.run(Socket::connect(&io, &cluster.world.address(1), cluster.trust(1))).unwrap();
    let greeted = cluster.greet(1, cluster.trust(1)).unwrap();

    let remedies = [None, None, Some("send Hello"), Some("log in right after Hello")];
    let sockets = [silent, halfway, encrypted, greeted];
    let ends = sockets.map(|socket| cluster.world.spawn(async move { socket.receive_all().await }));
    cluster.world.run_for(began + Duration::from_millis(9_900) - cluster.world.sim().now());
    assert!(ends.iter().all(|end| !end.is_done()));
    cluster.world.run_for(Duration::from_millis(300));
    for (end, remedy) in ends.into_iter().zip(remedies) {
        assert!(end.is_done());
        let told = last_error(&cluster.world.join(end)).map(|error| error.message);
        assert!(remedy.is_none_or(|remedy| told.as_ref().unwrap().contains(remedy)), "{told:?}");
    }
}

#[test]
fn a_request_or_a_large_frame_before_the_login_ends_the_connection() {
    let cluster = guarded(TlsCluster::encrypted(&[1]));
    let large = frame(Login { step: LoginStep::ScramFirst("n".repeat(2000)) });
    let cases = [
        (frame(DescribeCluster {}), ErrorCode::LoginRequired),
        ([hello(), frame(DescribeCluster {})].concat(), ErrorCode::LoginRequired),
        ([hello(), hello()].concat(), ErrorCode::LoginRequired),
        ([hello(), large].concat(), ErrorCode::LimitExceeded),
    ];
    for (sent, code) in cases {
        let answer = cluster.world.run_within(Duration::from_secs(1), async {
            let socket =
                Socket::connect(&cluster.world.io(), &cluster.world.address(1), cluster.trust(1)).await.unwrap();
            socket.send(&sent).await.unwrap();
            socket.receive_all().await
        });
        assert_eq!(last_error(&answer.expect("the connection ends")).unwrap().code, code);
    }
}

#[test]
fn a_crowd_of_idle_strangers_displaces_only_itself() {
    let cluster = guarded(TlsCluster::plain(&[1]));
    let token = cluster.world.run(root(&cluster).create_token(None, "slow", in_an_hour(&cluster))).unwrap();
    let slow = cluster.greet(1, None).unwrap();

    let strangers = cluster.world.add_application().io();
    let wait = |socket: Socket| cluster.world.spawn(async move { socket.receive_all().await });
    let mut crowd: Vec<_> = (0..5 * PLACES).map(|_| wait(loiter(&cluster, &strangers))).collect();
    cluster.world.run_for(Duration::from_millis(50));
    assert_eq!(crowd.iter().filter(|stranger| !stranger.is_done()).count(), PLACES - 1);
    assert_eq!(last_error(&cluster.world.join(crowd.remove(0))).unwrap().code, ErrorCode::Overloaded);

    cluster.world.run(slow.send(&frame(Login { step: LoginStep::Token(token) }))).unwrap();
    assert!(last_error(&cluster.world.run(slow.receive()).unwrap()).is_none());
    assert_eq!(cluster.world.run(root(&cluster).list_users()).unwrap().len(), 1);
}

#[test]
fn a_flood_of_tls_handshakes_is_paced_and_others_go_first() {
    const FLOOD: u32 = 120;
    let cluster = TlsCluster::encrypted(&[1]);
    cluster.start_all();
    cluster.wait_until_ready();
    cluster.world.sim().set_network_latency(Duration::from_micros(50)..=Duration::from_micros(50));
    let (flooder, began) = (cluster.world.add_application().io(), cluster.world.sim().now());
    let begin = |_| {
        let (io, address, trust) = (flooder.clone(), cluster.world.address(1), cluster.trust(1));
        cluster.world.spawn(async move { Socket::connect(&io, &address, trust).await.unwrap() })
    };
    let flood: Vec<_> = (0..FLOOD).map(begin).collect();
    cluster.world.run_for(Duration::from_millis(2));

    assert!(cluster.greet(1, cluster.trust(1)).is_ok());
    assert!(flood.iter().filter(|job| job.is_done()).count() < FLOOD as usize / 2);
    cluster.world.run_until(|| flood.iter().all(|job| job.is_done()));
    // In virtual time each of a handshake's two steps is taken to cost 20 µs, and gets a quarter of the time.
    assert!(cluster.world.sim().now() - began > FLOOD * Duration::from_micros(140));
}

#[test]
fn a_flood_of_connections_without_tls_is_paced_and_others_go_first() {
    const FLOOD: u32 = 120;
    let mut cluster = TlsCluster::plain(&[1]);
    cluster.world.secure();
    cluster.start_all();
    cluster.wait_until_ready();
    cluster.world.sim().set_network_latency(Duration::from_micros(50)..=Duration::from_micros(50));
    let (flooder, began) = (cluster.world.add_application().io(), cluster.world.sim().now());
    let begin = |_| {
        let (io, address) = (flooder.clone(), cluster.world.address(1));
        cluster.world.spawn(async move { Wire::connect(&io, &address, None).await.unwrap() })
    };
    let flood: Vec<_> = (0..FLOOD).map(begin).collect();
    cluster.world.run_for(Duration::from_millis(2));

    assert!(cluster.greet(1, None).is_ok());
    assert!(flood.iter().filter(|job| job.is_done()).count() < FLOOD as usize / 2);
    cluster.world.run_until(|| flood.iter().all(|job| job.is_done()));
    // Each is taken to cost 100 µs, and gets a quarter of the time.
    assert!(cluster.world.sim().now() - began > FLOOD * Duration::from_micros(350));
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

    cluster.world.run(client.create_user("watcher", None)).unwrap();
    let soon = in_an_hour(&cluster) - Duration::from_secs(3590);
    let token = cluster.world.run(client.create_token(Some("watcher"), "scrape", soon)).unwrap();
    let grant = |scope: &str| {
        let privilege = Privilege { right: Right::Consume, scope: scope.parse().unwrap() };
        cluster.world.run(client.grant("watcher", [privilege])).unwrap();
    };
    grant("stream:default");
    assert_status(scrape(token.expose()), "403", "a permission on the cluster");
    grant("cluster");
    assert_status(scrape(token.expose()), "200", "corelog_shard_queue_bytes");
    cluster.world.run_for(Duration::from_secs(10));
    assert_status(scrape(token.expose()), "401", "has expired");
}
