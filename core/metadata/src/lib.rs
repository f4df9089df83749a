//! The state machine of Corelog's metadata group: nodes, streams, topics, placement, consumer groups and users.
//!
//! The leader turns a request into an answer or a [`Command`] with [`Metadata::plan`]. Every replica passes the
//! committed commands to [`Metadata::apply`], and shares the result as a [`View`]. Nothing here uses I/O, a clock,
//! configuration or hash order, so equal logs give equal states.

/// Returns a `ServerError` with this code and text.
macro_rules! refuse {
    ($code:ident, $($text:tt)*) => {
        return Err(corelog_protocol::ServerError::new(corelog_protocol::ErrorCode::$code, format!($($text)*)))
    };
}

mod access;
mod answers;
mod command;
mod counters;
mod departures;
mod describe;
mod footprint;
mod formats;
mod groups;
mod health;
pub mod limits;
mod machine;
mod nodes;
mod rebuild;
mod recent;
mod retired;
mod snapshot;
mod stored;
mod streams;
mod topics;
mod view;

pub use access::{Need, Refusals, Resource, User};
pub use command::Command;
pub use groups::{ClassicGroups, Effect, GrantState, Member};
pub use health::{Condition, Health};
pub use machine::{Change, Metadata, Plan, allocates};
pub use nodes::{BootstrapConfig, MetadataReplicas, Node};
pub use recent::DeletedGroup;
pub use topics::{Partition, PlacementPlanner, Replica, Settings, Topic};
pub use view::View;

/// An ordered map whose clones share all that has not changed.
type Map<K, V> = rpds::RedBlackTreeMapSync<K, V>;
type Result<T, E = corelog_protocol::ServerError> = std::result::Result<T, E>;
