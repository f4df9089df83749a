//! Requests whose partitions answer one by one.

use std::collections::BTreeMap;

use corelog_partition::Partition;
use corelog_protocol::messages::{
    AcceptLoss, Claim, Commit, Done, FindOffsets, Outcomes, PartitionCall, Produce, Produced, ReadCommitted, Trim,
    Trimmed,
};
use corelog_protocol::{ConsumerGroupId, Offset, ServerError};

use crate::call::{Answers, Origin};

/// One partition's place in a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    request: u64,
    position: usize,
}

pub(super) struct Tally<C: PartitionCall> {
    open: BTreeMap<u64, Open<C::Outcome>>,
    next: u64,
}

struct Open<T> {
    origin: Origin,
    outcomes: Vec<Option<Result<T, ServerError>>>,
    missing: usize,
}

impl<C: PartitionCall> Default for Tally<C> {
    fn default() -> Self {
        Self { open: BTreeMap::new(), next: 0 }
    }
}

impl<C: PartitionCall> Tally<C> {
    /// Opens a request of one partition or more, and yields their places.
    pub fn open(&mut self, origin: Origin, call: &C) -> impl Iterator<Item = Place> + use<C> {
        let (request, missing) = (self.next, call.parts().len());
        assert!(missing > 0, "the router answers a request that names no partition");
        self.next += 1;
        self.open.insert(request, Open { origin, outcomes: (0..missing).map(|_| None).collect(), missing });
        (0..missing).map(move |position| Place { request, position })
    }

    /// Notes an outcome, and answers the request with its last one.
    pub fn put(&mut self, place: Place, outcome: Result<C::Outcome, ServerError>, answers: &mut Answers) {
        let open = self.open.get_mut(&place.request).expect("a request stays open until its last outcome");
        assert!(open.outcomes[place.position].replace(outcome).is_none(), "a partition has answered twice");
        open.missing -= 1;
        if open.missing == 0
            && let Some(Open { origin, outcomes, .. }) = self.open.remove(&place.request)
        {
            answers.push(origin, Ok(C::wrap(Outcomes { partitions: outcomes.into_iter().flatten().collect() })));
        }
    }
}

/// A place that waits for an entry to be applied, or for its leader to be confirmed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Waiter {
    Produce(Place, Offset),
    Claim(Place, ConsumerGroupId),
    Read(Place, ConsumerGroupId),
    Commit(Place),
    Trim(Place),
}

#[derive(Default)]
pub(super) struct Tallies {
    pub produce: Tally<Produce>,
    pub claim: Tally<Claim>,
    pub read: Tally<ReadCommitted>,
    pub commit: Tally<Commit>,
    pub trim: Tally<Trim>,
    pub loss: Tally<AcceptLoss>,
    pub find: Tally<FindOffsets>,
}

impl Tallies {
    /// Answers a waiter from the state just after its entry, or with an error.
    pub fn resolve(&mut self, waiter: Waiter, state: Result<&Partition, ServerError>, answers: &mut Answers) {
        match waiter {
            Waiter::Produce(place, offset) => self.produce.put(place, state.map(|_| Produced { offset }), answers),
            Waiter::Claim(place, group) => self.claim.put(place, state.map(|state| state.progress(group)), answers),
            Waiter::Read(place, group) => self.read.put(place, state.map(|state| state.progress(group)), answers),
            Waiter::Commit(place) => self.commit.put(place, state.map(|_| Done {}), answers),
            Waiter::Trim(place) => self.trim.put(place, state.map(|state| Trimmed { start: state.start() }), answers),
        }
    }
}
