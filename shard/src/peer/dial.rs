//! Calling another node's peer port.

use std::time::Duration;

use corelog_net::{Handshake, MaybeTlsStream, host_of};
use corelog_protocol::frame::Frame;
use corelog_protocol::{ErrorCode, ServerError};
use corelog_runtime::Io;

use super::authentication;
use super::wire::{PeerFrame, PeerHello};
use crate::config::Config;

/// Holds the bootstrap configuration of any cluster.
const ANSWER_BYTES: usize = 1 << 20;

/// Connects, exchanges proofs of membership, and sends `hello`.
pub async fn connect<I: Io>(
    io: &I,
    config: &Config,
    address: &str,
    hello: &PeerHello,
    timeout: Duration,
) -> Result<Handshake<I>, ServerError> {
    let stream = io.connect(address, timeout).await.map_err(unreachable)?;
    let mut handshake = Handshake::new(io, MaybeTlsStream::plain(stream), ANSWER_BYTES, timeout);
    if let Some(tls) = &config.security.tls {
        handshake.dial_tls(io, tls, address).await?;
    }
    authentication::initiate(&mut handshake, &config.security, host_of(&config.peer_address())).await?;
    handshake.send(|out| hello.write(out)).await.map_err(unreachable)?;
    Ok(handshake)
}

/// The other side's next frame.
pub async fn receive<I: Io>(handshake: &mut Handshake<I>) -> Result<Frame, ServerError> {
    handshake.receive().await?.ok_or_else(|| unreachable("it gave no answer"))
}

/// The retriable error for a node that cannot be reached.
pub fn unreachable(cause: impl std::fmt::Display) -> ServerError {
    ServerError::new(ErrorCode::Unavailable, cause)
}
