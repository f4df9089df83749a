//! One connection that speaks Kafka's protocol, with none of a client's care.

use std::{io, mem};

use bytes::{Buf, BufMut, BytesMut};
use corelog_protocol::Secret;
use corelog_runtime::sim::{SimIo, SimStream};
use corelog_runtime::{Io, Stream};
use kafka_protocol::messages::{RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::secs;

const READ_BYTES: usize = 64 << 10;

/// A raw connection to a node's Kafka port. After a cancelled call it is of no more use.
pub struct KafkaWire {
    socket: SimStream,
    unread: BytesMut,
    sent: i32,
    answered: i32,
}

impl KafkaWire {
    /// Opens a socket, and sends nothing.
    pub async fn open(io: &SimIo, address: &str) -> io::Result<Self> {
        Ok(Self { socket: io.connect(address, secs(1)).await?, unread: BytesMut::new(), sent: 0, answered: 0 })
    }

    /// Logs in by SASL PLAIN, and returns Kafka's error code.
    pub async fn log_in(&mut self, user: &str, password: &Secret) -> io::Result<i16> {
        self.call(&SaslHandshakeRequest::default().with_mechanism("PLAIN".into()), 1).await?;
        let message = format!("\0{user}\0{}", password.expose());
        Ok(self.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()), 2).await?.error_code)
    }

    /// Sends a request and waits for its response. An error means that the connection has ended.
    pub async fn call<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Response> {
        self.send(request, version).await?;
        self.receive::<R>(version).await
    }

    /// Sends a request without waiting for its response.
    pub async fn send<R: Request>(&mut self, request: &R, version: i16) -> io::Result<()> {
        self.sent += 1;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some("tests".into()));
        let mut frame = BytesMut::zeroed(4);
        header.encode(&mut frame, R::header_version(version)).expect("the header has a form");
        request.encode(&mut frame, version).expect("the request has a form in this version");
        let length = frame.len() as u32 - 4;
        (&mut frame[..]).put_u32(length);
        self.socket.write_all(vec![frame.freeze()]).await.0
    }

    /// The response to the oldest unanswered request, which must be an `R` of this version.
    pub async fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let length = |unread: &[u8]| unread.first_chunk().map_or(usize::MAX, |it| 4 + u32::from_be_bytes(*it) as usize);
        while self.unread.len() < length(&self.unread) {
            self.unread.reserve(READ_BYTES);
            let (read, filled) = self.socket.read(mem::take(&mut self.unread), READ_BYTES).await;
            self.unread = filled;
            if read? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the node closed the connection"));
            }
        }
        let mut frame = self.unread.split_to(length(&self.unread)).freeze().slice(4..);
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        self.answered += 1;
        assert_eq!(header.expect("a header parses").correlation_id, self.answered, "responses keep their order");
        let response = R::Response::decode(&mut frame, version).expect("a node's responses parse");
        assert!(!frame.has_remaining(), "a response ends with its last field");
        Ok(response)
    }
}
