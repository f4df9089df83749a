//! Getting each request to the shard and the node that serve it.
//!
//! The [`Router`] is part of the loop, and makes one attempt. The [`LeaderRouter`] is for tasks: it finds each
//! partition's leader on any node, and retries. [`LeaderGossip`] tells both where the leaders are.

mod forwarded;
mod gossip;
mod leaders;
mod router;

pub(crate) use self::gossip::LeaderGossip;
pub(crate) use self::leaders::LeaderRouter;
pub(crate) use self::router::Router;
