//! Assembling the replies to requests whose partitions answer one by one.

use std::collections::BTreeMap;

use corelog_partition::Partition;
use corelog_protocol::messages::{
    AcceptLoss, Claim, Commit, Done, FetchOffsets, FindOffsets, Get, OffsetSpec, Outcomes, PartitionCall, Produce,
    ProduceAt, Produced, ReadOffsets, StoreOffsets, Trim, Trimmed,
};
use corelog_protocol::{ConsumerGroupId, Offset, ServerError, Timestamp};

use super::keys::Question;
use crate::context::{Answers, Origin};

/// Names one partition's outcome in a pending reply.
#[derive(Clone, Copy, Debug)]
pub(super) struct ReplyPart {
    request: u64,
    position: usize,
}

/// The incomplete replies of one operation.
pub(super) struct PendingReplies<C: PartitionCall> {
    open: BTreeMap<u64, PendingReply<C::Outcome>>,
    next: u64,
}

struct PendingReply<T> {
    origin: Origin,
    outcomes: Vec<Option<Result<T, ServerError>>>,
    missing: usize,
}

impl<C: PartitionCall> Default for PendingReplies<C> {
    fn default() -> Self {
        Self { open: BTreeMap::new(), next: 0 }
    }
}

impl<C: PartitionCall> PendingReplies<C> {
    /// Opens a request of one partition or more, and yields a part for each.
    pub fn open(&mut self, origin: Origin, call: &C) -> impl Iterator<Item = ReplyPart> + use<C> {
        let (request, missing) = (self.next, call.parts().len());
        assert!(missing > 0, "the router answers a request that names no partition");
        self.next += 1;
        self.open.insert(request, PendingReply { origin, outcomes: (0..missing).map(|_| None).collect(), missing });
        (0..missing).map(move |position| ReplyPart { request, position })
    }

    /// Notes an outcome, and answers the request if that was the last.
    pub fn put(&mut self, part: ReplyPart, outcome: Result<C::Outcome, ServerError>, answers: &mut Answers) {
        let open = self.open.get_mut(&part.request).expect("a request stays open until its last outcome");
        assert!(open.outcomes[part.position].replace(outcome).is_none(), "a partition has answered twice");
        open.missing -= 1;
        if open.missing == 0
            && let Some(PendingReply { origin, outcomes, .. }) = self.open.remove(&part.request)
        {
            answers.push(origin, Ok(C::wrap(Outcomes { partitions: outcomes.into_iter().flatten().collect() })));
        }
    }
}

/// A part of a reply that waits for an entry to be applied, or for its leader to be confirmed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Waiter {
    /// With the batch's offset, and the time that the leader has just given its records.
    Produce(ProducePart, Offset, Option<Timestamp>),
    Claim(ReplyPart, ConsumerGroupId),
    Read(ReplyPart, ConsumerGroupId),
    Commit(ReplyPart),
    Store(ReplyPart, ConsumerGroupId),
    Committed(ReplyPart, ConsumerGroupId),
    Trim(ReplyPart),
}

/// A part of the reply to either request that brings a batch.
#[derive(Clone, Copy, Debug)]
pub(super) enum ProducePart {
    Plain(ReplyPart),
    /// With the offset that the batch must get.
    Conditional(ReplyPart, Offset),
}

#[derive(Default)]
pub(super) struct Replies {
    pub produce_at: PendingReplies<ProduceAt>,
    pub get: PendingReplies<Get>,
    pub produce: PendingReplies<Produce>,
    pub claim: PendingReplies<Claim>,
    pub read: PendingReplies<FetchOffsets>,
    pub commit: PendingReplies<Commit>,
    pub store: PendingReplies<StoreOffsets>,
    pub committed: PendingReplies<ReadOffsets>,
    pub trim: PendingReplies<Trim>,
    pub loss: PendingReplies<AcceptLoss>,
    pub find: PendingReplies<FindOffsets>,
}

impl Replies {
    /// Answers a waiter from the state just after its entry, or with an error.
    pub fn resolve(&mut self, waiter: Waiter, state: Result<&Partition, ServerError>, answers: &mut Answers) {
        match waiter {
            Waiter::Produce(part, offset, append_time) => {
                let produced = |it: &Partition| Produced {
                    offset,
                    start: it.start(),
                    append_time: append_time.or_else(|| it.append_time(offset)),
                };
                match part {
                    ProducePart::Plain(part) => self.produce.put(part, state.map(produced), answers),
                    ProducePart::Conditional(part, _) => self.produce_at.put(part, state.map(produced), answers),
                }
            }
            Waiter::Claim(part, id) => self.claim.put(part, state.map(|state| state.progress(id)), answers),
            Waiter::Read(part, id) => self.read.put(part, state.map(|state| state.progress(id)), answers),
            Waiter::Commit(part) => self.commit.put(part, state.map(|_| Done {}), answers),
            Waiter::Store(part, _) => self.store.put(part, state.map(|_| Done {}), answers),
            Waiter::Committed(part, id) => self.committed.put(part, state.map(|state| state.committed(id)), answers),
            Waiter::Trim(part) => self.trim.put(part, state.map(|state| Trimmed { start: state.start() }), answers),
        }
    }
}

/// What waits for a ReadIndex round to confirm the leader.
pub(super) enum PendingRead {
    /// An outcome that was found without an entry.
    Outcome(Waiter, Result<(), ServerError>),
    Find(ReplyPart, OffsetSpec),
    Get(Question),
    /// A trim that may change nothing.
    Trim(ReplyPart, Offset),
    /// A fetch, the position in it of a partition, and its offset, which seems to lie beyond the end.
    BeyondEnd(u64, usize, Offset),
}
