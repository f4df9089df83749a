//! Cutting a request that names many partitions into one for each shard, and joining the answers.

use std::collections::BTreeMap;
use std::mem;

use crate::messages::{Outcomes, PartitionCall};
use crate::{ConsensusGroupId, ErrorCode, Reply, Request, ServerError, ShardId};

pub(crate) fn groups<C: PartitionCall>(call: &C) -> Vec<ConsensusGroupId> {
    call.parts().iter().map(|part| part.group).collect()
}

pub(crate) fn split<C: PartitionCall>(mut call: C, owners: &[ShardId]) -> BTreeMap<ShardId, Request> {
    let parts = mem::take(call.parts_mut());
    assert_eq!(parts.len(), owners.len(), "every partition needs an owner");
    let mut calls = BTreeMap::new();
    for (part, owner) in parts.into_iter().zip(owners) {
        calls.entry(*owner).or_insert_with(|| call.clone()).parts_mut().push(part);
    }
    calls.into_iter().map(|(shard, call)| (shard, call.into())).collect()
}

pub(crate) fn join<C: PartitionCall>(
    owners: &[ShardId],
    answers: BTreeMap<ShardId, Result<Reply, ServerError>>,
) -> Reply {
    let unwrap = |reply| C::unwrap(reply).map(|outcomes| outcomes.partitions).unwrap_or_default().into_iter();
    let mut answers: BTreeMap<_, _> = answers.into_iter().map(|(shard, answer)| (shard, answer.map(unwrap))).collect();
    let partitions = owners.iter().map(|owner| {
        let outcome = match answers.get_mut(owner) {
            Some(Ok(outcomes)) => outcomes.next(),
            Some(Err(error)) => Some(Err(error.clone())),
            None => None,
        };
        outcome.unwrap_or_else(|| Err(ServerError::new(ErrorCode::OutcomeUnknown, "a shard gave no answer; retry")))
    });
    C::wrap(Outcomes { partitions: partitions.collect() })
}
