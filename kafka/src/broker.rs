//! What the adapter needs of the node that hosts it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::{Partition, View};
use corelog_protocol::{ConsensusGroupId, NodeId, Offset, Operation, Reply, Request, ServerError, Term, UserId};
use futures_util::future::LocalBoxFuture;

/// Something that the host will finish. Dropping it gives up only the wait.
pub type Pending<T> = LocalBoxFuture<'static, T>;

/// The latest that a node has heard of a partition's leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leadership {
    /// The term of the last leader. It never goes back.
    pub term: Term,
    /// That leader, unless it has resigned or is down.
    pub leader: Option<NodeId>,
    /// The replicas that keep up with it.
    pub in_sync: Vec<NodeId>,
}

/// One connection's way into a node. Its calls have the permissions and the quotas of the connection's user.
pub trait Broker {
    /// Queues a request at once, behind those of earlier calls. A request of the partition plane stays on this node.
    ///
    /// The answer to a request of the metadata plane comes once [`Broker::view`] has caught up with it. If that takes
    /// long, a read fails, and a write is answered all the same.
    fn call(&self, request: Request) -> Pending<Result<Reply, ServerError>>;
    /// Sends each part of a request of the partition plane to its leader, and follows leaders that move for
    /// `timeout`. Yields the reply, and the node that gave each outcome.
    fn call_leaders(&self, request: Request, timeout: Duration) -> Pending<(Reply, Vec<NodeId>)>;
    /// How long the user's quota would now hold back a produce or a fetch.
    fn throttle_time(&self, operation: Operation) -> Duration;

    /// Writes the audit's line for a change that the adapter has denied without making a call.
    fn audit_denial(&self, operation: Operation, what: String);

    /// A watch on no partition yet.
    fn watch(&self) -> Box<dyn PartitionWatch>;
    /// No memory yet, of that which a user's connections may keep from one fetch to the next.
    fn reserve(&self, user: UserId) -> Box<dyn Reservation>;

    /// The committed metadata, whoever may see it.
    fn view(&self) -> Rc<View>;
    /// Whether a node is this one, or is reached over a link or through a third node.
    fn is_alive(&self, node: NodeId) -> bool;
    /// Whether a live node reaches as many others as any does, the metadata leader among them.
    fn is_well_connected(&self, node: NodeId) -> bool;
    /// Where the connection comes from.
    fn client_address(&self) -> Option<IpAddr>;
    /// Asks nobody, and may be a moment behind. Until the upgrade to format 2 it knows only this node's leaders.
    fn leadership(&self, group: ConsensusGroupId) -> Option<Leadership>;
    /// Whether a partition has no leader, and too few live replicas to elect one.
    fn is_offline(&self, partition: &Partition) -> bool;
    /// Monotonic time.
    fn now(&self) -> Duration;
    /// Waits until [`Broker::now`] reaches `deadline`.
    fn sleep_until(&self, deadline: Duration) -> Pending<()>;
    /// A number that is unlikely to repeat. It is not fit for secrets.
    fn random(&self) -> u64;
}

/// Tells which of this node's partitions are worth another fetch. Dropping it ends it.
pub trait PartitionWatch {
    /// Has each partition reported once, when it no longer spans these offsets or is no longer served here.
    fn add(&mut self, partitions: Vec<(ConsensusGroupId, Range<Offset>)>);
    /// Takes that back. A report that is under way still comes.
    fn remove(&mut self, groups: Vec<ConsensusGroupId>);
    /// Waits for the reports that are under way, so that none is missing of a change that a client has heard of.
    fn sync(&self) -> Pending<()>;
    /// The partitions that have been reported since the last call.
    fn take_changed(&mut self) -> BTreeSet<ConsensusGroupId>;
    /// Waits until there may be a report, or [`Broker::now`] reaches `deadline`.
    fn wait(&self, deadline: Duration) -> Pending<()>;
}

/// Memory that counts against a budget until this is dropped.
pub trait Reservation {
    /// Changes the amount. False, and no change, if the budget has no room for more.
    fn resize(&mut self, bytes: usize) -> bool;
}
