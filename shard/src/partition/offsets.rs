//! Requests about offsets: a partition's range, committed offsets and lag, searches, and trims.

use corelog_protocol::messages::{
    DescribePartitions, FetchOffsets, FindOffsets, FoundOffset, OffsetSpec, Outcomes, Part, PartitionLag,
    PartitionReport, ReadLag, ReadOffsets, Trim,
};
use corelog_protocol::{ConsensusGroupId, Reply};
use corelog_runtime::Io;

use super::lookups::{LookupTarget, Lookups};
use super::replica::HostedPartition;
use super::replicas::{LedPartition, Scope};
use super::replies::{PendingRead, Waiter};
use super::time_search::TimeSearch;
use crate::context::Origin;

pub(super) fn describe<I: Io>(origin: Origin, call: DescribePartitions, scope: &mut Scope<I>) {
    let report = |LedPartition { hosted, .. }: LedPartition| {
        let mut in_sync: Vec<_> = hosted.raft.in_sync().map(|member| member.node).collect();
        in_sync.sort();
        let state = &hosted.machine.state;
        let (base, last) = (hosted.raft.base().index.0, hosted.raft.last().0);
        let held = hosted.raft.learners().map(|(_, held)| held.0.saturating_sub(base)).min();
        let copied = held.map(|held| (u128::from(held) * 100 / u128::from((last - base).max(1))) as u8);
        PartitionReport { term: hosted.raft.term(), start: state.start(), end: state.end(), in_sync, copied }
    };
    let partitions = call.partitions.iter().map(|part| scope.served(part.group).map(report)).collect();
    scope.ctx.answers.push(origin, Ok(Reply::DescribePartitions(Outcomes { partitions })));
}

pub(super) fn read_lag<I: Io>(origin: Origin, call: ReadLag, scope: &mut Scope<I>) {
    let lag = |LedPartition { hosted, .. }: LedPartition| {
        let progress = hosted.machine.state.progress(call.consumer_group);
        PartitionLag { records: hosted.machine.state.records_from(progress.committed.unwrap_or_default()), progress }
    };
    let partitions = call.partitions.iter().map(|part| scope.served(part.group).map(lag)).collect();
    scope.ctx.answers.push(origin, Ok(Reply::ReadLag(Outcomes { partitions })));
}

pub(super) fn fetch_offsets<I: Io>(origin: Origin, call: FetchOffsets, scope: &mut Scope<I>) {
    for (&Part { group, .. }, part) in call.partitions.iter().zip(scope.replicas.replies.read.open(origin, &call)) {
        answer_once_confirmed(group, Waiter::Read(part, call.consumer_group), scope);
    }
}

pub(super) fn read_offsets<I: Io>(origin: Origin, call: ReadOffsets, scope: &mut Scope<I>) {
    let parts = scope.replicas.replies.committed.open(origin, &call);
    for (&Part { group, .. }, part) in call.partitions.iter().zip(parts) {
        answer_once_confirmed(group, Waiter::Committed(part, call.consumer_group), scope);
    }
}

fn answer_once_confirmed<I: Io>(group: ConsensusGroupId, waiter: Waiter, scope: &mut Scope<I>) {
    match scope.served(group) {
        Ok(_) => scope.confirm(group, PendingRead::Outcome(waiter, Ok(()))),
        Err(error) => scope.refuse(waiter, error),
    }
}

pub(super) fn find_offsets<I: Io>(lookups: &mut Lookups, origin: Origin, call: FindOffsets, scope: &mut Scope<I>) {
    for (&Part { group, ask }, part) in call.partitions.iter().zip(scope.replicas.replies.find.open(origin, &call)) {
        match (scope.served(group), ask) {
            (Err(error), _) => scope.replicas.replies.find.put(part, Err(error), &mut scope.ctx.answers),
            // Every leader gives the same answer, and lag monitors ask for it.
            (Ok(served), OffsetSpec::Offset(offset)) if served.hosted.machine.state.readable(offset).is_ok() => {
                lookups.push(group, part, LookupTarget::Age(offset));
            }
            (Ok(_), _) => scope.confirm(group, PendingRead::Find(part, ask)),
        }
    }
}

/// The answer to a `FindOffsets` whose ReadIndex is confirmed, or else what to search the log for.
pub(super) fn find_in_state(hosted: &HostedPartition, spec: OffsetSpec) -> Result<FoundOffset, LookupTarget> {
    let (state, raft) = (&hosted.machine.state, &hosted.raft);
    let found = |offset| FoundOffset { offset, ..FoundOffset::default() };
    match spec {
        OffsetSpec::Start => {
            let in_history = state.history().filter(|it| state.start() < it.end).map(|it| it.term_at(state.start()));
            let term = in_history.or(raft.term_at(raft.base().index.next())).unwrap_or(raft.term());
            Ok(FoundOffset { term: Some(term), ..found(state.start()) })
        }
        OffsetSpec::End => Ok(found(state.end())),
        OffsetSpec::Offset(offset) => Err(LookupTarget::Age(offset.clamp(state.start(), state.end()))),
        OffsetSpec::Time(time) => Err(LookupTarget::Time(TimeSearch::first_from(time, hosted))),
        OffsetSpec::MaxTime => Err(LookupTarget::Time(TimeSearch::largest(hosted))),
        OffsetSpec::AfterTerm(term) => {
            let in_history = state.history().and_then(|history| history.end_of_term(term));
            in_history.map(|offset| found(offset.max(state.start()))).ok_or(LookupTarget::AfterTerm(term))
        }
    }
}

pub(super) fn trim<I: Io>(lookups: &mut Lookups, origin: Origin, call: Trim, scope: &mut Scope<I>) {
    let parts = scope.replicas.replies.trim.open(origin, &call);
    for (&Part { group, ask: start }, part) in call.partitions.iter().zip(parts) {
        match scope.served(group).map(|served| &served.hosted.machine.state) {
            Ok(state) if state.start() < start && start <= state.end() => {
                lookups.push(group, part, LookupTarget::Trim(start));
            }
            Ok(_) => scope.confirm(group, PendingRead::Trim(part, start)),
            Err(error) => scope.replicas.replies.trim.put(part, Err(error), &mut scope.ctx.answers),
        }
    }
}
