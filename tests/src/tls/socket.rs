//! A simulated socket that moves bytes, plain or under TLS.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use corelog_runtime::sim::{SimIo, SimStream};
use corelog_runtime::{Io, Stream};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 8 << 10;

/// One task may receive while another sends. An error of TLS has the [`rustls::Error`] inside.
pub struct Socket {
    stream: SimStream,
    tls: Option<RefCell<Connection>>,
}

impl Socket {
    /// Connects, under TLS if there are settings for it. The certificate must name the host of `address`.
    pub async fn connect(io: &SimIo, address: &str, tls: Option<Arc<ClientConfig>>) -> io::Result<Self> {
        let host = address.rsplit_once(':').expect("an address has a port").0.to_owned();
        let begin = |tls| ClientConnection::new(tls, host.try_into().expect("the host is a name"));
        let tls = tls.map(begin).transpose().map_err(io::Error::other)?;
        Self::over(io.connect(address, CONNECT_TIMEOUT).await?, tls.map(Into::into)).await
    }

    /// Connects, sends `bytes`, and returns all that comes until the connection ends.
    pub async fn exchange(
        io: &SimIo,
        address: &str,
        tls: Option<Arc<ClientConfig>>,
        bytes: &[u8],
    ) -> io::Result<Vec<u8>> {
        let socket = Self::connect(io, address, tls).await?;
        socket.send(bytes).await?;
        Ok(socket.receive_all().await)
    }

    /// Serves a socket that was accepted.
    pub async fn accept(stream: SimStream, tls: Option<Arc<ServerConfig>>) -> io::Result<Self> {
        let tls = tls.map(ServerConnection::new).transpose().map_err(io::Error::other)?;
        Self::over(stream, tls.map(Into::into)).await
    }

    async fn over(stream: SimStream, tls: Option<Connection>) -> io::Result<Self> {
        let socket = Self { stream, tls: tls.map(RefCell::new) };
        while let Some(tls) = &socket.tls {
            tls.borrow_mut().set_buffer_limit(None);
            socket.send(&[]).await?;
            if !tls.borrow().is_handshaking() {
                break;
            }
            let records = socket.read().await?;
            let mut rest = &records[..];
            while !rest.is_empty() {
                feed(&mut tls.borrow_mut(), &mut rest)?;
            }
        }
        Ok(socket)
    }

    /// Sends all of `bytes`.
    pub async fn send(&self, bytes: &[u8]) -> io::Result<()> {
        let mut records = Vec::new();
        match self.tls.as_ref().map(RefCell::borrow_mut) {
            None => records.extend(bytes),
            Some(mut tls) => {
                tls.writer().write_all(bytes)?;
                while tls.wants_write() {
                    tls.write_tls(&mut records)?;
                }
            }
        }
        self.send_raw(records).await
    }

    /// Sends bytes below TLS.
    pub async fn send_raw(&self, bytes: Vec<u8>) -> io::Result<()> {
        self.stream.write_all(vec![bytes.into()]).await.0
    }

    /// The next bytes. The end of the connection is an error.
    pub async fn receive(&self) -> io::Result<Vec<u8>> {
        let Some(tls) = &self.tls else { return self.read().await };
        let (mut plain, mut records) = (Vec::new(), Vec::new());
        loop {
            let mut rest = &records[..];
            loop {
                let tls = &mut *tls.borrow_mut();
                if tls.reader().read_to_end(&mut plain).is_ok() || rest.is_empty() {
                    break;
                }
                feed(tls, &mut rest)?;
            }
            if !plain.is_empty() {
                return Ok(plain);
            }
            records = self.read().await?;
        }
    }

    /// All that comes until the connection ends.
    pub async fn receive_all(&self) -> Vec<u8> {
        let mut all = Vec::new();
        while let Ok(more) = self.receive().await {
            all.extend(more);
        }
        all
    }

    async fn read(&self) -> io::Result<Vec<u8>> {
        let (read, bytes) = self.stream.read(BytesMut::with_capacity(READ_BYTES), READ_BYTES).await;
        if read? == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(bytes.into()) }
    }
}

fn feed(tls: &mut Connection, records: &mut &[u8]) -> io::Result<()> {
    tls.read_tls(records)?;
    tls.process_new_packets().map(drop).map_err(io::Error::other)
}

/// Passes bytes both ways until one side ends, and returns what each has sent.
pub async fn relay(io: &SimIo, first: Socket, second: Socket) -> [Vec<u8>; 2] {
    async fn pass(from: Rc<Socket>, to: Rc<Socket>, record: Rc<RefCell<Vec<u8>>>) {
        while let Ok(bytes) = from.receive().await {
            record.borrow_mut().extend(&bytes);
            if to.send(&bytes).await.is_err() {
                break;
            }
        }
        to.stream.shutdown();
    }
    let (first, second, records) = (Rc::new(first), Rc::new(second), [Rc::default(), Rc::default()]);
    io.spawn(pass(second.clone(), first.clone(), Rc::clone(&records[1])));
    pass(first, second, Rc::clone(&records[0])).await;
    records.map(|record| record.take())
}
