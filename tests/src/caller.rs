//! Raw requests that are retried until a node serves them.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use corelog_protocol::messages::{DescribeTopic, PartitionCall, Placement};
use corelog_protocol::{Call, ROOT_USER, Revision, ServerError};
use corelog_runtime::sim::SimIo;

use crate::{Wire, password_of, sleep, within};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Sends each attempt on a new [`Wire`], to one node after another, for as long as it takes. It logs in as root
/// where a login is needed.
///
/// Clones share the latest revision seen. A long poll must wait for less than two seconds.
#[derive(Clone)]
pub struct Caller {
    io: SimIo,
    addresses: Rc<[String]>,
    /// The node that served last, and is tried first.
    favourite: Cell<usize>,
    seen: Rc<Cell<Revision>>,
}

impl Caller {
    pub(crate) fn new(io: SimIo, addresses: Rc<[String]>) -> Self {
        Self { io, addresses, favourite: Cell::new(0), seen: Rc::default() }
    }

    /// The reply to a request of the metadata plane, or a refusal that a retry would not change.
    pub async fn call<C: Call + Clone>(&self, request: C) -> Result<C::Reply, ServerError> {
        self.retry(request, Ok).await
    }

    /// The same for a request that names one partition, from that partition's leader.
    pub async fn ask<C: PartitionCall>(&self, request: C) -> Result<C::Outcome, ServerError> {
        assert_eq!(request.parts().len(), 1, "partitions may have different leaders, so ask one at a time");
        self.retry(request, |mut outcomes| outcomes.partitions.pop().expect("each partition has an outcome")).await
    }

    /// Where the partitions of a topic are.
    pub async fn placements(&self, topic: &str) -> Result<Vec<Placement>, ServerError> {
        let description = self.call(DescribeTopic { name: topic.parse()?, known: Revision(0) }).await?;
        Ok(description.partitions.expect("a caller that knows nothing is told all"))
    }

    /// The node that gave the last answer.
    pub fn served_by(&self) -> u32 {
        self.favourite.get() as u32 + 1
    }

    /// The latest revision of any answer.
    pub fn seen(&self) -> Revision {
        self.seen.get()
    }

    async fn retry<C: Call + Clone, T>(
        &self,
        request: C,
        open: impl Fn(C::Reply) -> Result<T, ServerError>,
    ) -> Result<T, ServerError> {
        let mut node = self.favourite.get();
        loop {
            let answer = within(&self.io, ATTEMPT_TIMEOUT, self.attempt(node, request.clone())).await.flatten();
            let next = (node + 1) % self.addresses.len();
            node = match answer.map(|answer| answer.and_then(&open)) {
                Some(Err(error)) if error.code.is_retriable() => {
                    let hinted = |address: &String| error.leader.as_ref().is_some_and(|it| it.address == *address);
                    self.addresses.iter().position(hinted).unwrap_or(next)
                }
                Some(result) => {
                    self.favourite.set(node);
                    return result;
                }
                None => next,
            };
            sleep(&self.io, RETRY_PAUSE).await;
        }
    }

    async fn attempt<C: Call>(&self, node: usize, request: C) -> Option<Result<C::Reply, ServerError>> {
        let (mut wire, welcome) = Wire::connect(&self.io, &self.addresses[node], None).await.ok()?;
        wire.seen = self.seen.get();
        if welcome.needs_login
            && let Err(error) = wire.log_in(ROOT_USER, &password_of(ROOT_USER)).await.ok()?
        {
            return Some(Err(error));
        }
        let answer = wire.try_call(request).await.ok()?;
        self.seen.set(self.seen.get().max(wire.seen));
        Some(answer)
    }
}
