//! What a connection that never logs in makes a node hold.

use corelog_node::Tls;
use corelog_protocol::messages::{Login, LoginStep};
use corelog_tests::tls::{Authority, Socket};
use corelog_tests::{HELLO, World, encode, forget_history, secs};

use crate::heap::Gauge;

const STRANGERS: usize = 32;

/// The bytes that the node frees for each stranger when the deadline passes. Strangers connect under TLS if
/// `speak_tls`, then send `frames`, then `raw` below TLS.
fn cost(node_tls: bool, speak_tls: bool, frames: &[u8], raw: &[u8]) -> isize {
    let (mut world, ca) = (World::stopped(1, &[1], World::tuning()), Authority::new("ours"));
    world.secure();
    world.config_mut(1).security.tls = node_tls.then(|| Tls::new(&ca.node(&["10.0.0.1"]).0, false).unwrap());
    world.start(1);
    world.run_for(secs(5));
    let trust = speak_tls.then(|| ca.trusted_by(None));
    let visit = async || {
        let socket = Socket::connect(&world.io(), &world.address(1), trust.clone()).await.unwrap();
        socket.send(frames).await.unwrap();
        socket.send_raw(raw.into()).await.unwrap();
        socket
    };
    let _strangers: Vec<_> = (0..STRANGERS).map(|_| world.run(visit())).collect();
    world.run_for(secs(9));
    forget_history();
    let gauge = Gauge::start();
    world.run_for(secs(2));
    forget_history();
    -gauge.growth() / STRANGERS as isize
}

#[test]
fn a_stranger_holds_a_few_kib_until_the_deadline() {
    let login = Login { step: LoginStep::ScramFirst("n,,n=root,r=0123456789abcdef".into()) };
    let half_a_login = [encode(1, HELLO), encode(2, login)].concat();
    let unfinished = |kind: u8, length: usize| [&[kind, 3, 3, 64, 0][..], &vec![1; length]].concat();

    let cases = [
        ("silent", cost(false, false, &[], &[]), 6),
        ("half a login", cost(false, false, &half_a_login, &[]), 8),
        ("silent at a TLS port", cost(true, false, &[], &[]), 8),
        ("most of the longest TLS handshake", cost(true, false, &[], &unfinished(22, 16_000)), 44),
        ("half a login under TLS", cost(true, true, &half_a_login, &[]), 20),
        ("and most of the longest record", cost(true, true, &half_a_login, &unfinished(23, 16_000)), 56),
    ];
    for (name, bytes, most_kib) in cases {
        assert!((1 << 10..most_kib << 10).contains(&bytes), "{name}: {bytes} bytes");
    }
}
