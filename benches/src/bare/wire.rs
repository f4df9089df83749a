//! Kafka's frames, in versions that have no tagged fields.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

/// An API's key, and its version.
pub(super) type Api = [i16; 2];

pub(super) const PRODUCE: Api = [0, 3];
pub(super) const FETCH: Api = [1, 4];
pub(super) const INIT_PRODUCER_ID: Api = [22, 0];
const SASL_HANDSHAKE: Api = [17, 1];
const SASL_AUTHENTICATE: Api = [36, 0];

const LONGEST_REPLY: usize = 128 << 20;

pub(super) struct Wire {
    pub requests: Requests,
    pub replies: Replies,
}

pub(super) struct Requests(OwnedWriteHalf);

pub(super) struct Replies {
    socket: OwnedReadHalf,
    timeout: Duration,
}

impl Wire {
    pub async fn connect(address: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (socket, requests) = stream.into_split();
        Ok(Self { requests: Requests(requests), replies: Replies { socket, timeout } })
    }

    pub async fn call(&mut self, api: Api, body: &[u8]) -> io::Result<Bytes> {
        self.requests.send(api, body, &[]).await?;
        self.replies.next().await
    }
}

impl Requests {
    /// The body is `fields` and then `payload`, which is not copied.
    pub async fn send(&mut self, api: Api, fields: &[u8], payload: &[u8]) -> io::Result<()> {
        let mut head = Vec::new();
        head.put_u32((10 + fields.len() + payload.len()) as u32);
        api.into_iter().for_each(|field| head.put_i16(field));
        // Replies come in order, so the correlation id is always 0. The client id is empty.
        head.put_bytes(0, 6);
        head.put_slice(fields);
        self.0.write_all_buf(&mut Buf::chain(&head[..], payload)).await
    }
}

impl Replies {
    /// The body of the next reply.
    pub async fn next(&mut self) -> io::Result<Bytes> {
        let reading = async {
            let length = self.socket.read_u32().await? as usize;
            if length > LONGEST_REPLY {
                return Err(io::Error::other(format!("a reply claims to be {length} bytes long")));
            }
            let mut reply = BytesMut::with_capacity(length).limit(length);
            while reply.has_remaining_mut() {
                if self.socket.read_buf(&mut reply).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            let mut reply = reply.into_inner().freeze();
            let _correlation_id = reply.try_get_i32()?;
            Ok(reply)
        };
        tokio::time::timeout(self.timeout, reading).await?
    }
}

/// Logs in with SASL PLAIN, and tells whether the node accepted the password.
pub(crate) async fn log_in_plainly(address: SocketAddr, user: &str, password: &str) -> io::Result<bool> {
    let mut wire = Wire::connect(address, Duration::MAX).await?;
    take_success(&mut wire.call(SASL_HANDSHAKE, b"\0\x05PLAIN").await?)?;
    let login = format!("\0{user}\0{password}");
    let body = [&(login.len() as u32).to_be_bytes(), login.as_bytes()].concat();
    Ok(wire.call(SASL_AUTHENTICATE, &body).await?.try_get_i16()? == 0)
}

/// Writes a list of one topic, up to the first of its `partitions`.
pub(super) fn put_topic(request: &mut Vec<u8>, name: &str, partitions: usize) {
    request.put_u32(1);
    request.put_u16(name.len() as u16);
    request.put_slice(name.as_bytes());
    request.put_u32(partitions as u32);
}

/// Reads a list of one topic, up to the first of its partitions, and returns their count.
pub(super) fn take_topic(reply: &mut Bytes) -> io::Result<u32> {
    let (_topics, name) = (reply.try_get_u32()?, reply.try_get_u16()?);
    take(reply, name.into())?;
    Ok(reply.try_get_u32()?)
}

/// Reads an error code, which must be that of no error.
pub(super) fn take_success(reply: &mut Bytes) -> io::Result<()> {
    match reply.try_get_i16()? {
        0 => Ok(()),
        code => Err(io::Error::other(format!("it answers with error code {code}"))),
    }
}

pub(super) fn take(reply: &mut Bytes, bytes: usize) -> io::Result<Bytes> {
    if bytes <= reply.len() { Ok(reply.split_to(bytes)) } else { Err(io::Error::other("a reply is cut short")) }
}
