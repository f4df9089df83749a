//! The Kafka adapter's [`Broker`], implemented on a local connection to the shard.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use corelog_kafka::{Broker, Leadership, PartitionWatch, Pending, Reservation};
use corelog_metadata::{Partition, View};
use corelog_protocol::{ConsensusGroupId, ErrorCode, NodeId, Operation, Plane, Reply, Request, ServerError, UserId};
use corelog_runtime::Io;

use super::session_budget::SessionBudget;
use super::watches::Watches;
use crate::auth::Audit;
use crate::connections::local::LocalConnection;
use crate::context::{ClusterWatch, is_read};
use crate::routing::LeaderRouter;

/// How long an answer of the metadata leader is held back for the shard's own view.
const VIEW_WAIT: Duration = Duration::from_secs(1);

pub(super) struct ShardBroker<I: Io> {
    pub io: I,
    pub cluster: ClusterWatch,
    pub leaders: Rc<LeaderRouter<I>>,
    pub local: Rc<LocalConnection>,
    pub watches: Rc<Watches<I>>,
    pub sessions: Rc<SessionBudget>,
    pub audit: Rc<Audit>,
    pub user: UserId,
    pub address: Option<IpAddr>,
}

impl<I: Io> Broker for ShardBroker<I> {
    fn call(&self, request: Request) -> Pending<Result<Reply, ServerError>> {
        if request.operation().plane() != Plane::Metadata {
            return Box::pin(self.local.call(request));
        }
        let (only_reads, answer) = (is_read(request.operation()), self.local.call(request));
        let (io, cluster, local) = (self.io.clone(), self.cluster.clone(), self.local.clone());
        Box::pin(async move {
            let answer = answer.await;
            let is_behind = cluster.wait_for(local.seen(), &io, io.now() + VIEW_WAIT).await.is_none();
            // The adapter completes a read from the view, where a topic that is yet to come would seem not to exist.
            if only_reads && answer.is_ok() && is_behind {
                let text = "the node has not caught up with the cluster's metadata; retry shortly";
                return Err(ServerError::new(ErrorCode::Unavailable, text));
            }
            answer
        })
    }

    fn call_leaders(&self, request: Request, patience: Duration) -> Pending<(Reply, Vec<NodeId>)> {
        let (leaders, local) = (self.leaders.clone(), self.local.clone());
        Box::pin(async move { leaders.call(request, patience, |node, share| local.call_at(node, share)).await })
    }

    fn throttle_time(&self, operation: Operation) -> Duration {
        self.local.limiter(operation).map_or(Duration::ZERO, |limiter| limiter.debt(self.io.now()))
    }

    fn audit_denial(&self, operation: Operation, what: String) {
        if let Some(user) = self.view().access.user(self.user) {
            self.audit.record_denial(&user.name, operation, &what, self.io.now());
        }
    }

    fn watch(&self) -> Box<dyn PartitionWatch> {
        Box::new(self.watches.open())
    }

    fn reserve(&self, user: UserId) -> Box<dyn Reservation> {
        Box::new(self.sessions.reserve(user))
    }

    fn view(&self) -> Rc<View> {
        self.cluster.current().expect("a connection is admitted only once the view is current")
    }

    fn is_alive(&self, node: NodeId) -> bool {
        self.leaders.is_alive(node)
    }

    fn leadership(&self, group: ConsensusGroupId) -> Option<Leadership> {
        self.leaders.leadership(group)
    }

    fn is_offline(&self, partition: &Partition) -> bool {
        self.leaders.is_offline(partition)
    }

    fn is_well_connected(&self, node: NodeId) -> bool {
        self.cluster.is_well_connected(node, self.io.now())
    }

    fn client_address(&self) -> Option<IpAddr> {
        self.address
    }

    fn now(&self) -> Duration {
        self.io.now()
    }

    fn sleep_until(&self, deadline: Duration) -> Pending<()> {
        let io = self.io.clone();
        Box::pin(async move { io.sleep_until(deadline).await })
    }

    fn random(&self) -> u64 {
        self.io.random()
    }
}
