//! Drives the engine on Tokio. It moves bytes and keeps time, and decides nothing.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{BufMut, Bytes};
use corelog_protocol::frame::FrameReader;
use corelog_protocol::limits;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::engine::{Action, Clock, Connecting, ConnectionId, Engine};
use crate::{ClientOptions, Result, TlsOptions, tls};

/// How long a socket is still read after a write to it has failed.
const LAST_WORDS: Duration = Duration::from_millis(20);

struct TokioClock(Instant);

impl Clock for TokioClock {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::now()
    }
}

/// Fails the calls that wait when the runtime drops the pump.
struct StopOnDrop(Engine);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

pub(crate) fn start(servers: &str, options: ClientOptions) -> Result<Connecting> {
    let (origin, tls) = (Instant::now(), options.tls.clone());
    let (engine, connecting) = Engine::new(servers, options, Arc::new(TokioClock(origin)), seed())?;
    tokio::spawn(pump(StopOnDrop(engine), origin, tls));
    Ok(connecting)
}

/// Two clients with one seed would share write ids, so it comes from the system's randomness, which keys this hasher.
fn seed() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), SystemTime::now())
}

async fn pump(guard: StopOnDrop, origin: Instant, tls: Option<TlsOptions>) {
    let engine = &guard.0;
    let mut connections = BTreeMap::new();
    let mut timer = None;
    loop {
        let action = tokio::select! {
            action = poll_fn(|cx| engine.poll_action(cx)) => action,
            () = tokio::time::sleep_until(timer.unwrap_or(origin)), if timer.is_some() => {
                timer = None;
                engine.handle_timeout();
                continue;
            }
        };
        match action {
            Action::Connect { id, address } => {
                connections.insert(id, tokio::spawn(serve(engine.clone(), id, address, tls.clone())));
            }
            Action::Close(id) => connections.remove(&id).iter().for_each(|task| task.abort()),
            Action::Spawn(task) => drop(tokio::spawn(task)),
            Action::WakeAt(time) => timer = Some(origin + time),
            Action::Stop => return connections.values().for_each(|task| task.abort()),
        }
    }
}

async fn serve(engine: Engine, id: ConnectionId, address: Arc<str>, tls: Option<TlsOptions>) {
    let connection = async {
        let mut socket = TcpStream::connect(&*address).await?;
        socket.set_nodelay(true)?;
        match tls {
            None => exchange(&engine, id, socket.split()).await,
            Some(tls) => exchange(&engine, id, tokio::io::split(tls.connect(&address, socket).await?)).await,
        }
    };
    let Err(error) = connection.await else { return };
    match tls::refusal(&address, &error) {
        Some(refusal) => engine.handle_refused(id, &refusal),
        None if error.kind() == io::ErrorKind::UnexpectedEof => {
            engine.handle_closed(id, "the node closed the connection")
        }
        None => engine.handle_closed(id, &error.to_string()),
    }
}

async fn exchange(
    engine: &Engine,
    id: ConnectionId,
    (reader, writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
) -> io::Result<()> {
    engine.handle_connected(id);
    let mut receiving = pin!(receive(engine, id, reader));
    tokio::select! {
        biased;
        ended = &mut receiving => ended,
        // A node that has closed the connection may have said why, and a write can fail before that is read.
        ended = transmit(engine, id, writer) => tokio::time::timeout(LAST_WORDS, receiving).await.unwrap_or(ended),
    }
}

async fn receive(engine: &Engine, id: ConnectionId, mut socket: impl AsyncRead + Unpin) -> io::Result<()> {
    let (mut frames, buffers) = (FrameReader::trusting(limits::FRAME_BYTES), engine.buffers());
    let mut is_first = true;
    loop {
        let (buffer, room) = frames.space_in(|capacity| buffers.take(capacity));
        if socket.read_buf(&mut (&mut *buffer).limit(room)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if mem::take(&mut is_first)
            && let Some(cause) = foreign_protocol(buffer)
        {
            return Err(io::Error::other(format!("{cause}; clients use the port of --listen")));
        }
        while let Some(frame) = frames.next_frame().map_err(io::Error::other)? {
            engine.handle_frame(id, frame);
        }
        if frames.is_mid_frame() {
            engine.handle_progress(id);
        }
    }
}

/// What the first bytes of an answer show the other side to be, if it is not a port for clients.
fn foreign_protocol(answer: &[u8]) -> Option<&'static str> {
    match answer {
        [b'H', b'T', b'T', b'P', ..] => Some("it speaks HTTP, as a node's admin port does"),
        [21, 3, ..] => Some("it answers with a TLS alert, as a node's Kafka port does"),
        _ => None,
    }
}

async fn transmit(engine: &Engine, id: ConnectionId, mut socket: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut chunks: Vec<Bytes> = Vec::new();
    loop {
        poll_fn(|cx| engine.poll_transmit(id, cx, &mut chunks)).await;
        let mut slices: Vec<_> = chunks.iter().map(|chunk| IoSlice::new(chunk)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match socket.write_vectored(rest).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut rest, written),
            }
        }
        socket.flush().await?;
        chunks.clear();
    }
}
