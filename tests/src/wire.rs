//! One connection that speaks the protocol, with none of the client's care.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{io, mem};

use bytes::Bytes;
use corelog_protocol::batch::{BatchBuilder, Compression, ProducerStamp, seal};
use corelog_protocol::credentials::{ClientStart, SaltedPassword};
use corelog_protocol::frame::{FrameReader, FrameWriter, Header, Payload, VERSION};
use corelog_protocol::messages::{Hello, Login, LoginReply, LoginStep, Welcome};
use corelog_protocol::{Call, Reply, Request, Revision, Secret, ServerError, ShardId, Timestamp, limits};
use corelog_runtime::sim::{SimIo, SimStream};
use corelog_runtime::{Io, Stream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// A frame from a node.
#[derive(Debug)]
pub struct Answer {
    /// Its header, with the request's id and the revision.
    pub header: Header,
    /// The reply, or the node's refusal.
    pub result: Result<Reply, ServerError>,
}

/// A raw connection to a node. After a cancelled call it is of no more use.
pub struct Wire {
    /// The revision that requests carry. Each answer raises it, and a test may set it.
    pub seen: Revision,
    socket: SimStream,
    frames: FrameReader,
    last_id: u64,
    /// Answers that came before the one that was waited for.
    early: BTreeMap<u64, Answer>,
}

impl Wire {
    /// Opens a socket, and sends nothing.
    pub async fn open(io: &SimIo, address: &str) -> io::Result<Self> {
        let (socket, frames) = (io.connect(address, CONNECT_TIMEOUT).await?, FrameReader::new(limits::FRAME_BYTES));
        Ok(Self { seen: Revision(0), socket, frames, last_id: 0, early: BTreeMap::new() })
    }

    /// Opens a socket and has it handed to `shard`, or to one that the node chooses.
    pub async fn connect(io: &SimIo, address: &str, shard: Option<ShardId>) -> io::Result<(Self, Welcome)> {
        let mut wire = Self::open(io, address).await?;
        let welcome = wire.try_call(Hello { min_version: VERSION, max_version: VERSION, shard }).await?;
        Ok((wire, welcome.map_err(io::Error::other)?))
    }

    /// Logs in with a password, and checks the node's proof.
    pub async fn log_in(&mut self, user: &str, password: &Secret) -> io::Result<Result<(), ServerError>> {
        let (start, first) = ClientStart::new(user);
        let challenged = match self.try_call(Login { step: LoginStep::ScramFirst(first) }).await? {
            Ok(LoginReply::Challenge(challenge)) => start.read_challenge(&challenge).expect("the challenge is sound"),
            other => return Ok(other.map(|reply| panic!("{reply:?} is not a challenge"))),
        };
        let salted = SaltedPassword::derive(password, challenged.salting());
        let (proved, last) = challenged.prove(&salted);
        Ok(self.try_call(Login { step: LoginStep::ScramFinal(last) }).await?.and_then(|reply| match reply {
            LoginReply::Accepted { signature: Some(signature), .. } => proved.verify(&signature),
            other => panic!("{other:?} does not end a login by password"),
        }))
    }

    /// Logs in with a token.
    pub async fn show_token(&mut self, token: &Secret) -> io::Result<Result<LoginReply, ServerError>> {
        self.try_call(Login { step: LoginStep::Token(token.clone()) }).await
    }

    /// Sends a request and waits for its answer. Panics if the connection ends first.
    pub async fn call<C: Call>(&mut self, request: C) -> Result<C::Reply, ServerError> {
        self.try_call(request).await.expect("the connection lasts")
    }

    /// Like [`Wire::call`], for a connection that may end.
    pub async fn try_call<C: Call>(&mut self, request: C) -> io::Result<Result<C::Reply, ServerError>> {
        let id = self.send(request).await?;
        Ok(self.answer_to(id).await?.result.map(|reply| C::unwrap(reply).expect("a reply is of its request's kind")))
    }

    /// Sends a request, and returns its id without waiting for the answer.
    pub async fn send(&mut self, request: impl Into<Request>) -> io::Result<u64> {
        let (mut out, mut chunks) = (FrameWriter::default(), Vec::new());
        self.last_id += 1;
        request.into().write(self.last_id, self.seen, &mut out);
        out.take(&mut chunks);
        self.socket.write_all(chunks).await.0.map(|()| self.last_id)
    }

    /// Sends any bytes.
    pub async fn send_bytes(&self, bytes: impl Into<Bytes>) -> io::Result<()> {
        self.socket.write_all(vec![bytes.into()]).await.0
    }

    /// The answer to one request. Those to others are kept for later.
    pub async fn answer_to(&mut self, id: u64) -> io::Result<Answer> {
        loop {
            if let Some(answer) = self.early.remove(&id) {
                return Ok(answer);
            }
            let answer = self.receive().await?;
            self.early.insert(answer.header.request, answer);
        }
    }

    /// The next frame on the socket. An error means that the connection has ended.
    pub async fn receive(&mut self) -> io::Result<Answer> {
        loop {
            if let Some(frame) = self.frames.next_frame().expect("a node sends only frames") {
                let header = frame.header;
                self.seen = self.seen.max(header.revision);
                return Ok(Answer { header, result: Reply::read(frame).expect("a node's answers parse") });
            }
            read_more(&self.socket, &mut self.frames).await?;
        }
    }
}

/// A sealed batch with one record for each value.
pub fn batch(values: &[&str], producer: Option<ProducerStamp>) -> Payload {
    let mut builder = BatchBuilder::with_capacity(0);
    values.iter().for_each(|value| builder.push(Timestamp(0), None, Some(value.as_bytes()), &[]));
    let mut batch = builder.finish(Compression::None);
    seal(&mut batch, producer);
    batch.freeze().into()
}

pub(crate) async fn read_more(socket: &SimStream, frames: &mut FrameReader) -> io::Result<()> {
    let (buffer, room) = frames.space();
    let (read, filled) = socket.read(mem::take(buffer), room).await;
    *buffer = filled;
    match read? {
        0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the node closed the connection")),
        _ => Ok(()),
    }
}
