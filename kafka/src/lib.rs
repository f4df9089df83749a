//! Serves Kafka's protocol with Corelog's operations.
//!
//! The crate does no I/O. Its host gives it a [`Socket`], first to [`log_in`] if the cluster asks for that, and then
//! to [`serve_connection`]. All that the adapter asks of a node goes through [`Broker`].

mod admin;
mod apis;
mod broker;
mod cluster;
mod codec;
mod context;
mod conversation;
pub mod errors;
mod fetch;
mod frames;
mod groups;
mod guard;
mod leaders;
mod login;
pub mod names;
mod positions;
mod produce;
mod question;

pub use broker::{Broker, Pending};
pub use context::{Context, Endpoint, Settings};
pub use conversation::serve_connection;
pub use errors::ConnectionError;
pub use frames::{Frames, Socket};
pub use guard::sample_requests;
pub use login::{Authenticator, SaslStep, log_in};
