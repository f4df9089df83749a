//! Reaching the leaders of partitions, on whichever node they are.

use std::time::Duration;

use corelog_protocol::messages::{Part, PartitionCall};
use corelog_protocol::{ErrorCode, NodeId, ServerError, limits};

use crate::Context;
use crate::context::RETRY_TIMEOUT;

/// One partition's answer to a call.
type Outcome<C> = Result<<C as PartitionCall>::Outcome, ServerError>;

impl Context {
    /// Sends each part of a request to its partition's leader, and follows leaders that move, for a few seconds.
    /// The outcomes are in the order of the parts. A part may be sent twice, so that must do no harm.
    pub(crate) async fn at_leaders<C: PartitionCall>(&self, call: C) -> Vec<Outcome<C>> {
        self.seek_leaders(call, RETRY_TIMEOUT).await.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Like [`Context::at_leaders`], and tells which node gave each outcome.
    pub(crate) async fn seek_leaders<C: PartitionCall>(&self, call: C, timeout: Duration) -> Vec<(NodeId, Outcome<C>)> {
        let (reply, nodes) = self.broker.call_leaders(call.into(), timeout).await;
        nodes.into_iter().zip(C::unwrap(reply).expect("the host has made the reply").partitions).collect()
    }

    /// Queues `parts` at once, in as many copies of the empty `call` as they need. Yields one outcome for each.
    pub(crate) fn call_in_shares<C: PartitionCall>(
        &self,
        call: &C,
        parts: Vec<Part<C::Ask>>,
    ) -> impl Future<Output = Vec<Outcome<C>>> + use<C> {
        let (mut parts, mut asked) = (parts.into_iter(), Vec::new());
        while parts.len() > 0 {
            let mut share = call.clone();
            share.parts_mut().extend(parts.by_ref().take(limits::PARTITIONS_PER_REQUEST));
            asked.push((share.parts().len(), self.call(share)));
        }
        async {
            let mut outcomes = Vec::new();
            for (count, answer) in asked {
                let error = match answer.await {
                    Ok(reply) if reply.partitions.len() == count => {
                        outcomes.extend(reply.partitions);
                        continue;
                    }
                    Ok(_) => ServerError::new(ErrorCode::OutcomeUnknown, "a node left partitions unanswered; retry"),
                    Err(error) => error,
                };
                outcomes.extend((0..count).map(|_| Err(error.clone())));
            }
            outcomes
        }
    }
}
