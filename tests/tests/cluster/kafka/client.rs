//! One connection to a Kafka port, and the plain types of the protocol.

use std::mem;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use corelog_runtime::sim::SimStream;
use corelog_runtime::{Io, Stream};
use corelog_tests::{World, secs};

pub struct Client<'a> {
    world: &'a World,
    socket: SimStream,
    received: BytesMut,
    sent: i32,
}

/// A request's API, its version and its body.
pub struct Request(pub i16, pub i16, pub Vec<u8>);

/// What is left of a reply.
pub struct Reply(pub Bytes);

impl<'a> Client<'a> {
    pub fn connect(world: &'a World, node: u32) -> Self {
        let address = world.config(node).kafka.as_ref().unwrap().listen.to_string();
        let socket = world.ok(world.io().connect(&address, secs(1)));
        Self { world, socket, received: BytesMut::new(), sent: 0 }
    }

    pub fn send_bytes(&self, bytes: &[u8]) {
        self.world.run(self.socket.write_all(vec![Bytes::copy_from_slice(bytes)])).0.unwrap();
    }

    /// Whether the node takes all of `bytes` within `limit`.
    pub fn offer(&self, bytes: Vec<u8>, limit: Duration) -> bool {
        self.world.run_within(limit, self.socket.write_all(vec![bytes.into()])).is_some()
    }

    pub fn send_frame(&self, frame: &[u8]) {
        self.send_bytes(&[&(frame.len() as u32).to_be_bytes(), frame].concat());
    }

    /// Returns its correlation id.
    pub fn send(&mut self, request: Request) -> i32 {
        self.sent += 1;
        self.send_bytes(&request.frame(self.sent));
        self.sent
    }

    /// `None` if the node closes the connection first.
    pub fn receive_frame(&mut self) -> Option<Bytes> {
        loop {
            let length = self.received.first_chunk().map_or(usize::MAX, |it| 4 + u32::from_be_bytes(*it) as usize);
            if self.received.len() >= length {
                return Some(self.received.split_to(length).freeze().slice(4..));
            }
            self.received.reserve(1 << 16);
            let (read, filled) = self.world.run(self.socket.read(mem::take(&mut self.received), 1 << 16));
            self.received = filled;
            read.ok().filter(|count| *count > 0)?;
        }
    }

    /// The next reply, which must be that to request `id`.
    #[track_caller]
    pub fn receive(&mut self, id: i32) -> Reply {
        let mut reply = Reply(self.receive_frame().expect("the connection lasts"));
        assert_eq!(reply.i32(), id, "replies keep the order of requests");
        reply
    }

    #[track_caller]
    pub fn call(&mut self, request: Request) -> Reply {
        let id = self.send(request);
        self.receive(id)
    }

    /// How long the node takes to close the connection, without another word.
    #[track_caller]
    pub fn time_to_close(&mut self) -> Duration {
        let began = self.world.now();
        assert_eq!(self.receive_frame(), None);
        self.world.now() - began
    }
}

impl Request {
    pub fn new(key: i16, version: i16) -> Self {
        Self(key, version, Vec::new())
    }

    /// With its length and its header.
    pub fn frame(self, id: i32) -> Vec<u8> {
        let Self(key, version, body) = self;
        Self::new(0, 0).bytes(&Self::new(0, 0).i16(key).i16(version).i32(id).text("tests").raw(&body).2).2
    }

    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.2.put_slice(bytes);
        self
    }

    pub fn i8(self, value: i8) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i16(self, value: i16) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i32(self, value: i32) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i64(self, value: i64) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn text(self, text: &str) -> Self {
        self.i16(text.len() as i16).raw(text.as_bytes())
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        self.i32(bytes.len() as i32).raw(bytes)
    }

    pub fn list<T>(self, items: &[T], write: impl Fn(Self, &T) -> Self) -> Self {
        items.iter().fold(self.i32(items.len() as i32), write)
    }
}

impl Reply {
    pub fn skip(&mut self, bytes: usize) -> &mut Self {
        self.0.advance(bytes);
        self
    }

    pub fn i16(&mut self) -> i16 {
        self.0.get_i16()
    }

    pub fn i32(&mut self) -> i32 {
        self.0.get_i32()
    }

    pub fn i64(&mut self) -> i64 {
        self.0.get_i64()
    }

    /// A null reads as empty.
    pub fn text(&mut self) -> String {
        let length = self.i16().max(0);
        String::from_utf8(self.0.split_to(length as usize).into()).unwrap()
    }

    pub fn bytes(&mut self) -> Bytes {
        let length = self.i32();
        self.0.split_to(length as usize)
    }

    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.i32()).map(|_| read(self)).collect()
    }

    /// The partitions of the one topic that a reply lists.
    pub fn partitions<T>(&mut self, read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        assert_eq!(self.i32(), 1);
        self.text();
        self.list(read)
    }
}
