//! The TLS handshake, on either side.

use bytes::{Buf, BytesMut};
use corelog_protocol::{ErrorCode, ServerError};
use corelog_runtime::Io;
use rustls::Connection;
use rustls::pki_types::ServerName;

use crate::address::host_of;
use crate::handshake::Handshake;
use crate::scheduler::HandshakeScheduler;
use crate::stream::pending_records;
use crate::tls::{Tls, check_node_usage, explain};

/// The most that the other side may send in a handshake. It holds a long chain of RSA certificates.
const HANDSHAKE_BYTES: usize = 16 << 10;
/// Most first messages fit.
const READ_BYTES: usize = 2 << 10;
/// The first byte of a TLS connection.
const HANDSHAKE_RECORD: u8 = 22;

/// Why there is no TLS session.
pub enum TlsFailure {
    /// The socket has closed, or the deadline has passed.
    Ended,
    /// The other side has begun without TLS, and has been told nothing.
    Plain,
    /// The cause and the remedy.
    Refused(String),
}

impl From<rustls::Error> for TlsFailure {
    fn from(error: rustls::Error) -> Self {
        Self::Refused(explain(&error))
    }
}

impl<I: Io> Handshake<I> {
    /// Answers a TLS handshake. `begin` is called once the other side has begun, so a silent client costs nothing.
    pub async fn accept_tls(
        &self,
        io: &I,
        scheduler: &HandshakeScheduler,
        begin: impl FnOnce() -> Result<Connection, rustls::Error>,
    ) -> Result<(), TlsFailure> {
        let mut received = BytesMut::with_capacity(READ_BYTES);
        if !self.receive_bytes(&mut received).await {
            return Err(TlsFailure::Ended);
        }
        if received[0] != HANDSHAKE_RECORD {
            return Err(TlsFailure::Plain);
        }
        self.negotiate(io, Some(scheduler), Box::new(begin()?), received).await
    }

    /// Begins a TLS handshake with the node at `address`, and checks its certificate.
    pub async fn dial_tls(&self, io: &I, tls: &Tls, address: &str) -> Result<(), ServerError> {
        let negotiation = async {
            let host = ServerName::try_from(host_of(address).to_owned())
                .map_err(|_| TlsFailure::Refused("no certificate can name that host; check the address".into()))?;
            self.negotiate(io, None, Box::new(tls.dial(host)?), BytesMut::new()).await?;
            let usage = self.stream().with_tls(|tls| Some(check_node_usage(tls.peer_certificates()?.first()?)));
            Ok(usage.flatten().unwrap_or(Err(rustls::Error::NoCertificatesPresented))?)
        };
        negotiation.await.map_err(|failure| match failure {
            TlsFailure::Refused(cause) => {
                ServerError::new(ErrorCode::InvalidArgument, format!("TLS has failed: {cause}"))
            }
            TlsFailure::Ended | TlsFailure::Plain => ServerError::new(ErrorCode::Unavailable, "it gave no answer"),
        })
    }

    async fn negotiate(
        &self,
        io: &I,
        scheduler: Option<&HandshakeScheduler>,
        mut tls: Box<Connection>,
        mut received: BytesMut,
    ) -> Result<(), TlsFailure> {
        let (mut total, mut steps) = (received.len(), 0);
        loop {
            let mut work = || feed(&mut tls, &mut received);
            let outcome = match scheduler {
                Some(scheduler) => {
                    self.unless_closed(scheduler.run(io, self.arrival(), steps, work)).await.ok_or(TlsFailure::Ended)?
                }
                None => work(),
            };
            // After an error this is the alert that tells the other side why.
            let sent = self.send_bytes(vec![pending_records(&mut tls)]).await;
            outcome?;
            sent.map_err(|_| TlsFailure::Ended)?;
            if !tls.is_handshaking() {
                self.stream().start_tls(*tls, received);
                return Ok(());
            }
            if total >= HANDSHAKE_BYTES {
                return Err(TlsFailure::Refused(
                    "its handshake is over 16 KiB; use a shorter chain of certificates".into(),
                ));
            }
            received.reserve(READ_BYTES);
            if !self.receive_bytes(&mut received).await {
                return Err(TlsFailure::Ended);
            }
            (total, steps) = (total + received.len(), steps + 1);
        }
    }
}

/// Gives `tls` what has arrived, up to the end of the handshake.
fn feed(tls: &mut Connection, received: &mut BytesMut) -> Result<(), TlsFailure> {
    while tls.is_handshaking() && !received.is_empty() {
        match tls.read_tls(&mut &received[..]) {
            Ok(fed @ 1..) => received.advance(fed),
            _ => return Err(TlsFailure::Ended),
        }
        tls.process_new_packets()?;
    }
    Ok(())
}
