//! What the adapter needs of the node that hosts it.

use std::rc::Rc;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::{NodeId, Operation, Reply, Request, ServerError};
use futures_util::future::LocalBoxFuture;

/// Something that the host will finish. Dropping it gives up only the wait.
pub type Pending<T> = LocalBoxFuture<'static, T>;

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

    /// The committed metadata, whoever may see it.
    fn view(&self) -> Rc<View>;
    /// Whether a node is this one, or has a link to it.
    fn is_alive(&self, node: NodeId) -> bool;
    /// Monotonic time.
    fn now(&self) -> Duration;
    /// Waits until [`Broker::now`] reaches `deadline`.
    fn sleep_until(&self, deadline: Duration) -> Pending<()>;
    /// A number that is unlikely to repeat. It is not fit for secrets.
    fn random(&self) -> u64;
}
