//! Sockets for a shard's loop: streams with or without TLS, handshakes, framing, and the budgets for their buffers.
//!
//! A new socket is a [`Handshake`], which has a deadline and counts against [`PendingConnections`]. It then becomes a
//! [`FramedConnection`], whose [`FlowControl`] pauses reading when the loop or the [`BufferBudget`] falls behind.

mod address;
mod buffer_budget;
mod flow;
mod framed;
mod handshake;
mod pending;
mod permits;
mod receive_budget;
mod scheduler;
mod stream;
mod tls;
mod tls_handshake;

pub use self::address::{host_of, source_network};
pub use self::buffer_budget::BufferBudget;
pub use self::flow::{FlowControl, IoProgress, ReadyQueue, STRIDE};
pub use self::framed::FramedConnection;
pub use self::handshake::Handshake;
pub use self::pending::{Arrival, PendingConnections};
pub use self::permits::{DescriptorPermit, DescriptorPermits};
pub use self::receive_budget::{ReceiveBudget, ReceiveReservation, pressure};
pub use self::scheduler::HandshakeScheduler;
pub use self::stream::{DetachedStream, MaybeTlsStream};
pub use self::tls::{Audience, Pem, PemPart, Tls, TlsError, expires_in, explain};
pub use self::tls_handshake::TlsFailure;
