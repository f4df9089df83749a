//! Queueing frames for one vectored send.

use std::mem;

use bytes::{Bytes, BytesMut};
use serde::Serialize;

use super::{Body, HEADER_BYTES, Header, encode_body, encode_control};

/// A smaller payload is cheaper to copy than to give a chunk of its own.
const INLINE_PAYLOAD: usize = 2 << 10;
/// A larger scratch buffer is not kept, so one large message does not cost an idle connection for ever.
const KEPT_SCRATCH: usize = 16 << 10;

/// The frames that wait to be sent on one connection. Large payloads are shared, not copied.
#[derive(Debug, Default)]
pub struct FrameWriter {
    chunks: Vec<Bytes>,
    tail: BytesMut,
    scratch: Vec<u8>,
    len: usize,
    tagged_fields: bool,
}

impl FrameWriter {
    /// The bytes that wait.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Says whether the other side reads tagged fields. Until then they are left out.
    pub fn set_tagged_fields(&mut self, allowed: bool) {
        self.tagged_fields = allowed;
    }

    /// Appends a frame made of `body` and its payloads.
    pub fn body(&mut self, header: Header, mut body: impl Body) {
        encode_body(&body, self.tagged_fields, &mut self.scratch);
        let mut payload_bytes = 0;
        body.payloads(&mut |payload| payload_bytes += payload.len());
        self.start(header, payload_bytes);
        body.payloads(&mut |payload| self.payload(mem::take(payload).into_bytes()));
    }

    /// Appends a frame whose control body tells the lengths of `payloads` in its own way.
    pub fn parts(&mut self, header: Header, control: &impl Serialize, payloads: Vec<Bytes>) {
        encode_control(control, &mut self.scratch);
        self.start(header, payloads.iter().map(Bytes::len).sum());
        payloads.into_iter().for_each(|payload| self.payload(payload));
    }

    /// Moves all that waits to the end of `chunks`.
    pub fn take(&mut self, chunks: &mut Vec<Bytes>) {
        self.cut();
        chunks.append(&mut self.chunks);
        self.len = 0;
    }

    fn start(&mut self, header: Header, payload_bytes: usize) {
        self.tail.extend_from_slice(&header.encode(self.scratch.len(), payload_bytes));
        self.tail.extend_from_slice(&self.scratch);
        self.len += HEADER_BYTES + self.scratch.len() + payload_bytes;
        self.scratch.clear();
        self.scratch.shrink_to(KEPT_SCRATCH);
    }

    fn payload(&mut self, payload: Bytes) {
        if payload.len() < INLINE_PAYLOAD {
            self.tail.extend_from_slice(&payload);
        } else {
            self.cut();
            self.chunks.push(payload);
        }
    }

    fn cut(&mut self) {
        if self.tail.len() > KEPT_SCRATCH {
            self.chunks.push(mem::take(&mut self.tail).freeze());
        } else if !self.tail.is_empty() {
            self.chunks.push(self.tail.split().freeze());
        }
    }
}
