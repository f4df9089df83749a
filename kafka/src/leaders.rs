//! Reaching the leaders of partitions, on whichever node they are.

use std::time::Duration;

use corelog_protocol::messages::{Part, PartitionCall};
use corelog_protocol::{ConsensusGroupId, ErrorCode, NodeId, ServerError, limits};
use kafka_protocol::ResponseError as Kafka;
use kafka_protocol::messages::produce_response::{NodeEndpoint, PartitionProduceResponse};

use crate::Context;
use crate::context::{Endpoint, RETRY_TIMEOUT};

/// One partition's answer to a call.
type Outcome<C> = Result<<C as PartitionCall>::Outcome, ServerError>;

/// Where a client that was refused finds a partition's leader, without asking for the metadata again.
pub(crate) struct LeaderHint {
    pub epoch: i32,
    pub endpoint: Endpoint,
}

impl LeaderHint {
    /// Enters the leader in a partition's reply, and once among the `leaders` of the whole reply.
    pub fn tell_producer(self, response: &mut PartitionProduceResponse, leaders: &mut Vec<NodeEndpoint>) {
        let Endpoint { id, host, port, rack } = self.endpoint;
        (response.current_leader.leader_id, response.current_leader.leader_epoch) = (id, self.epoch);
        if leaders.iter().all(|leader| leader.node_id != id) {
            leaders.push(NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack));
        }
    }
}

impl Context {
    /// The hint that goes with a partition's error `code`. A client follows it without a pause, so a leader that is
    /// merely busy does not name itself.
    pub(crate) fn leader_hint(&self, group: ConsensusGroupId, code: i16) -> Option<LeaderHint> {
        let is_fenced = code == Kafka::FencedLeaderEpoch.code();
        let known =
            (is_fenced || code == Kafka::NotLeaderOrFollower.code()).then(|| self.broker.leadership(group))??;
        let leader = known.leader.filter(|leader| is_fenced || *leader != self.node())?;
        Some(LeaderHint { epoch: known.term.0 as i32, endpoint: Endpoint::of(self.view().node(leader)?)? })
    }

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
