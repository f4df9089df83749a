//! Calling the leaders of partitions, on whichever node they are, and following leaders that move.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use corelog_kafka::Leadership;
use corelog_metadata::Partition;
use corelog_protocol::{ConsensusGroupId, NodeId, Reply, Request, ServerError};
use corelog_runtime::Io;

use crate::context::ClusterWatch;
use crate::shared::NodeShared;

/// This many attempts follow each other without a pause: a guess, the node that it names, and one more.
const EAGER_ATTEMPTS: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Finds partition leaders for the tasks of one shard.
pub(crate) struct LeaderRouter<I> {
    io: I,
    shared: Arc<NodeShared>,
    cluster: ClusterWatch,
}

impl<I: Io> LeaderRouter<I> {
    pub fn new(io: I, shared: Arc<NodeShared>, cluster: ClusterWatch) -> Self {
        Self { io, shared, cluster }
    }

    pub fn leadership(&self, group: ConsensusGroupId) -> Option<Leadership> {
        self.shared.leaders.read().leadership(group)
    }

    /// Whether a node is this one, or is reached over a link or through a relay.
    pub fn is_alive(&self, node: NodeId) -> bool {
        self.shared.leaders.read().alive.contains_key(&node)
    }

    pub fn is_offline(&self, partition: &Partition) -> bool {
        self.shared.leaders.read().is_offline(partition)
    }

    /// Sends each part of a request of the partition plane to its leader through `send`, and retries for `patience`.
    /// Returns the reply, and the node that gave each outcome. A part may be sent twice, so that must do no harm.
    pub async fn call<F: Future<Output = Result<Reply, ServerError>>>(
        &self,
        mut request: Request,
        patience: Duration,
        send: impl Fn(NodeId, Request) -> F,
    ) -> (Reply, Vec<NodeId>) {
        let (deadline, groups) = (self.io.now() + patience, request.groups());
        let mut nodes: Vec<_> = groups.iter().map(|group| self.first_guess(*group)).collect();
        let mut reply = attempt(request.clone(), &nodes, &send).await;
        for attempts in 1.. {
            let may_retry = attempts < EAGER_ATTEMPTS || self.io.now() < deadline;
            let (mut positions, mut targets) = (Vec::new(), Vec::new());
            reply.for_each_refusal(|position, error| {
                if may_retry && error.code.is_retriable() {
                    nodes[position] = self.next_guess(groups[position], nodes[position], error);
                    positions.push(position);
                    targets.push(nodes[position]);
                }
            });
            if positions.is_empty() {
                break;
            }
            if attempts >= EAGER_ATTEMPTS {
                self.io.sleep_until(self.io.now() + RETRY_PAUSE).await;
            }
            reply.replace_outcomes(&positions, attempt(request.select(&positions), &targets, &send).await);
        }
        (reply, nodes)
    }

    fn first_guess(&self, group: ConsensusGroupId) -> NodeId {
        let preferred = || self.cluster.view().partition(group).map_or(self.shared.config.node, Partition::preferred);
        self.leadership(group).and_then(|known| known.leader).unwrap_or_else(preferred)
    }

    /// The leader that the error names, or else the next live replica after the one that was asked.
    fn next_guess(&self, group: ConsensusGroupId, asked: NodeId, error: &ServerError) -> NodeId {
        let (view, named) = (self.cluster.view(), error.leader.as_ref().map(|leader| leader.node));
        let replicas = view.partition(group).map_or(&[][..], |partition| &partition.replicas);
        let nodes = replicas.iter().map(|replica| replica.node);
        let later = nodes.clone().skip_while(|node| *node != asked).skip(1);
        named.into_iter().chain(later).chain(nodes).find(|node| self.is_alive(*node)).unwrap_or(asked)
    }
}

/// Sends each part to its node, in requests that keep to the limit, and joins the answers.
async fn attempt<F: Future<Output = Result<Reply, ServerError>>>(
    request: Request,
    nodes: &[NodeId],
    send: impl Fn(NodeId, Request) -> F,
) -> Reply {
    let mut counts = BTreeMap::<NodeId, usize>::new();
    let share_of = |node: &NodeId| {
        let count = counts.entry(*node).or_default();
        *count += 1;
        (*node, (*count - 1) / request.operation().partition_limit())
    };
    let (operation, owners) = (request.operation(), Vec::from_iter(nodes.iter().map(share_of)));
    let sent: Vec<_> =
        request.scatter(&owners).into_iter().map(|(owner, share)| (owner, send(owner.0, share))).collect();
    let mut answers = BTreeMap::new();
    for (owner, answer) in sent {
        answers.insert(owner, answer.await);
    }
    Reply::gather(operation, &owners, answers).expect("only the partition plane has leaders")
}
