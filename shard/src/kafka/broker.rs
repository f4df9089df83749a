//! The shard, as the adapter asks things of it.

use std::rc::Rc;
use std::time::Duration;

use corelog_kafka::{Broker, Pending};
use corelog_metadata::View;
use corelog_protocol::{ErrorCode, NodeId, Plane, Reply, Request, ServerError};
use corelog_runtime::Io;

use crate::call::is_read;
use crate::clients::{Desk, Line};

/// How long an answer of the metadata leader is held back for the shard's own view, and how often that is looked at.
const VIEW_WAIT: Duration = Duration::from_secs(1);
const VIEW_CHECK: Duration = Duration::from_millis(1);

pub(super) struct ShardBroker<I> {
    pub io: I,
    pub desk: Desk,
    pub line: Rc<Line>,
}

impl<I: Io> Broker for ShardBroker<I> {
    fn call(&self, node: NodeId, request: Request) -> Pending<Result<Reply, ServerError>> {
        if request.operation().plane() != Plane::Metadata {
            return Box::pin(self.line.call_at(node, request));
        }
        let (only_reads, answer) = (is_read(request.operation()), self.line.call(request));
        let (io, desk, line) = (self.io.clone(), self.desk.clone(), self.line.clone());
        Box::pin(async move {
            let answer = answer.await;
            let (seen, deadline) = (line.seen(), io.now() + VIEW_WAIT);
            let is_behind = || desk.view().is_some_and(|view| view.revision() < seen);
            while is_behind() && io.now() < deadline {
                io.sleep_until(io.now() + VIEW_CHECK).await;
            }
            // The adapter completes a read from the view, where a topic that is yet to come would seem not to exist.
            if only_reads && answer.is_ok() && is_behind() {
                let text = "the node has not caught up with the cluster's metadata; retry shortly";
                return Err(ServerError::new(ErrorCode::Unavailable, text));
            }
            answer
        })
    }

    fn view(&self) -> Rc<View> {
        self.desk.view().expect("a connection is admitted only once the view is current")
    }

    fn is_alive(&self, node: NodeId) -> bool {
        self.desk.is_linked(node)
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
