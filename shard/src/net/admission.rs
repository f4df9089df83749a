//! A client's hello and login, before its socket goes to a shard.

use corelog_metadata::View;
use corelog_protocol::frame::{Body, Frame, Kind, VERSION, VERSION_2};
use corelog_protocol::messages::{Hello, Login, LoginReply, Welcome};
use corelog_protocol::{Call, ErrorCode, Operation, Principal, Reply, Revision, ServerError, ShardId};
use corelog_runtime::{Io, Stream};

use super::{Door, Handshake};
use crate::login::Progress;
use crate::mail::Visitor;

/// A client in its handshake.
struct Newcomer<I: Io> {
    handshake: Handshake<I>,
    /// Those of its last request.
    id: u64,
    operation: u16,
}

/// How a handshake ends short of a shard.
enum Turned {
    Gone,
    Refused(ServerError),
}

impl From<ServerError> for Turned {
    fn from(error: ServerError) -> Self {
        Self::Refused(error)
    }
}

impl<I: Io> Door<I> {
    pub(super) async fn greet_client(&self, handshake: Handshake<I>) {
        let mut client = Newcomer { handshake, id: 0, operation: Operation::Hello as u16 };
        match self.admit(&mut client).await {
            Ok((shard, visitor)) => self.hand_over(client.handshake, shard, visitor),
            Err(Turned::Refused(error)) => drop(client.answer(Err(error)).await),
            Err(Turned::Gone) => {}
        }
    }

    async fn admit(&self, client: &mut Newcomer<I>) -> Result<(ShardId, Visitor), Turned> {
        let first = client.receive(self.late("send Hello right after connecting")).await?;
        let welcome = self.read_hello(first)?;
        let Welcome { shard, version, .. } = welcome;
        if !welcome.needs_login {
            return Ok((shard, Visitor::Client { principal: Principal::NODE, id: client.id, version, accepted: None }));
        }
        client.answer(Ok(Reply::Hello(welcome))).await?;
        let mut attempt = self.logins.begin(client.handshake.channel().peer_ip(), "client");
        loop {
            let frame = client.receive(self.late("log in right after Hello")).await?;
            attempt.has_seen(frame.header.revision);
            let login: Login = read_only(frame, login_required)?;
            let step = Box::pin(attempt.step(login.step));
            match client.handshake.unless_over(step).await.ok_or(Turned::Gone)?? {
                Progress::Challenge(text) => client.answer(Ok(Reply::Login(LoginReply::Challenge(text)))).await?,
                Progress::Accepted(login) => {
                    let (principal, accepted) = (login.principal, Some(Box::new(Reply::Login(login.reply()))));
                    return Ok((shard, Visitor::Client { principal, id: client.id, version, accepted }));
                }
            }
        }
    }

    fn read_hello(&self, frame: Frame) -> Result<Welcome, ServerError> {
        let refusal = || match self.needs_login() {
            Ok(true) => login_required(),
            _ => ServerError::new(ErrorCode::Malformed, "the connection has had no handshake; send Hello first"),
        };
        let hello: Hello = read_only(frame, refusal)?;
        let Some(version) = hello.agree() else {
            let fault = format!("the client speaks protocol versions {} to {}", hello.min_version, hello.max_version);
            let text = format!("{fault}, but this node speaks {VERSION} to {VERSION_2}; upgrade the older side");
            return Err(ServerError::new(ErrorCode::UnsupportedVersion, text));
        };
        let cluster = self.commons.seated.get().ok_or_else(|| self.unseated())?.charter.cluster;
        let shard = self.check_shard(hello.shard.unwrap_or_else(|| self.shard_in_turn()))?;
        let (node, shards, needs_login) = (self.me.id, self.me.shards, self.needs_login()?);
        Ok(Welcome { version, cluster, node, shard, shards, needs_login })
    }

    /// The metadata, once the node has caught up.
    pub fn current_view(&self) -> Option<View> {
        self.post.current_view().map(|(view, _)| view)
    }

    /// A node that has a secret and no root password cannot tell until it has caught up with its cluster.
    pub(super) fn needs_login(&self) -> Result<bool, ServerError> {
        let (security, known) = (&self.config.security, self.post.last_published());
        if security.root.is_some() || known.as_ref().map(|known| &known.view).is_some_and(View::requires_login) {
            Ok(true)
        } else if security.cluster_secret.is_none() || known.is_some_and(|known| known.current) {
            Ok(false)
        } else {
            let text = format!("node {} has not yet caught up with its cluster; retry shortly", self.me.id);
            Err(ServerError::new(ErrorCode::Unavailable, text))
        }
    }

    fn late(&self, remedy: &str) -> ServerError {
        let timeout = self.config.tuning.handshake_timeout;
        ServerError::new(ErrorCode::LimitExceeded, format!("the handshake took longer than {timeout:?}; {remedy}"))
    }
}

impl<I: Io> Newcomer<I> {
    async fn receive(&mut self, late: ServerError) -> Result<Frame, Turned> {
        self.id = 0;
        let frame = self.handshake.receive_or_tell(late).await?.ok_or(Turned::Gone)?;
        (self.id, self.operation) = (frame.header.request, frame.header.operation);
        Ok(frame)
    }

    async fn answer(&self, result: Result<Reply, ServerError>) -> Result<(), Turned> {
        let sent = self.handshake.send(|out| Reply::write(result, self.operation, self.id, Revision(0), out)).await;
        sent.map_err(|_| Turned::Gone)
    }
}

/// No other operation's body is decoded for a stranger.
fn read_only<C: Call + Body>(frame: Frame, refusal: impl FnOnce() -> ServerError) -> Result<C, ServerError> {
    let is_expected = (frame.header.kind, frame.header.operation) == (Kind::Request, C::OPERATION as u16);
    if is_expected { frame.decode() } else { Err(refusal()) }
}

fn login_required() -> ServerError {
    let text = "this cluster requires a login after Hello; set CORELOG_USER and CORELOG_PASSWORD, or CORELOG_TOKEN";
    ServerError::new(ErrorCode::LoginRequired, text)
}
