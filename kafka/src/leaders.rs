//! Reaching the leaders of partitions, on whichever node they are.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use corelog_metadata::{Partition, View};
use corelog_protocol::messages::{Part, PartitionCall};
use corelog_protocol::{ConsensusGroupId, ErrorCode, NodeId, ServerError, limits};

use crate::Context;
use crate::context::{PATIENCE, RETRY_PAUSE};

/// This many attempts follow each other without a pause: a guess, the node that it names, and one more.
const EAGER_ROUNDS: usize = 3;

/// The leaders last found that are not their partition's preferred one. Usually there are none.
#[derive(Debug, Default)]
pub(crate) struct Leaders(RefCell<BTreeMap<ConsensusGroupId, NodeId>>);

impl Leaders {
    fn guess(&self, partition: &Partition) -> NodeId {
        self.0.borrow().get(&partition.group).copied().unwrap_or_else(|| partition.preferred())
    }

    fn note(&self, view: &View, group: ConsensusGroupId, leader: NodeId) {
        let mut found = self.0.borrow_mut();
        if view.partition(group).is_none_or(|partition| partition.preferred() == leader) {
            found.remove(&group);
        } else if found.insert(group, leader).is_none() && found.len() as u64 > 2 * view.partition_count() {
            found.retain(|group, _| view.partition(*group).is_some());
        }
    }
}

impl Context {
    /// Sends each part of a request to its partition's leader, and follows leaders that move, for a few seconds.
    /// The outcomes are in the order of the parts. A part may be sent twice, so that must do no harm.
    pub async fn at_leaders<C>(&self, call: C) -> Vec<Result<C::Outcome, ServerError>>
    where
        C: PartitionCall<Ask: Clone>,
    {
        self.seek_leaders(call, PATIENCE).await.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// Like [`Context::at_leaders`], and tells which node gave each outcome.
    pub(crate) async fn seek_leaders<C>(
        &self,
        mut call: C,
        patience: Duration,
    ) -> Vec<(NodeId, Result<C::Outcome, ServerError>)>
    where
        C: PartitionCall<Ask: Clone>,
    {
        let (deadline, parts) = (self.now() + patience, mem::take(call.parts_mut()));
        let mut outcomes: Vec<_> = parts.iter().map(|_| None).collect();
        let mut open = BTreeMap::<NodeId, Vec<usize>>::new();
        let view = self.view();
        for (position, part) in parts.iter().enumerate() {
            let guess = view.partition(part.group).map_or(self.node(), |known| self.shared.leaders.guess(known));
            open.entry(guess).or_default().push(position);
        }
        for round in 1.. {
            let ask = |(node, positions): (NodeId, Vec<usize>)| {
                let share = positions.iter().map(|position| parts[*position].clone()).collect();
                let answer = self.ask_node(node, &call, share);
                (node, positions, answer)
            };
            let asked: Vec<_> = mem::take(&mut open).into_iter().map(ask).collect();
            for (node, positions, answer) in asked {
                let (answer, view) = (answer.await, self.view());
                let may_retry = round < EAGER_ROUNDS || self.now() < deadline;
                for (position, outcome) in positions.into_iter().zip(answer) {
                    let group = parts[position].group;
                    match &outcome {
                        Ok(_) => self.shared.leaders.note(&view, group, node),
                        Err(error) if error.code.is_retriable() && may_retry => {
                            open.entry(self.next_guess(&view, group, node, error)).or_default().push(position);
                        }
                        Err(_) => {}
                    }
                    outcomes[position] = Some((node, outcome));
                }
            }
            if open.is_empty() {
                break;
            }
            if round >= EAGER_ROUNDS {
                self.sleep(RETRY_PAUSE).await;
            }
        }
        outcomes.into_iter().map(|outcome| outcome.expect("every part is asked at least once")).collect()
    }

    /// Queues `parts` at once, in as many copies of the empty `call` as they need. Yields one outcome for each.
    pub(crate) fn ask_node<C: PartitionCall>(
        &self,
        node: NodeId,
        call: &C,
        parts: Vec<Part<C::Ask>>,
    ) -> impl Future<Output = Vec<Result<C::Outcome, ServerError>>> + use<C> {
        let (mut parts, mut asked) = (parts.into_iter(), Vec::new());
        while parts.len() > 0 {
            let mut share = call.clone();
            share.parts_mut().extend(parts.by_ref().take(limits::PARTITIONS_PER_REQUEST));
            asked.push((share.parts().len(), self.call_at(node, share)));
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

    /// The leader that the error names, or else the next live replica after the one that was asked.
    fn next_guess(&self, view: &View, group: ConsensusGroupId, asked: NodeId, error: &ServerError) -> NodeId {
        let named = error.leader.as_ref().map(|leader| leader.node);
        let replicas = view.partition(group).map_or(&[][..], |partition| &partition.replicas);
        let nodes = replicas.iter().map(|replica| replica.node);
        let later = nodes.clone().skip_while(|node| *node != asked).skip(1);
        named.into_iter().chain(later).chain(nodes).find(|node| self.is_alive(*node)).unwrap_or(asked)
    }
}
