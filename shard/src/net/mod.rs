//! The tasks that move bytes between sockets and the loop.

mod admin;
mod channel;
mod door;
mod entrance;
mod handshake;
mod intake;
mod negotiation;
mod pace;
mod pipe;
mod porch;

pub(crate) use channel::{Channel, DetachedChannel};
pub(crate) use door::{Door, refuse};
pub(crate) use entrance::Port;
pub(crate) use handshake::Handshake;
pub(crate) use negotiation::host_of;
pub(crate) use pipe::{Pipe, Switchboard};
pub(crate) use porch::Porch;
