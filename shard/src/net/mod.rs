//! The tasks that move bytes between sockets and the loop.

mod admin;
mod door;
mod handshake;
mod intake;
mod pipe;

pub(crate) use admin::serve_admin;
pub(crate) use door::{Door, refuse};
pub(crate) use handshake::Handshake;
pub(crate) use pipe::{Pipe, Switchboard};
