//! An idempotent producer in a partition that does not know it.

use corelog_protocol::ProducerId;
use corelog_protocol::batch::ProducerStamp;
use corelog_tests::{World, batch};

use super::client::{Client, Request};
use super::code::*;
use super::messages::*;
use super::{TOPIC, cluster};

const AGAIN: Result<i64, i16> = Err(NOT_LEADER_OR_FOLLOWER);

/// A batch of one record, whose value is its sequence.
fn numbered(sequence: u32) -> Vec<u8> {
    batch(&[&sequence.to_string()], Some(ProducerStamp { id: ProducerId(7), epoch: 0, sequence })).to_vec()
}

fn request(batch: &[u8]) -> Request {
    produce(ALL_ACKS, TOPIC, &[(0, batch)])
}

/// Sends all before it reads a reply.
fn send(client: &mut Client, sequences: &[u32]) -> Vec<Result<i64, i16>> {
    let ids: Vec<_> = sequences.iter().map(|sequence| client.send(request(&numbered(*sequence)))).collect();
    ids.into_iter().map(|id| client.receive(id).produced()[0]).collect()
}

fn at_leader(world: &World) -> Client<'_> {
    Client::connect(world, world.leader_of(TOPIC, 0))
}

#[test]
fn a_producer_goes_on_in_a_topic_that_was_created_again() {
    let world = cluster(90, &[2], |_| ());
    world.create_topic(TOPIC, 1);
    let mut client = at_leader(&world);
    assert_eq!(send(&mut client, &[0, 1]), [Ok(0), Ok(1)]);
    world.ok(world.client().delete_topic(TOPIC));
    world.create_topic(TOPIC, 1);
    assert_eq!(send(&mut client, &[2, 3, 2]), [Ok(0), Ok(1), Ok(0)]);
    assert_eq!(world.values(TOPIC, 0), ["2", "3"]);
}

#[test]
fn a_batch_does_not_overtake_one_that_went_to_another_node() {
    let world = cluster(91, &[1, 1, 1], |_| ());
    world.create_topic(TOPIC, 1);
    let (mut leader, mut other) = (at_leader(&world), Client::connect(&world, world.leader_of(TOPIC, 0) % 3 + 1));
    assert_eq!(send(&mut leader, &[6, 7]), [AGAIN; 2]);
    assert_eq!(send(&mut other, &[5]), [AGAIN]);
    assert_eq!(send(&mut leader, &[5, 6, 7]), [Ok(0), Ok(1), Ok(2)]);

    world.kill(world.leader_of(TOPIC, 0));
    assert_eq!(world.values(TOPIC, 0), ["5", "6", "7"]);
    assert_eq!(send(&mut at_leader(&world), &[7, 8]), [Ok(2), Ok(3)]);
}

#[test]
fn a_batch_does_not_overtake_one_that_was_refused() {
    let world = cluster(92, &[1], |_| ());
    let mut client = Client::connect(&world, 1);
    assert_eq!(send(&mut client, &[5]), [Err(UNKNOWN_TOPIC_OR_PARTITION)]);
    world.create_topic(TOPIC, 1);
    assert_eq!(send(&mut client, &[6]), [AGAIN]);

    let mut damaged = numbered(5);
    *damaged.last_mut().unwrap() ^= 1;
    for client in [&mut client, &mut at_leader(&world)] {
        let ids = [&damaged, &numbered(6)].map(|batch| client.send(request(batch)));
        assert_eq!(ids.map(|id| client.receive(id).produced()[0]), [Err(CORRUPT_MESSAGE), AGAIN]);
    }
    assert_eq!(send(&mut client, &[5, 6]), [Ok(0), Ok(1)]);
}

#[test]
fn a_producer_goes_on_after_its_oldest_batch_has_failed_for_good() {
    let world = cluster(93, &[1, 1, 1], |_| ());
    world.create_topic(TOPIC, 1);
    let mut client = at_leader(&world);
    assert_eq!(send(&mut client, &[5, 6]), [AGAIN; 2]);
    send(&mut client, &[6]);
    assert_eq!(send(&mut client, &[6, 7]), [Ok(0), Ok(1)]);
}
