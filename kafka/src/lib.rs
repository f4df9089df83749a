//! Serves Kafka's protocol with Corelog's operations.
//!
//! The crate does no I/O. Its host gives it a [`Socket`], first to [`log_in`] if the cluster asks for that, and then
//! to [`serve_connection`]. All that the adapter asks of a node goes through [`Broker`].
//!
//! A request passes through `frames`, `validation` and `request` to its handler in the table of `apis`.

mod abridge;
mod admin;
mod apis;
mod authorized;
mod broker;
mod codec;
mod connection;
mod consumer_groups;
mod context;
mod errors;
mod fetch;
mod fetch_state;
mod frames;
mod leaders;
mod list_offsets;
mod login;
mod metadata;
mod names;
mod partition_states;
mod produce;
mod request;
mod session;
mod validation;

pub use self::admin::new_topics::TopicDefaults;
pub use self::broker::{Broker, Leadership, PartitionWatch, Pending, Reservation};
pub use self::connection::serve_connection;
pub use self::context::{Context, Settings};
pub use self::errors::ConnectionError;
pub use self::frames::{Frames, Socket};
pub use self::login::{Authenticator, Login, Reauthentication, SaslStep, log_in, log_in_again};
pub use self::session::Session;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::validation::samples::sample_requests;
