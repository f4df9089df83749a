//! A client's hello and login, before its socket goes to a shard.

use corelog_net::Handshake;
use corelog_protocol::frame::{Body, Frame, Kind, VERSION, VERSION_2};
use corelog_protocol::messages::{Hello, Login, LoginReply, Welcome};
use corelog_protocol::{Call, ErrorCode, Operation, Principal, Reply, Revision, ServerError, ShardId};
use corelog_runtime::{Io, Stream};
use corelog_shard::auth::LoginStatus;
use corelog_shard::context::ConnectionKind;

use super::handshaker::Handshaker;

/// A client in its handshake.
struct ClientHandshake<I: Io> {
    handshake: Handshake<I>,
    /// The id and the operation of its last request.
    id: u64,
    operation: u16,
}

/// How a handshake ends if the socket is not handed to a shard.
enum Rejection {
    Gone,
    Refused(ServerError),
}

impl From<ServerError> for Rejection {
    fn from(error: ServerError) -> Self {
        Self::Refused(error)
    }
}

impl<I: Io> ClientHandshake<I> {
    async fn receive(&mut self, late: ServerError) -> Result<Frame, Rejection> {
        self.id = 0;
        let frame = self.handshake.receive_or_report(late).await?.ok_or(Rejection::Gone)?;
        (self.id, self.operation) = (frame.header.request, frame.header.operation);
        Ok(frame)
    }

    async fn answer(&self, result: Result<Reply, ServerError>) -> Result<(), Rejection> {
        let sent = self.handshake.send(|out| Reply::write(result, self.operation, self.id, Revision(0), out)).await;
        sent.map_err(|_| Rejection::Gone)
    }
}

pub(super) async fn accept_client<I: Io>(handshaker: &Handshaker<I>, handshake: Handshake<I>) {
    let mut client = ClientHandshake { handshake, id: 0, operation: Operation::Hello as u16 };
    match admit(handshaker, &mut client).await {
        Ok((shard, kind)) => handshaker.hand_over(client.handshake, shard, kind),
        Err(Rejection::Refused(error)) => drop(client.answer(Err(error)).await),
        Err(Rejection::Gone) => {}
    }
}

async fn admit<I: Io>(
    handshaker: &Handshaker<I>,
    client: &mut ClientHandshake<I>,
) -> Result<(ShardId, ConnectionKind), Rejection> {
    let first = client.receive(late(handshaker, "send Hello right after connecting")).await?;
    let welcome = read_hello(handshaker, first)?;
    let Welcome { shard, version, .. } = welcome;
    if !welcome.needs_login {
        let kind = ConnectionKind::Client { principal: Principal::NODE, id: client.id, version, accepted: None };
        return Ok((shard, kind));
    }
    client.answer(Ok(Reply::Hello(welcome))).await?;
    let mut attempt = handshaker.logins.begin(client.handshake.stream().peer_ip(), "client");
    loop {
        let frame = client.receive(late(handshaker, "log in right after Hello")).await?;
        attempt.has_seen(frame.header.revision);
        let login: Login = read_only(frame, login_required)?;
        let step = Box::pin(attempt.step(login.step));
        match client.handshake.unless_closed(step).await.ok_or(Rejection::Gone)?? {
            LoginStatus::Challenge(text) => client.answer(Ok(Reply::Login(LoginReply::Challenge(text)))).await?,
            LoginStatus::Accepted(login) => {
                let (principal, accepted) = (login.principal, Some(Box::new(Reply::Login(login.reply()))));
                return Ok((shard, ConnectionKind::Client { principal, id: client.id, version, accepted }));
            }
        }
    }
}

fn read_hello<I: Io>(handshaker: &Handshaker<I>, frame: Frame) -> Result<Welcome, ServerError> {
    let refusal = || match handshaker.needs_login() {
        Ok(true) => login_required(),
        _ => ServerError::new(ErrorCode::Malformed, "the connection has had no handshake; send Hello first"),
    };
    let hello: Hello = read_only(frame, refusal)?;
    let Some(version) = hello.agree() else {
        let fault = format!("the client speaks protocol versions {} to {}", hello.min_version, hello.max_version);
        let text = format!("{fault}, but this node speaks {VERSION} to {VERSION_2}; upgrade the older side");
        return Err(ServerError::new(ErrorCode::UnsupportedVersion, text));
    };
    let cluster =
        handshaker.node.shared.membership.get().ok_or_else(|| handshaker.node.no_membership())?.bootstrap.cluster;
    let shard = handshaker.check_shard(hello.shard.unwrap_or_else(|| handshaker.shard_in_turn()))?;
    let (node, shards, needs_login) = (handshaker.node.me.id, handshaker.node.me.shards, handshaker.needs_login()?);
    Ok(Welcome { version, cluster, node, shard, shards, needs_login })
}

fn late<I: Io>(handshaker: &Handshaker<I>, remedy: &str) -> ServerError {
    let timeout = handshaker.node.config.tuning.handshake_timeout;
    ServerError::new(ErrorCode::LimitExceeded, format!("the handshake took longer than {timeout:?}; {remedy}"))
}

/// No other operation's body is decoded before the login.
fn read_only<C: Call + Body>(frame: Frame, refusal: impl FnOnce() -> ServerError) -> Result<C, ServerError> {
    let is_expected = (frame.header.kind, frame.header.operation) == (Kind::Request, C::OPERATION as u16);
    if is_expected { frame.decode() } else { Err(refusal()) }
}

fn login_required() -> ServerError {
    let text = "this cluster requires a login after Hello; set CORELOG_USER and CORELOG_PASSWORD, or CORELOG_TOKEN";
    ServerError::new(ErrorCode::LoginRequired, text)
}
