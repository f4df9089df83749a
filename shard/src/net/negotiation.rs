//! The TLS handshake, on either side.

use bytes::{Buf, BytesMut};
use corelog_protocol::{ErrorCode, ServerError};
use corelog_runtime::Io;
use rustls::Connection;
use rustls::pki_types::ServerName;

use super::Handshake;
use super::channel::pending_records;
use super::pace::Pace;
use crate::security::{Tls, check_node_usage, explain};

/// All that the other side may send in it. That holds a long chain of RSA certificates.
const HANDSHAKE_BYTES: usize = 16 << 10;
/// Most first messages fit.
const READ_BYTES: usize = 2 << 10;
/// The first byte of a TLS connection.
const HANDSHAKE_RECORD: u8 = 22;

/// Why there is no TLS session.
pub(super) enum Failure {
    /// The socket has ended, or its time has.
    Ended,
    /// The other side has begun without TLS, and has been told nothing.
    Plain,
    /// The cause and the remedy.
    Refused(String),
}

impl From<rustls::Error> for Failure {
    fn from(error: rustls::Error) -> Self {
        Self::Refused(explain(&error))
    }
}

/// The host of `host:port`, as a certificate names it.
pub(crate) fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

impl<I: Io> Handshake<I> {
    /// Answers a TLS handshake. `begin` is called once the other side has begun, so a silent one costs nothing.
    pub(super) async fn accept_tls(
        &self,
        io: &I,
        pace: &Pace,
        begin: impl FnOnce() -> Result<Connection, rustls::Error>,
    ) -> Result<(), Failure> {
        let mut received = BytesMut::with_capacity(READ_BYTES);
        if !self.receive_bytes(&mut received).await {
            return Err(Failure::Ended);
        }
        if received[0] != HANDSHAKE_RECORD {
            return Err(Failure::Plain);
        }
        self.negotiate(io, Some(pace), Box::new(begin()?), received).await
    }

    /// Begins a TLS handshake with the node at `address`, and checks its certificate.
    pub async fn dial_tls(&self, io: &I, tls: &Tls, address: &str) -> Result<(), ServerError> {
        let negotiation = async {
            let host = ServerName::try_from(host_of(address).to_owned())
                .map_err(|_| Failure::Refused("no certificate can name that host; check the address".into()))?;
            self.negotiate(io, None, Box::new(tls.dial(host)?), BytesMut::new()).await?;
            let usage = self.channel().with_tls(|tls| Some(check_node_usage(tls.peer_certificates()?.first()?)));
            Ok(usage.flatten().unwrap_or(Err(rustls::Error::NoCertificatesPresented))?)
        };
        negotiation.await.map_err(|failure| match failure {
            Failure::Refused(cause) => ServerError::new(ErrorCode::InvalidArgument, format!("TLS has failed: {cause}")),
            Failure::Ended | Failure::Plain => ServerError::new(ErrorCode::Unavailable, "it gave no answer"),
        })
    }

    async fn negotiate(
        &self,
        io: &I,
        pace: Option<&Pace>,
        mut tls: Box<Connection>,
        mut received: BytesMut,
    ) -> Result<(), Failure> {
        let (mut total, mut steps) = (received.len(), 0);
        loop {
            let mut work = || digest(&mut tls, &mut received);
            let outcome = match pace {
                Some(pace) => self.unless_over(pace.run(io, self.rank(), steps, work)).await.ok_or(Failure::Ended)?,
                None => work(),
            };
            // After an error this is the alert that tells the other side why.
            let sent = self.send_bytes(vec![pending_records(&mut tls)]).await;
            outcome?;
            sent.map_err(|_| Failure::Ended)?;
            if !tls.is_handshaking() {
                self.channel().secure(*tls, received);
                return Ok(());
            }
            if total >= HANDSHAKE_BYTES {
                return Err(Failure::Refused(
                    "its handshake is over 16 KiB; use a shorter chain of certificates".into(),
                ));
            }
            received.reserve(READ_BYTES);
            if !self.receive_bytes(&mut received).await {
                return Err(Failure::Ended);
            }
            (total, steps) = (total + received.len(), steps + 1);
        }
    }
}

/// Gives `tls` what has arrived, up to the end of the handshake.
fn digest(tls: &mut Connection, received: &mut BytesMut) -> Result<(), Failure> {
    while tls.is_handshaking() && !received.is_empty() {
        match tls.read_tls(&mut &received[..]) {
            Ok(fed @ 1..) => received.advance(fed),
            _ => return Err(Failure::Ended),
        }
        tls.process_new_packets()?;
    }
    Ok(())
}
