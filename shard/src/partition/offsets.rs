//! Requests about offsets: a partition's range, committed offsets and lag, searches, and trims.

use corelog_protocol::messages::{
    DescribePartitions, FetchOffsets, FindOffsets, FoundOffset, OffsetSpec, Outcomes, Part, PartitionLag,
    PartitionReport, ReadLag, Trim, Trimmed,
};
use corelog_protocol::{ConsensusGroupId, Offset, Reply};
use corelog_runtime::Io;

use super::lookups::{LookupTarget, Lookups};
use super::replicas::{LedPartition, Scope};
use super::replies::{PendingRead, ReplyPart, Waiter};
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
    let partitions = call.partitions.iter().map(|part| scope.led(part.group).map(report)).collect();
    scope.ctx.answers.push(origin, Ok(Reply::DescribePartitions(Outcomes { partitions })));
}

pub(super) fn read_lag<I: Io>(origin: Origin, call: ReadLag, scope: &mut Scope<I>) {
    let lag = |LedPartition { hosted, .. }: LedPartition| {
        let progress = hosted.machine.state.progress(call.consumer_group);
        PartitionLag { records: hosted.machine.state.records_from(progress.committed.unwrap_or_default()), progress }
    };
    let partitions = call.partitions.iter().map(|part| scope.led(part.group).map(lag)).collect();
    scope.ctx.answers.push(origin, Ok(Reply::ReadLag(Outcomes { partitions })));
}

pub(super) fn fetch_offsets<I: Io>(origin: Origin, call: FetchOffsets, scope: &mut Scope<I>) {
    for (&Part { group, .. }, part) in call.partitions.iter().zip(scope.replicas.replies.read.open(origin, &call)) {
        let read = PendingRead::Outcome(Waiter::Read(part, call.consumer_group), Ok(()));
        match scope.led(group) {
            Ok(_) => scope.confirm(group, read),
            Err(error) => scope.replicas.replies.read.put(part, Err(error), &mut scope.ctx.answers),
        }
    }
}

pub(super) fn find_offsets<I: Io>(lookups: &mut Lookups, origin: Origin, call: FindOffsets, scope: &mut Scope<I>) {
    for (&Part { group, ask }, part) in call.partitions.iter().zip(scope.replicas.replies.find.open(origin, &call)) {
        match (scope.led(group), ask) {
            (Err(error), _) => scope.replicas.replies.find.put(part, Err(error), &mut scope.ctx.answers),
            // Every leader gives the same answer, and lag monitors ask for it.
            (Ok(led), OffsetSpec::Offset(offset)) if led.hosted.machine.state.readable(offset).is_ok() => {
                lookups.push(group, part, LookupTarget::Age(offset));
            }
            (Ok(_), _) => scope.confirm(group, PendingRead::Find(part, ask)),
        }
    }
}

/// Continues a `FindOffsets` once its ReadIndex is confirmed.
pub(super) fn find_confirmed<I: Io>(
    lookups: &mut Lookups,
    group: ConsensusGroupId,
    part: ReplyPart,
    spec: OffsetSpec,
    scope: &mut Scope<I>,
) {
    let state = &scope.replicas.groups.get(group).expect("it has just been confirmed").machine.state;
    let offset = match spec {
        OffsetSpec::Start => state.start(),
        OffsetSpec::End => state.end(),
        OffsetSpec::Offset(offset) => {
            return lookups.push(group, part, LookupTarget::Age(offset.clamp(state.start(), state.end())));
        }
        OffsetSpec::Time(time) => return lookups.push(group, part, LookupTarget::Time(time)),
        OffsetSpec::AfterTerm(term) => return lookups.push(group, part, LookupTarget::AfterTerm(term)),
    };
    let found = FoundOffset { offset, logged_at: None, record_time: None };
    scope.replicas.replies.find.put(part, Ok(found), &mut scope.ctx.answers);
}

pub(super) fn trim<I: Io>(lookups: &mut Lookups, origin: Origin, call: Trim, scope: &mut Scope<I>) {
    let parts = scope.replicas.replies.trim.open(origin, &call);
    for (&Part { group, ask: start }, part) in call.partitions.iter().zip(parts) {
        match scope.led(group).map(|led| &led.hosted.machine.state) {
            Ok(state) if state.start() < start && start <= state.end() => {
                lookups.push(group, part, LookupTarget::Trim(start));
            }
            Ok(_) => scope.confirm(group, PendingRead::Trim(part, start)),
            Err(error) => scope.replicas.replies.trim.put(part, Err(error), &mut scope.ctx.answers),
        }
    }
}

/// Continues a `Trim` once its ReadIndex is confirmed.
pub(super) fn trim_confirmed<I: Io>(
    lookups: &mut Lookups,
    group: ConsensusGroupId,
    part: ReplyPart,
    start: Offset,
    scope: &mut Scope<I>,
) {
    let state = &scope.replicas.groups.get(group).expect("it has just been confirmed").machine.state;
    let outcome = match state.readable(start) {
        _ if start <= state.start() => Ok(Trimmed { start: state.start() }),
        Ok(_) => return lookups.push(group, part, LookupTarget::Trim(start)),
        Err(error) => Err(error),
    };
    scope.replicas.replies.trim.put(part, outcome, &mut scope.ctx.answers);
}
