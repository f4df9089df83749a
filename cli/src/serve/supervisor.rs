//! Telling the service manager how the node stands.

use std::sync::Arc;

use corelog_runtime::Io;
use corelog_shard::Node;

pub fn watch<I: Io>(_node: Arc<Node<I>>)
where
    Node<I>: Send + Sync,
{
}
