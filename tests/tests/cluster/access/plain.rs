//! Passwords that come as they are, by SASL PLAIN at the Kafka port, and that the node has to hash.

use bytes::BytesMut;
use corelog_protocol::Secret;
use corelog_protocol::credentials::{MIN_ITERATIONS, Verifier};
use corelog_protocol::messages::SetPassword;
use corelog_runtime::sim::SimStream;
use corelog_runtime::{Io, Stream};
use corelog_tests::{Job, World, password_of, secs};

use crate::kafka;

const SASL_HANDSHAKE: i16 = 17;
const SASL_AUTHENTICATE: i16 = 36;
const AUTHENTICATION_FAILED: i16 = 58;

fn with_kafka(seed: u64) -> World {
    let world = kafka::cluster(seed, &[2], World::secure);
    world.add_user("ada", &[]);
    world
}

/// Sends version 1 of a request, and gives the error code with which its response starts.
async fn exchange(socket: &SimStream, key: i16, body: &[u8]) -> i16 {
    let request = [&key.to_be_bytes()[..], &[0, 1, 0, 0, 0, 7, 0, 0], body].concat();
    let frame = [&(request.len() as u32).to_be_bytes()[..], &request].concat();
    socket.write_all(vec![frame.into()]).await.0.unwrap();
    let mut response = BytesMut::with_capacity(1024);
    while response.first_chunk().is_none_or(|size| response.len() < 4 + u32::from_be_bytes(*size) as usize) {
        let (read, filled) = socket.read(response, 1024).await;
        assert_ne!(read.unwrap(), 0, "the node answers before it closes");
        response = filled;
    }
    i16::from_be_bytes([response[8], response[9]])
}

fn log_in(world: &World, user: &str, password: &Secret) -> Job<i16> {
    let (io, address) = (world.io(), world.config(1).kafka.as_ref().unwrap().listen.to_string());
    let message = format!("\0{user}\0{}", password.expose());
    world.spawn(async move {
        let socket = io.connect(&address, secs(1)).await.unwrap();
        assert_eq!(exchange(&socket, SASL_HANDSHAKE, b"\0\x05PLAIN").await, 0);
        let body = [&(message.len() as u32).to_be_bytes(), message.as_bytes()].concat();
        exchange(&socket, SASL_AUTHENTICATE, &body).await
    })
}

#[test]
fn a_password_that_was_right_is_wrong_once_it_has_changed() {
    let world = with_kafka(1);
    let (old, new, token) = (password_of("ada"), password_of("the new ada"), world.add_token("ada", "ci", secs(500)));
    let codes = |user| [&old, &new, &token].map(|secret| world.join(log_in(&world, user, secret)));
    assert_eq!(codes("ada"), [0, AUTHENTICATION_FAILED, 0]);
    assert_eq!(codes("root")[..2], [AUTHENTICATION_FAILED; 2]);
    assert_eq!(codes("nobody")[..2], [AUTHENTICATION_FAILED; 2]);

    let password = Verifier::new(&new, MIN_ITERATIONS).unwrap();
    world.write(|write| SetPassword { write, user: Some("ada".into()), password, sha256: None }).unwrap();
    assert_eq!(codes("ada"), [AUTHENTICATION_FAILED, 0, 0]);
}

#[test]
fn a_crowd_with_the_right_password_all_gets_in() {
    let world = with_kafka(2);
    let jobs: Vec<_> = (0..200).map(|_| log_in(&world, "ada", &password_of("ada"))).collect();
    assert_eq!(jobs.into_iter().map(|job| world.join(job)).filter(|code| *code != 0).count(), 0);
}
