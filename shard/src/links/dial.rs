//! Calling another node's peer port.

use std::time::Duration;

use corelog_protocol::frame::Frame;
use corelog_protocol::{ErrorCode, ServerError};
use corelog_runtime::Io;

use super::{Greeting, proof};
use crate::Config;
use crate::net::{Channel, Handshake, host_of};

/// Holds the charter of any cluster.
const ANSWER_BYTES: usize = 1 << 20;

/// Connects, exchanges proofs of membership, and sends the greeting.
pub(crate) async fn greet<I: Io>(
    io: &I,
    config: &Config,
    address: &str,
    greeting: &Greeting,
    timeout: Duration,
) -> Result<Handshake<I>, ServerError> {
    let stream = io.connect(address, timeout).await.map_err(unreachable)?;
    let mut handshake = Handshake::new(io, Channel::plain(stream), ANSWER_BYTES, timeout);
    if let Some(tls) = &config.security.tls {
        handshake.dial_tls(io, tls, address).await?;
    }
    proof::offer(&mut handshake, &config.security, host_of(&config.peer_address())).await?;
    handshake.send(|out| greeting.write(out)).await.map_err(unreachable)?;
    Ok(handshake)
}

/// The other side's next frame.
pub(crate) async fn answer<I: Io>(handshake: &mut Handshake<I>) -> Result<Frame, ServerError> {
    handshake.receive().await?.ok_or_else(|| unreachable("it gave no answer"))
}

pub(crate) fn unreachable(cause: impl std::fmt::Display) -> ServerError {
    ServerError::new(ErrorCode::Unavailable, cause)
}
