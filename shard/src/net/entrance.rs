//! Accepting the sockets of one port, and putting each under TLS if the node has it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use corelog_protocol::{ErrorCode, ServerError};
use corelog_runtime::{Io, Listener, is_out_of_descriptors};

use super::descriptors::{DescriptorBudget, Permits};
use super::negotiation::Failure;
use super::pace::Pace;
use super::{Channel, Door, Handshake, Porch, admin, refuse};
use crate::links::proof;
use crate::security::{Audience, Tls};

/// The longest frame that a stranger may send.
const GREETING_BYTES: usize = 1 << 10;
/// The most connections that wait at the peer port, or the admin port.
const FEW_VISITORS: usize = 1024;
/// Keeps a lack of descriptors from turning the accept loop into a spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The time for a connection that was sent away to free its descriptor.
const EVICTION_PAUSE: Duration = Duration::from_millis(1);
/// A port logs one of its troubles in this time, since strangers can cause any number.
const REPORT_PAUSE: Duration = Duration::from_secs(1);
/// A fatal TLS alert, "unexpected message". Kafka clients know it as the sign of a TLS port.
const ALERT: &[u8] = &[21, 3, 3, 0, 2, 2, 10];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Port {
    Client,
    Peer,
    Admin,
    Kafka,
}

/// Each port has its own, so that a crowd at one cannot keep peers or probes out.
struct Entrance<I: Io> {
    door: Rc<Door<I>>,
    port: Port,
    porch: Rc<Porch>,
    permits: Permits,
    pace: Pace,
    report_at: Cell<Duration>,
}

impl<I: Io> Door<I> {
    /// Greets each socket of `listener`, in a task of its own.
    pub fn accept(self: &Rc<Self>, listener: I::Listener, port: Port) {
        let descriptors = DescriptorBudget::new(&self.config, self.me.shards);
        let visitors = self.config.budgets(self.me.shards).visitors;
        let (visitors, permits) = (visitors.min(descriptors.handshakes(port)), Permits::new(descriptors.permits(port)));
        let porch = Porch::new(match port {
            Port::Client | Port::Kafka => visitors,
            Port::Peer | Port::Admin => visitors.min(FEW_VISITORS),
        });
        let entrance =
            Entrance { door: self.clone(), port, porch, permits, pace: Pace::default(), report_at: Cell::default() };
        self.io.spawn(Rc::new(entrance).accept(listener));
    }
}

impl<I: Io> Entrance<I> {
    async fn accept(self: Rc<Self>, listener: I::Listener) {
        let (io, timeout) = (&self.door.io, self.door.config.tuning.handshake_timeout);
        loop {
            // Fewer may wait than there are permits, so some are about to come back.
            let Some(permit) = self.permits.take() else {
                io.sleep_until(io.now() + EVICTION_PAUSE).await;
                continue;
            };
            match listener.accept().await {
                Ok(stream) => {
                    let mut handshake = Handshake::new(io, Channel::accepted(stream, permit), GREETING_BYTES, timeout);
                    handshake.wait_on(&self.porch);
                    io.spawn(self.clone().receive(handshake));
                }
                Err(error) => {
                    self.report(format_args!("cannot accept a connection: {error}; check the limit on open files"));
                    let evicted = is_out_of_descriptors(&error) && self.porch.make_room();
                    io.sleep_until(io.now() + if evicted { EVICTION_PAUSE } else { ACCEPT_PAUSE }).await;
                }
            }
        }
    }

    /// Each stage is boxed, so that a connection holds the memory of only the one that it is in.
    async fn receive(self: Rc<Self>, mut handshake: Handshake<I>) {
        let door = &self.door;
        let is_in = match &door.config.security.tls {
            Some(tls) => Box::pin(self.encrypt(tls, &handshake)).await,
            None if self.port == Port::Peer || !door.needs_login().is_ok_and(|needs| needs) => true,
            None => Box::pin(handshake.unless_over(self.pace.admit(&door.io, handshake.rank()))).await.is_some(),
        };
        if !is_in {
            return;
        }
        match self.port {
            Port::Client => Box::pin(door.greet_client(handshake)).await,
            Port::Peer => match Box::pin(proof::demand(&mut handshake, &door.config.security)).await {
                Ok(Some(first)) => Box::pin(door.greet_peer(handshake, first)).await,
                Ok(None) => {}
                Err(error) => {
                    self.report(format_args!("{} is refused as a peer: {}", handshake.source(), error.message));
                    refuse(&handshake, 0, error).await;
                }
            },
            Port::Admin => Box::pin(admin::serve(door, handshake)).await,
            Port::Kafka => door.greet_kafka(handshake),
        }
    }

    async fn encrypt(&self, tls: &Tls, handshake: &Handshake<I>) -> bool {
        let (audience, name) = match self.port {
            Port::Client => (Audience::Clients, "client"),
            Port::Kafka => (Audience::Clients, "Kafka"),
            Port::Peer => (Audience::Peers, "peer"),
            Port::Admin => (Audience::Supervisors, "admin"),
        };
        let source = handshake.source();
        match handshake.accept_tls(&self.door.io, &self.pace, || tls.accept(audience)).await {
            Ok(()) => return true,
            Err(Failure::Ended) => {}
            Err(Failure::Refused(cause)) => {
                self.report(format_args!("TLS with {source} has failed at the {name} port: {cause}"));
            }
            Err(Failure::Plain) => {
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
        refuse(handshake, 0, ServerError::new(ErrorCode::TlsRequired, format!("this port speaks TLS; {remedy}"))).await;
    }

    fn report(&self, trouble: std::fmt::Arguments<'_>) {
        let now = self.door.io.now();
        if now >= self.report_at.get() {
            self.report_at.set(now + REPORT_PAUSE);
            tracing::warn!("{trouble}");
        }
    }
}
