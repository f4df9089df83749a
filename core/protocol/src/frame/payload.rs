//! Bytes that travel behind a control body, so that nobody copies them.

use std::fmt;
use std::ops::Deref;

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A batch in a message. The control body holds only its length.
#[derive(Clone)]
pub struct Payload(State);

#[derive(Clone)]
enum State {
    Shared(Bytes),
    /// Cut from a received frame and still writable, so the leader can stamp it in place.
    Received(BytesMut),
    /// The control body is decoded, and this many bytes are to follow.
    Announced(u32),
}

impl Payload {
    /// The bytes, for sharing.
    pub fn into_bytes(self) -> Bytes {
        match self.0 {
            State::Shared(bytes) => bytes,
            State::Received(bytes) => bytes.freeze(),
            State::Announced(_) => Bytes::new(),
        }
    }

    /// The bytes, for writing. They are copied only if they are shared.
    pub fn into_mut(self) -> BytesMut {
        match self.0 {
            State::Shared(bytes) => bytes.into(),
            State::Received(bytes) => bytes,
            State::Announced(_) => BytesMut::new(),
        }
    }

    /// Takes the announced bytes off the front of `rest`, if there are enough.
    pub(super) fn fill(&mut self, rest: &mut BytesMut) -> bool {
        match self.0 {
            State::Announced(len) if len as usize <= rest.len() => {
                self.0 = State::Received(rest.split_to(len as usize));
                true
            }
            _ => false,
        }
    }
}

impl Default for Payload {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self(State::Shared(bytes))
    }
}

impl From<BytesMut> for Payload {
    fn from(bytes: BytesMut) -> Self {
        Self(State::Received(bytes))
    }
}

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            State::Shared(bytes) => bytes,
            State::Received(bytes) => bytes,
            State::Announced(_) => &[],
        }
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({} bytes)", self.len())
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(self.len() as u32)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u32::deserialize(deserializer).map(|len| Self(State::Announced(len)))
    }
}
