//! Cutting a request that names many partitions into one for each shard, and joining the answers.

use std::collections::BTreeMap;
use std::mem;

use crate::messages::{Outcomes, PartitionCall};
use crate::{ConsensusGroupId, ErrorCode, Reply, Request, ServerError};

pub(crate) fn groups<C: PartitionCall>(call: &C) -> Vec<ConsensusGroupId> {
    call.parts().iter().map(|part| part.group).collect()
}

pub(crate) fn split<C: PartitionCall, K: Copy + Ord>(mut call: C, owners: &[K]) -> BTreeMap<K, Request> {
    let parts = mem::take(call.parts_mut());
    assert_eq!(parts.len(), owners.len(), "every partition needs an owner");
    let mut calls = BTreeMap::new();
    for (part, owner) in parts.into_iter().zip(owners) {
        calls.entry(*owner).or_insert_with(|| call.clone()).parts_mut().push(part);
    }
    calls.into_iter().map(|(shard, call)| (shard, call.into())).collect()
}

pub(crate) fn join<C: PartitionCall, K: Ord>(owners: &[K], answers: BTreeMap<K, Result<Reply, ServerError>>) -> Reply {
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

pub(crate) fn select<C: PartitionCall<Ask: Clone>>(call: &mut C, positions: &[usize]) -> Request {
    let parts = mem::take(call.parts_mut());
    let mut share = call.clone();
    share.parts_mut().extend(positions.iter().map(|position| parts[*position].clone()));
    *call.parts_mut() = parts;
    share.into()
}

pub(crate) fn for_each_refusal<T>(outcomes: &Outcomes<T>, mut visit: impl FnMut(usize, &ServerError)) {
    for (position, outcome) in outcomes.partitions.iter().enumerate() {
        outcome.as_ref().err().into_iter().for_each(|error| visit(position, error));
    }
}

pub(crate) fn replace<C: PartitionCall>(outcomes: &mut Outcomes<C::Outcome>, positions: &[usize], share: Reply) {
    let replacements = C::unwrap(share).into_iter().flat_map(|share| share.partitions);
    positions.iter().zip(replacements).for_each(|(position, outcome)| outcomes.partitions[*position] = outcome);
}
