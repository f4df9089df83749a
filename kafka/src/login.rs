//! SASL: all that a connection may do before its login, and logging in again.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use corelog_protocol::credentials::{Mechanism, wrong_password};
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
/// The longest lifetime that a client is told, in milliseconds. Some count it in 32 bits, or in nanoseconds.
const LONGEST_SESSION_MS: u128 = i32::MAX as u128;

/// Checks the credentials of one connection.
pub trait Authenticator {
    /// What a login yields.
    type Identity;

    /// Takes a message of SCRAM.
    fn scram(
        &mut self,
        mechanism: Mechanism,
        step: LoginStep,
    ) -> impl Future<Output = Result<SaslStep<Self::Identity>, ServerError>>;
    /// Takes a user's password, or one of their tokens.
    fn plain(&mut self, user: &str, password: Secret) -> impl Future<Output = Result<Self::Identity, ServerError>>;
    /// Is called right after a step has succeeded, before the client is told. Returns the session's lifetime, if any.
    fn begin_session(&mut self, identity: &Self::Identity) -> Result<Option<Duration>, ServerError>;
}

/// A login that has succeeded.
pub struct Login<P> {
    /// Who has logged in.
    pub identity: P,
    /// Within this time the client must log in again.
    pub lifetime: Option<Duration>,
}

/// The SaslHandshake of a client that has logged in before.
pub struct Reauthentication(pub(crate) Request);

/// The answer to a message of a login that has not failed.
pub struct SaslStep<P> {
    /// What the client is told.
    pub message: String,
    /// Set if the login is complete.
    pub identity: Option<P>,
}

#[derive(Clone, Copy)]
enum Expected {
    Plain,
    ScramFirst(Mechanism),
    ScramFinal(Mechanism),
}

/// Serves ApiVersions and SASL until a login has succeeded. `None` if the client leaves or is refused.
pub async fn log_in<K: Authenticator>(
    socket: &impl Socket,
    frames: &mut Frames,
    authenticator: &mut K,
) -> Result<Option<Login<K::Identity>>, ConnectionError> {
    while let Some(frame) = frames.next(socket, FRAME_BYTES).await? {
        let request = Request::read(frame)?;
        frames.library = request.library().or(frames.library);
        match request.api.key {
            ApiKey::ApiVersions if send(socket, request.list_apis()?).await => {}
            ApiKey::ApiVersions => break,
            ApiKey::SaslHandshake => return exchange(socket, frames, request, authenticator).await,
            _ => return Err(ConnectionError::LoginRequired),
        }
    }
    Ok(None)
}

/// The same on an open connection, whose earlier requests have been answered.
pub async fn log_in_again<K: Authenticator>(
    socket: &impl Socket,
    frames: &mut Frames,
    Reauthentication(handshake): Reauthentication,
    authenticator: &mut K,
) -> Result<Option<Login<K::Identity>>, ConnectionError> {
    exchange(socket, frames, handshake, authenticator).await
}

/// Answers a SaslHandshake, and the messages that follow it. After version 0 those come bare.
async fn exchange<K: Authenticator>(
    socket: &impl Socket,
    frames: &mut Frames,
    handshake: Request,
    authenticator: &mut K,
) -> Result<Option<Login<K::Identity>>, ConnectionError> {
    let is_bare = handshake.version == 0;
    let Some(mut expected) = choose_mechanism(socket, handshake).await? else { return Ok(None) };
    while let Some(frame) = frames.next(socket, FRAME_BYTES).await? {
        let (message, wrapping) = if is_bare { (frame.freeze(), None) } else { read_authenticate(frame)? };
        let outcome = check(authenticator, expected, &message).await.and_then(|SaslStep { message, identity }| {
            let begin = |identity| authenticator.begin_session(&identity).map(|lifetime| Login { identity, lifetime });
            Ok((Bytes::from(message), identity.map(begin).transpose()?))
        });
        let out = match (wrapping, &outcome) {
            (Some((mut out, version)), outcome) => {
                let response = SaslAuthenticateResponse::default().with_error_message(None);
                let response = match outcome {
                    Ok((message, login)) => {
                        let lifetime = login.as_ref().and_then(|login| login.lifetime).filter(|_| version > 0);
                        let lifetime = lifetime.map_or(0, |it| it.as_millis().clamp(1, LONGEST_SESSION_MS));
                        response.with_auth_bytes(message.clone()).with_session_lifetime_ms(lifetime as i64)
                    }
                    // Clients give up for good on any error here, but connect again after a close.
                    Err(error) if error.code.is_retriable() => return Ok(None),
                    Err(error) => response
                        .with_error_code(Kafka::SaslAuthenticationFailed.code())
                        .with_error_message(errors::message(error)),
                };
                response.write(version, &mut out).map(|()| out)?
            }
            (None, Ok((message, _))) => {
                let mut out = ResponseFrame::begin();
                out.share(message.clone());
                out
            }
            (None, Err(_)) => return Ok(None),
        };
        match (send(socket, out).await, outcome, expected) {
            (true, Ok((_, None)), Expected::ScramFirst(mechanism)) => expected = Expected::ScramFinal(mechanism),
            (true, Ok((_, login)), _) => return Ok(login),
            _ => break,
        }
    }
    Ok(None)
}

async fn choose_mechanism(socket: &impl Socket, handshake: Request) -> Result<Option<Expected>, ConnectionError> {
    let (mut out, version) = (handshake.begin_reply(), handshake.version);
    let wanted = SaslHandshakeRequest::read(handshake.body, version)?.0.mechanism;
    let scram = Mechanism::ALL.map(|mechanism| (mechanism.name(), Expected::ScramFirst(mechanism)));
    let offered = [(PLAIN, Expected::Plain)].into_iter().chain(scram);
    let expected = offered.clone().find(|(name, _)| *name == wanted.as_str()).map(|(_, expected)| expected);
    SaslHandshakeResponse::default()
        .with_error_code(if expected.is_some() { 0 } else { Kafka::UnsupportedSaslMechanism.code() })
        .with_mechanisms(offered.map(|(name, _)| StrBytes::from_static_str(name)).collect())
        .write(version, &mut out)?;
    let sent = send(socket, out).await;
    Ok(expected.filter(|_| sent))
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
        Expected::ScramFirst(mechanism) => {
            authenticator.scram(mechanism, LoginStep::ScramFirst(message.to_owned())).await
        }
        Expected::ScramFinal(mechanism) => {
            let step = authenticator.scram(mechanism, LoginStep::ScramFinal(Secret::new(message))).await;
            step.map_err(|mut error| {
                // Everybody is told this, so that it does not show who exists.
                if mechanism == Mechanism::Sha256 && error == wrong_password() {
                    error.message += ". A password that was set for SCRAM-SHA-512 alone, as by an older release, must \
                                      be set again with `corelog user passwd`";
                }
                error
            })
        }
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

/// The connection has a login without a lifetime, or the cluster has no logins.
pub(crate) async fn late_handshake(_: &Context, _: SaslHandshakeRequest, _: i16) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(Kafka::IllegalSaslState.code())
}

pub(crate) async fn late_authenticate(_: &Context, _: SaslAuthenticateRequest, _: i16) -> SaslAuthenticateResponse {
    let text = "the connection has logged in already, or the cluster has no logins; connect again, or without SASL";
    SaslAuthenticateResponse::default()
        .with_error_code(Kafka::IllegalSaslState.code())
        .with_error_message(Some(text.into()))
}
