//! One core of a Corelog node at work: one loop over parts that each own their state.
//!
//! A produced record enters in `connections` (`admission`), passes through [`event_loop`] (`dispatch`), `routing` and
//! [`auth`] (`authorizer`), and is proposed in `partition` (`produce`).
//!
//! Each module imports only those before it in this list.
//!
//! | module | job |
//! |---|---|
//! | [`config`], `error`, [`metrics`] | settings and budgets, why a node stops, and what a shard counts |
//! | [`shared`] | the state that all shards of a node share |
//! | [`peer`] | the links to other nodes, and their messages |
//! | [`context`] | what every part acts on: the store, the links, the clock, calls and their answers |
//! | `slow` | finding nodes whose disk or processor is slow |
//! | [`raft`] | many consensus groups: timers, replication, repair and checksums. Elections are in `corelog_consensus` |
//! | `partition` | produce, fetch, commits, retention and moves |
//! | [`controller`] | the metadata group and its leader |
//! | `routing` | getting a call to the shard and the node that serve it |
//! | [`auth`] | logins, authorization, the audit log and quotas |
//! | `connections` | client connections, native and Kafka, and their admission |
//! | [`event_loop`] | the round that drives all of these |

pub mod auth;
pub mod config;
mod connections;
pub mod context;
pub mod controller;
mod error;
pub mod event_loop;
pub mod metrics;
mod partition;
pub mod peer;
pub mod raft;
mod routing;
pub mod shared;
mod slow;

pub use self::error::NodeError;
