//! SASL, and what a user may do afterwards.

use corelog_protocol::Secret;
use corelog_protocol::credentials::{ClientStart, SaltedPassword};
use corelog_protocol::messages::{AlterUser, CreateStream, DeleteUser};
use corelog_tests::{World, batch, millis, password_of, secs, unaltered};

use super::client::{Client, Request};
use super::code::*;
use super::messages::*;
use super::{TOPIC, cluster, two_shards};

fn secured(seed: u64) -> World {
    let world = cluster(seed, &[2], World::secure);
    world.create_topic(TOPIC, 2);
    world.add_user("ada", &["produce topic:orders", "consume topic:orders"]);
    world
}

fn handshake(client: &mut Client, version: i16, mechanism: &str) -> i16 {
    client.call(Request::new(17, version).text(mechanism)).i16()
}

/// One message of SASL, bare after version 0 of the handshake. There a refusal is a closed connection.
fn step(client: &mut Client, version: i16, message: &str) -> Result<String, i16> {
    let answer = if version == 0 {
        client.send_frame(message.as_bytes());
        client.receive_frame().ok_or(SASL_AUTHENTICATION_FAILED)?
    } else {
        let mut reply = client.call(Request::new(36, 1).bytes(message.as_bytes()));
        match (reply.i16(), reply.text()) {
            (0, _) => reply.bytes(),
            (error, _) => return Err(error),
        }
    };
    Ok(String::from_utf8(answer.into()).unwrap())
}

pub fn plain<'a>(world: &'a World, version: i16, user: &str, password: &Secret) -> Result<Client<'a>, i16> {
    let mut client = Client::connect(world, 1);
    assert_eq!(handshake(&mut client, version, "PLAIN"), 0);
    step(&mut client, version, &format!("\0{user}\0{}", password.expose())).map(|_| client)
}

fn scram<'a>(world: &'a World, version: i16, user: &str, password: &Secret) -> Result<Client<'a>, i16> {
    let mut client = Client::connect(world, 1);
    assert_eq!(handshake(&mut client, version, "SCRAM-SHA-512"), 0);
    let (start, first) = ClientStart::new(user);
    let challenged = start.read_challenge(&step(&mut client, version, &first)?).unwrap();
    let salted = SaltedPassword::derive(password, challenged.salting());
    let (proved, last) = challenged.prove(&salted);
    proved.verify(&step(&mut client, version, last.expose())?).unwrap();
    Ok(client)
}

fn ada(world: &World) -> Result<Client<'_>, i16> {
    plain(world, 1, "ada", &password_of("ada"))
}

fn alter_ada(world: &World, change: impl FnOnce(&mut AlterUser)) {
    let mut alter = unaltered(world.write_id(), "ada");
    change(&mut alter);
    world.write(|_| alter).unwrap();
    world.run_for(millis(10));
}

#[test]
fn both_mechanisms_log_in_after_either_handshake_and_only_with_the_right_secret() {
    let world = secured(31);
    let token = world.add_token("ada", "laptop", secs(3600));
    let good = batch(&["a"], None);
    for version in [0, 1] {
        for log_in in [plain, scram] {
            let mut client = log_in(&world, version, "ada", &password_of("ada")).unwrap();
            assert!(client.call(produce(1, TOPIC, &[(0, &good)])).produced()[0].is_ok());
            assert_eq!(handshake(&mut client, 1, "PLAIN"), ILLEGAL_SASL_STATE);
            assert_eq!(log_in(&world, version, "ada", &password_of("eve")).err(), Some(SASL_AUTHENTICATION_FAILED));
            assert_eq!(log_in(&world, version, "eve", &password_of("eve")).err(), Some(SASL_AUTHENTICATION_FAILED));
        }
        let mut client = plain(&world, version, "ada", &token).unwrap();
        assert!(client.call(produce(1, TOPIC, &[(0, &good)])).produced()[0].is_ok());
    }
}

#[test]
fn a_stranger_gets_the_versions_and_nothing_else() {
    let world = secured(32);
    let stranger = || Client::connect(&world, 1);
    for (shakes, request) in [false, true].into_iter().flat_map(|shakes| {
        [metadata(None, false), produce(1, TOPIC, &[(0, &batch(&["a"], None))])].map(|request| (shakes, request))
    }) {
        let mut client = stranger();
        assert_eq!(client.call(Request::new(18, 0)).i16(), 0);
        assert!(!shakes || handshake(&mut client, 1, "PLAIN") == 0);
        client.send(request);
        assert!(client.time_to_close() < millis(100));
    }
    assert_eq!(world.values(TOPIC, 0), [""; 0]);

    let mut client = stranger();
    assert_eq!(handshake(&mut client, 1, "GSSAPI"), UNSUPPORTED_SASL_MECHANISM);
    // The socket stays open for a moment, so that the client reads the refusal.
    assert!((millis(150)..millis(300)).contains(&client.time_to_close()));

    let mut client = stranger();
    handshake(&mut client, 1, "PLAIN");
    let as_root = format!("root\0ada\0{}", password_of("ada").expose());
    assert_eq!(step(&mut client, 1, &as_root), Err(SASL_AUTHENTICATION_FAILED));
    assert!((millis(150)..millis(300)).contains(&client.time_to_close()));

    let mut client = stranger();
    client.send_bytes(&5000_u32.to_be_bytes());
    assert!(client.time_to_close() < millis(100));
    assert!((millis(9900)..millis(10_100)).contains(&stranger().time_to_close()));
}

#[test]
fn a_cluster_without_logins_says_that_it_has_no_sasl() {
    let world = two_shards(33);
    assert_eq!(handshake(&mut Client::connect(&world, 1), 1, "PLAIN"), ILLEGAL_SASL_STATE);
}

#[test]
fn a_user_sees_only_the_permitted_topics_of_its_own_stream() {
    let world = cluster(34, &[2], |world| {
        world.secure();
        world.config_mut(1).kafka.as_mut().unwrap().create_topics = true;
    });
    world.write(|write| CreateStream { write, name: "shop".into() }).unwrap();
    [TOPIC, "shop/orders", "shop/wages"].into_iter().for_each(|topic| world.create_topic(topic, 1));
    world.add_user("ada", &["produce topic:orders", "produce topic:shop/orders*"]);
    alter_ada(&world, |alter| alter.home = Some("shop".into()));
    let (mut client, good) = (ada(&world).unwrap(), batch(&["a"], None));

    assert!(client.call(metadata(None, false)).metadata().topics.iter().map(|(name, _)| name).eq([TOPIC]));
    let named = client.call(metadata(Some(&["wages", "missing", "orders-new"]), true)).metadata().topics;
    assert!(named.iter().map(|(_, topic)| topic.clone()).eq([const { Err(TOPIC_AUTHORIZATION_FAILED) }; 3]));
    assert_eq!(client.call(produce(1, "wages", &[(0, &good)])).produced(), [Err(TOPIC_AUTHORIZATION_FAILED)]);
    assert_eq!(client.call(produce(1, TOPIC, &[(0, &good)])).produced(), [Ok(0)]);
    assert_eq!(client.call(fetch(PATIENT, TOPIC, &[(0, 0)])).fetched(), [Err(TOPIC_AUTHORIZATION_FAILED)]);
    assert_eq!([world.values("shop/orders", 0).len(), world.values(TOPIC, 0).len()], [1, 0]);
}

#[test]
fn a_revocation_ends_a_long_poll_and_a_deletion_the_connection() {
    let world = secured(35);
    let mut client = ada(&world).unwrap();
    let id = client.send(fetch(PATIENT, TOPIC, &[(0, 0), (1, 0)]));
    world.run_for(millis(100));
    world.revoke("ada", &["consume topic:orders"]);
    let revoked_at = world.now();
    assert_eq!(client.receive(id).fetched(), [const { Err(TOPIC_AUTHORIZATION_FAILED) }; 2]);
    assert!(world.now() - revoked_at < millis(100));

    world.write(|write| DeleteUser { write, name: "ada".into() }).unwrap();
    assert!(client.time_to_close() < millis(100));
}

#[test]
fn quotas_and_connection_limits_hold() {
    let world = secured(36);
    alter_ada(&world, |alter| (alter.produce_rate, alter.connections) = (Some(Some(100_000)), Some(Some(1))));
    let mut client = ada(&world).unwrap();
    assert!(ada(&world).unwrap().time_to_close() < millis(100));

    let (began, large) = (world.now(), batch(&[&"x".repeat(100_000)], None));
    for offset in 0..8 {
        assert_eq!(client.call(produce(1, TOPIC, &[(0, &large)])).produced(), [Ok(offset)]);
    }
    assert!(world.now() - began > millis(5000));

    drop(client);
    world.run_for(millis(100));
    ada(&world).unwrap().call(metadata(None, false));
}

#[test]
fn a_node_that_cannot_confirm_logins_closes_its_connections_and_takes_no_new_one() {
    let world = cluster(9, &[2, 1, 1], World::secure);
    world.add_user("ada", &[]);
    world.run_for(millis(100));
    let mut client = ada(&world).unwrap();
    world.isolate(1);
    assert!(client.time_to_close() <= millis(10_100));
    assert!(plain(&world, 0, "ada", &password_of("ada")).is_err());
}
