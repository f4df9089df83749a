//! Requests whose partitions answer one by one.

use std::collections::BTreeMap;

use corelog_partition::Partition;
use corelog_protocol::messages::{
    AcceptLoss, Claim, Commit, Done, FetchOffsets, FindOffsets, OffsetSpec, Outcomes, PartitionCall, Produce, Produced,
    Trim, Trimmed,
};
use corelog_protocol::{ConsumerGroupId, Offset, ServerError};

use crate::context::{Answers, Origin};

/// One partition's place in a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct ReplyPart {
    request: u64,
    position: usize,
}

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
    /// Opens a request of one partition or more, and yields their places.
    pub fn open(&mut self, origin: Origin, call: &C) -> impl Iterator<Item = ReplyPart> + use<C> {
        let (request, missing) = (self.next, call.parts().len());
        assert!(missing > 0, "the router answers a request that names no partition");
        self.next += 1;
        self.open.insert(request, PendingReply { origin, outcomes: (0..missing).map(|_| None).collect(), missing });
        (0..missing).map(move |position| ReplyPart { request, position })
    }

    /// Notes an outcome, and answers the request with its last one.
    pub fn put(&mut self, reply_part: ReplyPart, outcome: Result<C::Outcome, ServerError>, answers: &mut Answers) {
        let open = self.open.get_mut(&reply_part.request).expect("a request stays open until its last outcome");
        assert!(open.outcomes[reply_part.position].replace(outcome).is_none(), "a partition has answered twice");
        open.missing -= 1;
        if open.missing == 0
            && let Some(PendingReply { origin, outcomes, .. }) = self.open.remove(&reply_part.request)
        {
            answers.push(origin, Ok(C::wrap(Outcomes { partitions: outcomes.into_iter().flatten().collect() })));
        }
    }
}

/// A place that waits for an entry to be applied, or for its leader to be confirmed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Waiter {
    Produce(ReplyPart, Offset),
    Claim(ReplyPart, ConsumerGroupId),
    Read(ReplyPart, ConsumerGroupId),
    Commit(ReplyPart),
    Trim(ReplyPart),
}

#[derive(Default)]
pub(super) struct Replies {
    pub produce: PendingReplies<Produce>,
    pub claim: PendingReplies<Claim>,
    pub read: PendingReplies<FetchOffsets>,
    pub commit: PendingReplies<Commit>,
    pub trim: PendingReplies<Trim>,
    pub loss: PendingReplies<AcceptLoss>,
    pub find: PendingReplies<FindOffsets>,
}

impl Replies {
    /// Answers a waiter from the state just after its entry, or with an error.
    pub fn resolve(&mut self, waiter: Waiter, state: Result<&Partition, ServerError>, answers: &mut Answers) {
        match waiter {
            Waiter::Produce(reply_part, offset) => {
                self.produce.put(reply_part, state.map(|_| Produced { offset }), answers)
            }
            Waiter::Claim(reply_part, group) => {
                self.claim.put(reply_part, state.map(|state| state.progress(group)), answers)
            }
            Waiter::Read(reply_part, group) => {
                self.read.put(reply_part, state.map(|state| state.progress(group)), answers)
            }
            Waiter::Commit(reply_part) => self.commit.put(reply_part, state.map(|_| Done {}), answers),
            Waiter::Trim(reply_part) => {
                self.trim.put(reply_part, state.map(|state| Trimmed { start: state.start() }), answers)
            }
        }
    }
}

/// What waits for the leader to be confirmed.
pub(super) enum FreshRead {
    /// An outcome that was found without an entry.
    Outcome(Waiter, Result<(), ServerError>),
    Find(ReplyPart, OffsetSpec),
    /// A trim that may change nothing.
    Trim(ReplyPart, Offset),
    /// A fetch, and the position in it of a partition whose offset lies beyond the end.
    BeyondEnd(u64, usize),
}
