//! The state machine of Corelog's metadata group: nodes, streams, topics, placement, consumer groups and users.
//!
//! The leader turns a request into an answer or a [`Command`] with [`Metadata::plan`]. Every replica passes the
//! committed commands to [`Metadata::apply`], and shares the result as a [`View`]. A view consists of [`Nodes`],
//! streams, [`Topics`], [`ConsumerGroups`] and [`Access`], each of which owns its state. Nothing here uses I/O, a
//! clock, configuration or hash order, so equal logs give equal states.

/// Returns a `ServerError` with this code and text.
macro_rules! refuse {
    ($code:ident, $($text:tt)*) => {
        return Err(corelog_protocol::ServerError::new(corelog_protocol::ErrorCode::$code, format!($($text)*)))
    };
}

mod access;
mod command;
mod consumer_groups;
mod counters;
mod describe;
mod dispatch;
mod footprint;
mod journal;
pub mod limits;
mod machine;
mod nodes;
mod rebuild;
mod reply_cache;
mod retired;
pub mod settings;
mod snapshot;
mod stored;
mod streams;
mod topics;
mod view;

pub use access::{Access, Acls, Need, Refusals, Resource, User};
pub use command::Command;
pub use consumer_groups::{
    ClassicGroups, ConsumerGroups, DeletedGroup, Effect, GrantState, GroupSettings, Member, PatternMatcher,
};
pub use machine::{Change, Metadata, Plan};
pub use nodes::{BootstrapConfig, Condition, Health, MetadataReplicas, Node, Nodes};
pub use topics::{Compaction, Partition, Pin, PlacementPlanner, Replica, Settings, Topic, Topics};
pub use view::View;

/// An ordered map whose clones share all that has not changed.
type Map<K, V> = rpds::RedBlackTreeMapSync<K, V>;
type Result<T, E = corelog_protocol::ServerError> = std::result::Result<T, E>;
