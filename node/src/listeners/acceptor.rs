//! Accepting the sockets of one port, and putting each under TLS if the node has it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use corelog_net::{
    Audience, DescriptorPermits, Handshake, HandshakeScheduler, MaybeTlsStream, PendingConnections, Tls, TlsFailure,
};
use corelog_protocol::{ErrorCode, ServerError};
use corelog_runtime::{Io, Listener, is_out_of_descriptors};
use corelog_shard::config::Port;
use corelog_shard::peer::authentication;

use super::admin;
use super::client::accept_client;
use super::handshaker::Handshaker;
use super::peer::accept_peer;

/// The longest frame that may be sent before authentication.
const HELLO_BYTES: usize = 1 << 10;
/// The most connections that wait at the peer port, or the admin port.
const MOST_PENDING: usize = 1024;
/// Keeps a lack of descriptors from turning the accept loop into a spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The time for an evicted connection to free its descriptor.
const EVICTION_PAUSE: Duration = Duration::from_millis(1);
/// A port logs one failure in this time, since unauthenticated clients can cause any number.
const REPORT_PAUSE: Duration = Duration::from_secs(1);
/// A fatal TLS alert, "unexpected message". Kafka clients know it as the sign of a TLS port.
const ALERT: &[u8] = &[21, 3, 3, 0, 2, 2, 10];

/// Accepts the sockets of `listener`, and runs each handshake in a task of its own.
pub(crate) fn spawn_acceptor<I: Io>(handshaker: &Rc<Handshaker<I>>, listener: I::Listener, port: Port) {
    let budgets = handshaker.node.config.budgets(handshaker.node.me.shards);
    let handshakes = budgets.handshakes.min(budgets.descriptors.handshakes(port));
    let permits = DescriptorPermits::new(budgets.descriptors.permits(port));
    let pending = PendingConnections::new(match port {
        Port::Client | Port::Kafka => handshakes,
        Port::Peer | Port::Admin => handshakes.min(MOST_PENDING),
    });
    let (scheduler, report_at) = Default::default();
    let acceptor = Acceptor { handshaker: handshaker.clone(), port, pending, permits, scheduler, report_at };
    handshaker.node.io.spawn(Rc::new(acceptor).accept(listener));
}

/// Each port has its own acceptor, so that a flood at one cannot keep peers or probes out.
struct Acceptor<I: Io> {
    handshaker: Rc<Handshaker<I>>,
    port: Port,
    pending: Rc<PendingConnections>,
    permits: DescriptorPermits,
    scheduler: HandshakeScheduler,
    report_at: Cell<Duration>,
}

impl<I: Io> Acceptor<I> {
    async fn accept(self: Rc<Self>, listener: I::Listener) {
        let (io, timeout) = (&self.handshaker.node.io, self.handshaker.node.config.tuning.handshake_timeout);
        loop {
            // Fewer may wait than there are permits, so some are about to come back.
            let Some(permit) = self.permits.take() else {
                io.sleep_until(io.now() + EVICTION_PAUSE).await;
                continue;
            };
            match listener.accept().await {
                Ok(stream) => {
                    let mut handshake =
                        Handshake::new(io, MaybeTlsStream::accepted(stream, permit), HELLO_BYTES, timeout);
                    handshake.register_pending(&self.pending);
                    io.spawn(self.clone().receive(handshake));
                }
                Err(error) => {
                    self.report(format_args!("cannot accept a connection: {error}; check the limit on open files"));
                    let evicted = is_out_of_descriptors(&error) && self.pending.evict_one();
                    io.sleep_until(io.now() + if evicted { EVICTION_PAUSE } else { ACCEPT_PAUSE }).await;
                }
            }
        }
    }

    /// Each stage is boxed, so that a connection holds the memory of only the one that it is in.
    async fn receive(self: Rc<Self>, mut handshake: Handshake<I>) {
        let handshaker = &self.handshaker;
        let may_proceed = match &handshaker.node.config.security.tls {
            Some(tls) => Box::pin(self.encrypt(tls, &handshake)).await,
            None if self.port == Port::Peer || !handshaker.needs_login().is_ok_and(|needs| needs) => true,
            None => Box::pin(handshake.unless_closed(self.scheduler.admit(&handshaker.node.io, handshake.arrival())))
                .await
                .is_some(),
        };
        if !may_proceed {
            return;
        }
        match self.port {
            Port::Client => Box::pin(accept_client(handshaker, handshake)).await,
            Port::Peer => {
                match Box::pin(authentication::respond(&mut handshake, &handshaker.node.config.security)).await {
                    Ok(Some(first)) => Box::pin(accept_peer(handshaker, handshake, first)).await,
                    Ok(None) => {}
                    Err(error) => {
                        self.report(format_args!("{} is refused as a peer: {}", handshake.source(), error.message));
                        handshake.refuse(error).await;
                    }
                }
            }
            Port::Admin => Box::pin(admin::serve(handshaker, handshake)).await,
            Port::Kafka => handshaker.accept_kafka(handshake),
        }
    }

    async fn encrypt(&self, tls: &Tls, handshake: &Handshake<I>) -> bool {
        let (audience, name) = match self.port {
            Port::Client => (Audience::Clients, "client"),
            Port::Kafka => (Audience::Clients, "Kafka"),
            Port::Peer => (Audience::Peers, "peer"),
            Port::Admin => (Audience::Admin, "admin"),
        };
        let source = handshake.source();
        match handshake.accept_tls(&self.handshaker.node.io, &self.scheduler, || tls.accept(audience)).await {
            Ok(()) => return true,
            Err(TlsFailure::Ended) => {}
            Err(TlsFailure::Refused(cause)) => {
                self.report(format_args!("TLS with {source} has failed at the {name} port: {cause}"));
            }
            Err(TlsFailure::Plain) => {
                self.report(format_args!("{source} does not speak TLS to the {name} port; give it the CA"));
                self.demand_tls(handshake).await;
            }
        }
        false
    }

    /// Answers in the protocol that the other side has begun to speak.
    async fn demand_tls(&self, handshake: &Handshake<I>) {
        let remedy = match self.port {
            Port::Client => "give the client the CA of the cluster with --tls-ca",
            Port::Peer => "give every node --tls-cert, --tls-key and --tls-ca",
            Port::Admin => return admin::demand_tls(handshake).await,
            Port::Kafka => return drop(handshake.send_bytes(vec![Bytes::from_static(ALERT)]).await),
        };
        handshake.refuse(ServerError::new(ErrorCode::TlsRequired, format!("this port speaks TLS; {remedy}"))).await;
    }

    fn report(&self, failure: std::fmt::Arguments<'_>) {
        let now = self.handshaker.node.io.now();
        if now >= self.report_at.get() {
            self.report_at.set(now + REPORT_PAUSE);
            tracing::warn!("{failure}");
        }
    }
}
