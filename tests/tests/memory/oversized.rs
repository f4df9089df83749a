//! A Kafka produce that is far too large is answered without being held.

use std::net::SocketAddr;

use bytes::{BufMut, Bytes, BytesMut};
use corelog_node::KafkaConfig;
use corelog_runtime::{Io, Stream};
use corelog_tests::{World, secs};

use crate::heap::Gauge;

const PIECE: usize = 64 << 10;
const BATCH: usize = 96 << 20;
const MESSAGE_TOO_LARGE: [u8; 2] = [0, 10];

#[test]
fn a_batch_of_ninety_six_mebibytes_is_refused_within_a_few() {
    let mut world = World::stopped(1, &[1], World::tuning());
    let listen = SocketAddr::new(world.config(1).listen.ip(), 7403);
    world.config_mut(1).kafka = Some(KafkaConfig { listen, advertise: None, create_topics: false });
    world.start_all();
    world.create_topic("t", 1);
    let socket = world.ok(world.io().connect(&listen.to_string(), secs(1)));
    let send = |bytes: Bytes| world.run(socket.write_all(vec![bytes])).0.unwrap();

    // Version 3 with acks=1, up to the length of the batch for partition 0 of `t`.
    let head = b"\0\0\0\x03\0\0\0\x01\xff\xff\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0";
    let mut start = BytesMut::new();
    start.put_u32((head.len() + 4 + BATCH) as u32);
    start.put_slice(head);
    start.put_u32(BATCH as u32);
    let (piece, gauge) = (Bytes::from(vec![0; PIECE]), Gauge::start());
    send(start.freeze());
    (0..BATCH / PIECE).for_each(|_| send(piece.clone()));

    let (_, reply) = world.run(socket.read(BytesMut::with_capacity(100), 100));
    assert_eq!(reply[23..25], MESSAGE_TOO_LARGE);
    assert!(gauge.peak() < 4 << 20, "{} KiB", gauge.peak() >> 10);
}
