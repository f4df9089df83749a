//! Writes that arrive more than once.

use corelog_metadata::limits::{ANSWER_BYTES, ANSWERS_PER_CLIENT};
use corelog_protocol::ClientId;
use corelog_protocol::ErrorCode::*;
use corelog_protocol::messages::*;

use crate::world::*;

#[test]
fn a_retry_after_a_failover_gets_the_first_answer() {
    let mut world = World::new();
    let request = world.topic_request("orders", 3);
    let first = world.call(request.clone()).unwrap();
    world.delete_topic("orders").unwrap();
    world.restart();

    assert_eq!(world.call(request), Ok(first));
    assert_eq!(world.view().topics().count(), 0);
}

#[test]
fn a_write_that_is_logged_twice_takes_effect_once() {
    let mut world = World::with_orders(1);
    let request = DeleteTopic { write: world.write(), name: name("orders") };
    let first = world.apply(request.clone()).unwrap();
    world.create_topic("orders", 1).unwrap();

    assert_eq!(world.apply(request), Ok(first));
    assert_eq!(world.view().topics().count(), 1);
}

#[test]
fn a_refusal_is_remembered_too() {
    let mut world = World::new();
    let request = CreateStream { write: world.write(), name: "shop".into() };
    world.create_stream("shop").unwrap();
    assert_refused(world.apply(request.clone()), AlreadyExists, "`shop`");
    world.delete_stream("shop").unwrap();
    assert_refused(world.call(request), AlreadyExists, "`shop`");
}

#[test]
fn a_write_too_old_to_be_remembered_is_refused_rather_than_repeated() {
    let mut world = World::with_orders(1);
    let delete = DeleteTopic { write: world.write(), name: name("orders") };
    world.call(delete.clone()).unwrap();
    world.create_topic("orders", 1).unwrap();
    for number in 2..ANSWERS_PER_CLIENT {
        world.create_stream(&format!("s{number}")).unwrap();
    }
    assert_eq!(world.call(delete.clone()), Ok(Done {}));

    world.create_stream("one-more").unwrap();
    assert_refused(world.call(delete), Conflict, "last 128");
    assert_eq!(world.view().topics().count(), 1);
}

#[test]
fn a_write_number_cannot_serve_two_operations() {
    let mut world = World::new();
    let write = world.write();
    world.call(CreateStream { write, name: "shop".into() }).unwrap();
    assert_refused(world.call(DeleteStream { write, name: "shop".into() }), InvalidArgument, "another operation");
}

#[test]
fn the_clients_that_wrote_longest_ago_are_forgotten_first() {
    let mut world = World::new();
    let create = |client, number, name: &str| CreateStream {
        write: WriteId { client: ClientId(client), number },
        name: name.into(),
    };
    world.call(create(1, 1, "busy")).unwrap();
    world.call(create(2, 1, "idle")).unwrap();
    let long = "x".repeat(249);
    for client in 3..12_000 {
        let (client, number) = if client % 1_000 == 0 { (1, client as u64) } else { (client, 1) };
        world.apply(create(client, number, &long)).ok();
    }
    world.restart();

    assert!(world.metadata.snapshot().len() < ANSWER_BYTES);
    world.call(create(1, 1, "busy")).unwrap();
    assert_refused(world.call(create(2, 1, "idle")), AlreadyExists, "`idle`");
}
