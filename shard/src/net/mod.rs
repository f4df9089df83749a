//! The tasks that move bytes between sockets and the loop.

mod admin;
mod admission;
mod channel;
mod descriptors;
mod door;
mod entrance;
mod handshake;
mod intake;
mod negotiation;
mod pace;
mod pipe;
mod porch;
mod switchboard;

pub(crate) use channel::{Channel, DetachedChannel};
pub(crate) use descriptors::DescriptorBudget;
pub(crate) use door::{Door, refuse};
pub(crate) use entrance::Port;
pub(crate) use handshake::Handshake;
pub(crate) use intake::Holding;
pub(crate) use negotiation::host_of;
pub(crate) use pipe::{Pipe, Progress, READ_AHEAD, STRIDE};
pub(crate) use porch::Porch;
pub(crate) use switchboard::Switchboard;
