//! The ports of a node. Shard 0 accepts every socket, does its handshake, and hands it to the shard that serves it.

mod acceptor;
mod admin;
mod client;
mod handshaker;
mod peer;

pub(crate) use self::acceptor::spawn_acceptor;
pub(crate) use self::handshaker::Handshaker;
