//! Many connections that misbehave together stay within the node's budget.

use bytes::Bytes;
use corelog_node::Tuning;
use corelog_protocol::ShardId;
use corelog_protocol::frame::Payload;
use corelog_tests::{Wire, World, encode, millis, produce, secs, sleep};

use crate::heap::Gauge;

const MEMORY: u64 = 64 << 20;

fn small_node() -> World {
    let world = World::running(1, &[1], Tuning { memory: MEMORY, ..World::tuning() });
    world.create_topic("orders", 1);
    world
}

/// As many connections as the node takes.
fn crowd(world: &World) -> Vec<Wire> {
    let connect = || world.run(Wire::connect(&world.io(), &world.address(1), Some(ShardId(0))));
    let mut wires = Vec::new();
    loop {
        match connect() {
            Ok((wire, _)) => wires.push(wire),
            Err(refusal) => {
                assert!(refusal.to_string().contains("give it more memory"), "{refusal}");
                return wires;
            }
        }
    }
}

fn produce_frame(world: &World, bytes: usize) -> Bytes {
    let batch = Payload::from(Bytes::from(vec![0; bytes]));
    encode(2, produce(world.placement("orders", 0).group, batch)).into()
}

#[test]
fn a_client_that_trickles_a_large_frame_holds_up_others_for_seconds_at_most() {
    let world = small_node();
    let (frame, wire, io) = (produce_frame(&world, 8 << 20), world.wire(1, 0), world.io());
    world.spawn(async move {
        let mut next = frame.slice(..3 << 20);
        while wire.send_bytes(next).await.is_ok() {
            next = frame.slice(3 << 20..).slice(..100);
            sleep(&io, millis(200)).await;
        }
    });
    world.run_for(millis(500));
    let began = world.now();
    world.produce("orders", 0, &[&"x".repeat(500_000)]);
    assert!(world.now() - began < secs(5));
}

#[test]
fn clients_that_each_send_half_a_frame_stay_within_the_budget_and_stop_nobody() {
    let world = small_node();
    let half = produce_frame(&world, 1 << 20).slice(..512 << 10);
    let gauge = Gauge::start();
    let mut wires = crowd(&world);
    wires.truncate(wires.len() - 8);
    assert!(wires.len() * half.len() > 4 * MEMORY as usize);
    for wire in wires {
        let half = half.clone();
        world.spawn(async move {
            let _ = wire.send_bytes(half).await;
            std::future::pending::<()>().await;
        });
    }
    world.run_for(millis(500));
    assert!(gauge.growth() < MEMORY as isize / 2, "{} bytes are held", gauge.growth());
    assert_eq!(world.produce("orders", 0, &["paid"]), 0);
}
