//! The host of the Kafka port. Each connection is a task on a shard, and a client of that shard like any other.

mod broker;
mod sasl;
mod session_budget;
mod sockets;
mod watches;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use corelog_kafka::{
    ConnectionError, Context, Frames, Login, Session, Settings, log_in, log_in_again, serve_connection,
};
use corelog_net::{Handshake, MaybeTlsStream, PendingConnections};
use corelog_protocol::{Principal, Revision, UserId};
use corelog_runtime::{Io, Stream};

use self::broker::ShardBroker;
use self::sasl::SaslLogin;
use self::session_budget::SessionBudget;
use self::sockets::{AdmittedSocket, PreLoginSocket};
use self::watches::Watches;
use super::local::LocalConnection;
use super::registry::ConnectionRegistry;
use crate::auth::{Audit, Logins};
use crate::config::{Budgets, Config};
use crate::context::{ClusterWatch, ShardChannels};
use crate::routing::LeaderRouter;

/// Some clients drop a refusal that comes together with the end of the socket, and so do not show why they failed.
const LINGER: Duration = Duration::from_millis(200);
/// How long a connection that has ended its own login stays for the reply that tells it so.
const LAST_REPLY: Duration = Duration::from_secs(2);
/// A shard logs one closed connection in this time, since clients can cause any number.
const REPORT_PAUSE: Duration = Duration::from_secs(1);

/// What the Kafka connections of one shard share.
pub(crate) struct KafkaHost<I: Io> {
    io: I,
    registry: ConnectionRegistry,
    cluster: ClusterWatch,
    leaders: Rc<LeaderRouter<I>>,
    logins: Rc<Logins<I>>,
    audit: Rc<Audit>,
    pending: Rc<PendingConnections>,
    report_at: Cell<Duration>,
    pub watches: Rc<Watches<I>>,
    sessions: Rc<SessionBudget>,
}

impl<I: Io> KafkaHost<I> {
    pub fn new(
        logins: Rc<Logins<I>>,
        registry: ConnectionRegistry,
        channels: ShardChannels<I>,
        audit: Rc<Audit>,
        budgets: &Budgets,
    ) -> Rc<Self> {
        let (io, cluster) = (logins.io.clone(), logins.cluster.clone());
        let leaders = Rc::new(LeaderRouter::new(io.clone(), logins.shared.clone(), cluster.clone()));
        let pending = PendingConnections::new(budgets.connections.min(budgets.descriptors.kafka_logins()));
        let watches = Watches::new(io.clone(), channels, cluster.clone());
        let sessions = SessionBudget::new(budgets.fetch_sessions);
        Rc::new(Self {
            io,
            registry,
            cluster,
            leaders,
            logins,
            audit,
            pending,
            report_at: Cell::default(),
            watches,
            sessions,
        })
    }

    fn config(&self) -> &Config {
        &self.logins.shared.config
    }

    /// Serves a socket of which nothing has been read.
    pub fn adopt(self: &Rc<Self>, stream: MaybeTlsStream<I>) {
        let mut handshake = Handshake::new(&self.io, stream, 0, self.config().tuning.handshake_timeout);
        // Without logins a connection is admitted at once, and must not be evicted by others of the same burst.
        if self.requires_login() != Some(false) {
            handshake.register_pending(&self.pending);
        }
        let host = self.clone();
        self.io.spawn(async move {
            let source = handshake.source();
            if let Err(reason) = host.serve(handshake).await
                && host.io.now() >= host.report_at.get()
            {
                host.report_at.set(host.io.now() + REPORT_PAUSE);
                tracing::warn!("the Kafka port has closed {source}: {reason:?}");
            }
        });
    }

    /// Each stage is boxed, so that a connection holds the memory of only the one that it is in.
    async fn serve(&self, handshake: Handshake<I>) -> Result<(), String> {
        let mut frames = Frames::default();
        let admitted = Box::pin(handshake.unless_closed(self.admit(&handshake, &mut frames))).await;
        let Some(Ok(Some(login))) = admitted else {
            handshake.stream().shutdown();
            return admitted.transpose().map(drop);
        };
        let (stream, _) = handshake.finish();
        let outcome = Box::pin(self.serve_requests(&stream, frames, login)).await;
        stream.shutdown();
        outcome
    }

    /// `None` until the node has caught up.
    fn requires_login(&self) -> Option<bool> {
        self.cluster.current().map(|view| self.config().security.root.is_some() || view.access.requires_login())
    }

    async fn admit(&self, handshake: &Handshake<I>, frames: &mut Frames) -> Result<Option<Login<Principal>>, String> {
        self.cluster.wait_for(Revision(0), &self.io, self.io.now() + self.config().tuning.handshake_timeout).await;
        let Some(requires_login) = self.requires_login() else { return Ok(None) };
        if !requires_login {
            return Ok(Some(Login { identity: Principal::NODE, lifetime: None }));
        }
        let login = log_in(&PreLoginSocket(handshake.stream()), frames, &mut self.sasl(handshake.stream(), None)).await;
        if let Ok(None) = login {
            self.io.sleep_until(self.io.now() + LINGER).await;
        }
        login.map_err(|fault| fault.to_string())
    }

    fn sasl<'a>(
        &'a self,
        stream: &MaybeTlsStream<I>,
        renews: Option<(&'a LocalConnection, UserId)>,
    ) -> SaslLogin<'a, I> {
        SaslLogin { host: self, attempt: self.logins.begin(stream.peer_ip(), "kafka"), renews }
    }

    async fn serve_requests(
        &self,
        stream: &MaybeTlsStream<I>,
        mut frames: Frames,
        Login { identity: principal, lifetime }: Login<Principal>,
    ) -> Result<(), String> {
        let local = Rc::new(self.registry.open(principal).map_err(|error| error.message)?);
        stream.admit();
        let (io, cluster, leaders) = (self.io.clone(), self.cluster.clone(), self.leaders.clone());
        let (watches, sessions) = (self.watches.clone(), self.sessions.clone());
        let (audit, user) = (self.audit.clone(), principal.user);
        let broker = ShardBroker {
            io,
            cluster,
            leaders,
            local: local.clone(),
            watches,
            sessions,
            audit,
            user,
            address: stream.peer_ip(),
        };
        let create_topics = self.config().kafka.as_ref().is_some_and(|kafka| kafka.create_topics);
        let topic_defaults = self.config().tuning.topic_defaults;
        let cx = Context::new(
            Box::new(broker),
            Settings { node: self.config().node, create_topics, topic_defaults },
            principal.user,
        );
        let socket = AdmittedSocket::new(stream, &local);
        let session = Session::default();
        session.begin(self.io.now(), lifetime);
        let mut requests = pin!(async {
            while let Some(handshake) = serve_connection(&socket, &mut frames, &cx, &session).await? {
                let again = Box::pin(async {
                    let mut sasl = self.sasl(stream, Some((&local, principal.user)));
                    log_in_again(&socket, &mut frames, handshake, &mut sasl).await
                });
                let Some(login) =
                    self.within(self.config().tuning.handshake_timeout, again).await.transpose()?.flatten()
                else {
                    self.io.sleep_until(self.io.now() + LINGER).await;
                    break;
                };
                session.begin(self.io.now(), login.lifetime);
            }
            Ok(())
        });
        let mut end = pin!(local.ended());
        // The end comes first, so that nothing more is answered to a user whose login has been revoked.
        let first = poll_fn(|task| match end.as_mut().poll(task) {
            Poll::Ready(reason) => Poll::Ready(Err(reason)),
            Poll::Pending => requests.as_mut().poll(task).map(Ok),
        });
        let reason = match first.await {
            Ok(outcome) => return outcome.map_err(|fault: ConnectionError| fault.to_string()),
            Err(reason) => reason,
        };
        if session.owes_reply() {
            let replied = poll_fn(|task| {
                let is_over = requests.as_mut().poll(task).is_ready();
                if is_over || !session.owes_reply() { Poll::Ready(()) } else { Poll::Pending }
            });
            self.within(LAST_REPLY, replied).await;
            self.io.sleep_until(self.io.now() + LINGER).await;
        }
        Err(reason.message)
    }

    async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut timer) = (pin!(work), pin!(self.io.sleep_until(self.io.now() + limit)));
        poll_fn(|task| match work.as_mut().poll(task) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => timer.as_mut().poll(task).map(|()| None),
        })
        .await
    }
}
