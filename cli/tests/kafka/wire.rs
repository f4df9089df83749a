//! Requests by hand, for the APIs that the rdkafka crate has no safe call for. All are of flexible versions.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use bytes::{Buf, BufMut, Bytes};

use crate::clients::{KAFKA_PORT, KafkaFixture, TIMEOUT};

/// Ends a structure that has no tagged fields.
pub const END: &[u8] = &[0];

const API_VERSIONS: i16 = 18;

/// The length of a short list or text.
pub fn length(count: usize) -> Vec<u8> {
    assert!(count < 127);
    vec![count as u8 + 1]
}

pub fn text(text: &str) -> Vec<u8> {
    [&length(text.len()), text.as_bytes()].concat()
}

/// Sends one request to node 1, and returns the body of its reply.
pub fn ask(fixture: &KafkaFixture, key: i16, version: i16, body: &[&[u8]]) -> Reply {
    let mut request = Vec::new();
    request.put_i16(key);
    request.put_i16(version);
    request.put_i32(7);
    request.put_i16(-1);
    request.extend([END, &body.concat()].concat());

    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, fixture.cluster.port(1) + KAFKA_PORT)).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat()).unwrap();
    let mut size = [0; 4];
    socket.read_exact(&mut size).unwrap();
    let mut frame = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut frame).unwrap();

    let mut reply = Reply(frame.into());
    assert_eq!(reply.0.get_i32(), 7);
    if key != API_VERSIONS {
        reply.end();
    }
    reply
}

/// What is still to be read of a reply.
pub struct Reply(pub Bytes);

impl Reply {
    /// A null list is empty.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let (mut count, mut shift) = (0, 0);
        loop {
            let byte = self.0.get_u8();
            count |= usize::from(byte & 127) << shift;
            shift += 7;
            if byte < 128 {
                return (1..count).map(|_| item(self)).collect();
            }
        }
    }

    pub fn text(&mut self) -> String {
        String::from_utf8(self.list(|reply| reply.0.get_u8())).unwrap()
    }

    /// A list of structures.
    pub fn structures<T>(&mut self, mut fields: impl FnMut(&mut Self) -> T) -> Vec<T> {
        self.list(|reply| (fields(reply), reply.end()).0)
    }

    pub fn end(&mut self) {
        assert_eq!(self.0.get_u8(), 0, "a structure has tagged fields");
    }

    /// Passes over the time that most replies begin with.
    pub fn unthrottled(mut self) -> Self {
        assert_eq!(self.0.get_i32(), 0);
        self
    }
}

/// The key and the versions of each API that the node lists.
pub fn api_versions(fixture: &KafkaFixture) -> Vec<[i16; 3]> {
    let mut reply = ask(fixture, API_VERSIONS, 3, &[&text("tests"), &text("1"), END]);
    assert_eq!(reply.0.get_i16(), 0);
    reply.structures(|reply| [(); 3].map(|()| reply.0.get_i16()))
}
