//! SASL: all that a connection may do before its login.

use bytes::{Bytes, BytesMut};
use corelog_protocol::messages::LoginStep;
use corelog_protocol::{ErrorCode, Secret, ServerError};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::codec::{RequestBody, ResponseBody, ResponseFrame};
use crate::request::Request;
use crate::{ConnectionError, Context, Frames, Socket, errors};

/// The largest frame that may be sent before the login.
const FRAME_BYTES: usize = 4 << 10;
const PLAIN: &str = "PLAIN";
const SCRAM: &str = "SCRAM-SHA-512";

/// Checks the credentials of one connection.
pub trait Authenticator {
    /// What a login yields.
    type Identity;

    /// Takes a message of SCRAM.
    fn scram(&mut self, step: LoginStep) -> impl Future<Output = Result<SaslStep<Self::Identity>, ServerError>>;
    /// Takes a user's password, or one of their tokens.
    fn plain(&mut self, user: &str, password: Secret) -> impl Future<Output = Result<Self::Identity, ServerError>>;
}

/// The answer to a message of a login that has not failed.
pub struct SaslStep<P> {
    /// What the client is told.
    pub message: String,
    /// Set if the login is complete.
    pub identity: Option<P>,
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Plain,
    ScramFirst,
    ScramFinal,
}

/// Serves ApiVersions and SASL until a login has succeeded. `None` if the client leaves or is refused.
pub async fn log_in<K: Authenticator>(
    socket: &impl Socket,
    frames: &mut Frames,
    authenticator: &mut K,
) -> Result<Option<K::Identity>, ConnectionError> {
    let Some((mut expected, is_bare)) = sasl_handshake(socket, frames).await? else { return Ok(None) };
    while let Some(frame) = frames.next(socket, FRAME_BYTES).await? {
        let (message, wrapping) = if is_bare { (frame.freeze(), None) } else { read_authenticate(frame)? };
        let outcome = check(authenticator, expected, &message).await;
        let message = outcome.as_ref().map(|outcome| Bytes::from(outcome.message.clone()));
        let out = match (wrapping, message) {
            (Some((mut out, version)), message) => {
                let response = SaslAuthenticateResponse::default().with_error_message(None);
                let response = match message {
                    Ok(message) => response.with_auth_bytes(message),
                    // Clients give up for good on any error here, but connect again after a close.
                    Err(error) if error.code.is_retriable() => return Ok(None),
                    Err(error) => response
                        .with_error_code(Kafka::SaslAuthenticationFailed.code())
                        .with_error_message(errors::message(error)),
                };
                response.write(version, &mut out).map(|()| out)?
            }
            (None, Ok(message)) => {
                let mut out = ResponseFrame::begin();
                out.share(message);
                out
            }
            (None, Err(_)) => return Ok(None),
        };
        match (send(socket, out).await, outcome) {
            (true, Ok(SaslStep { identity: None, .. })) => expected = Expected::ScramFinal,
            (true, Ok(SaslStep { identity, .. })) => return Ok(identity),
            _ => break,
        }
    }
    Ok(None)
}

/// Also tells whether the messages that follow come bare, as after version 0 of the handshake.
async fn sasl_handshake(
    socket: &impl Socket,
    frames: &mut Frames,
) -> Result<Option<(Expected, bool)>, ConnectionError> {
    while let Some(frame) = frames.next(socket, FRAME_BYTES).await? {
        let request = Request::read(frame)?;
        match request.api.key {
            ApiKey::ApiVersions if send(socket, request.list_apis()?).await => continue,
            ApiKey::ApiVersions => break,
            ApiKey::SaslHandshake => {}
            _ => return Err(ConnectionError::LoginRequired),
        }
        let (mut out, version) = (request.begin_reply(), request.version);
        let expected = match SaslHandshakeRequest::read(request.body, version)?.0.mechanism.as_str() {
            PLAIN => Some(Expected::Plain),
            SCRAM => Some(Expected::ScramFirst),
            _ => None,
        };
        SaslHandshakeResponse::default()
            .with_error_code(if expected.is_some() { 0 } else { Kafka::UnsupportedSaslMechanism.code() })
            .with_mechanisms([PLAIN, SCRAM].map(StrBytes::from_static_str).into())
            .write(version, &mut out)?;
        let sent = send(socket, out).await;
        return Ok(expected.filter(|_| sent).map(|expected| (expected, version == 0)));
    }
    Ok(None)
}

/// The message in a SaslAuthenticate, and the header and the version of its reply.
fn read_authenticate(frame: BytesMut) -> Result<(Bytes, Option<(ResponseFrame, i16)>), ConnectionError> {
    let request = Request::read(frame)?;
    if request.api.key != ApiKey::SaslAuthenticate {
        return Err(ConnectionError::LoginRequired);
    }
    let (out, version) = (request.begin_reply(), request.version);
    Ok((SaslAuthenticateRequest::read(request.body, version)?.0.auth_bytes, Some((out, version))))
}

async fn check<K: Authenticator>(
    authenticator: &mut K,
    expected: Expected,
    message: &[u8],
) -> Result<SaslStep<K::Identity>, ServerError> {
    let malformed = |text| ServerError::new(ErrorCode::Malformed, text);
    let message = str::from_utf8(message).map_err(|_| malformed("the SASL message is not text; send it in UTF-8"))?;
    match expected {
        Expected::ScramFirst => authenticator.scram(LoginStep::ScramFirst(message.to_owned())).await,
        Expected::ScramFinal => authenticator.scram(LoginStep::ScramFinal(Secret::new(message))).await,
        Expected::Plain => match message.splitn(3, '\0').collect::<Vec<_>>()[..] {
            [acting_as, user, password] if acting_as.is_empty() || acting_as == user => {
                let identity = authenticator.plain(user, Secret::new(password)).await?;
                Ok(SaslStep { message: String::new(), identity: Some(identity) })
            }
            _ => Err(malformed("PLAIN takes a user and a password; name no other user to act as")),
        },
    }
}

async fn send(socket: &impl Socket, out: ResponseFrame) -> bool {
    let mut chunks = Vec::new();
    out.send(&mut chunks);
    socket.write(chunks).await
}

/// The connection has logged in already, or the cluster has no logins.
pub(crate) async fn late_handshake(_: &Context, _: SaslHandshakeRequest, _: i16) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(Kafka::IllegalSaslState.code())
}

pub(crate) async fn late_authenticate(_: &Context, _: SaslAuthenticateRequest, _: i16) -> SaslAuthenticateResponse {
    let text = "the connection has logged in already, or the cluster has no logins; connect again, or without SASL";
    SaslAuthenticateResponse::default()
        .with_error_code(Kafka::IllegalSaslState.code())
        .with_error_message(Some(text.into()))
}
