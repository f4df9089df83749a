//! Produce: validating each batch, giving it its offsets, and proposing it to the partition's Raft group.
//!
//! The batch goes on through [`crate::raft`] to the store and the followers. Once it is committed,
//! [`PartitionReplica::apply`](super::replica::PartitionReplica::apply) answers its [`Waiter`].

use std::time::Duration;

use bytes::BytesMut;
use corelog_partition::{Admission, KIND_RECORDS};
use corelog_protocol::batch::{BatchHeader, Compression};
use corelog_protocol::frame::Payload;
use corelog_protocol::messages::{Produce, ProduceAt, Traffic};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Offset, RefusedBatch, ServerError, batch};
use corelog_runtime::Io;

use super::replicas::{LedPartition, Scope};
use super::replies::{PendingRead, ProducePart, Waiter};
use crate::context::Origin;
use crate::raft::{Space, WriteKind};

/// A smaller batch is copied out of its frame, so that keeping it does not keep the whole frame.
const COPIED_BATCH: usize = 4 << 10;
/// A few bytes can take long to decompress. After this long, the rest of a request has to be sent again.
const DECOMPRESSION_TIME: Duration = Duration::from_millis(100);

pub(super) fn produce<I: Io>(origin: Origin, produce: Produce, scope: &mut Scope<I>) {
    let parts = scope.replicas.replies.produce.open(origin, &produce);
    let batches = produce.partitions.into_iter().zip(parts);
    append_all(batches.map(|(it, part)| (it.group, it.ask, ProducePart::Plain(part))), scope);
}

pub(super) fn produce_at<I: Io>(origin: Origin, produce: ProduceAt, scope: &mut Scope<I>) {
    let parts = scope.replicas.replies.produce_at.open(origin, &produce);
    let batches = produce.partitions.into_iter().zip(parts);
    append_all(
        batches.map(|(it, part)| (it.group, it.ask.batch, ProducePart::Conditional(part, it.ask.offset))),
        scope,
    );
}

fn append_all<I: Io>(batches: impl Iterator<Item = (ConsensusGroupId, Payload, ProducePart)>, scope: &mut Scope<I>) {
    let mut spent = Duration::ZERO;
    for (group, batch, part) in batches {
        let plain = BatchHeader::parse(&batch).is_ok_and(|header| header.compression == Compression::None);
        let began = (!plain).then(|| scope.ctx.io.now());
        let appended = if spent < DECOMPRESSION_TIME {
            append(group, batch, part, scope)
        } else {
            let text = "the request takes too long to decompress; send this batch again";
            Err(ServerError::new(ErrorCode::Overloaded, text))
        };
        spent += began.map_or(Duration::ZERO, |began| scope.ctx.io.now() - began);
        let waiter = Waiter::Produce(part, Offset(0), None);
        match appended {
            Ok(()) => {}
            // A deposed leader knows neither the partition's end, nor whether an earlier try has been stored.
            Err(error) if error.code == ErrorCode::OffsetMismatch => {
                scope.confirm(group, PendingRead::Outcome(waiter, Err(error)));
            }
            Err(error) => scope.refuse(waiter, error),
        }
    }
}

/// Proposes one batch, unless it is a duplicate. Without an error, `part` is answered once the batch is committed.
fn append<I: Io>(
    group: ConsensusGroupId,
    batch: Payload,
    part: ProducePart,
    scope: &mut Scope<I>,
) -> Result<(), ServerError> {
    let memory = scope.replicas.decompression;
    let LedPartition { hosted, rules, .. } = scope.replicas.served(group, scope.view)?;
    let start = hosted.machine.state.start();
    let explain = |mut error: ServerError, fault| {
        error.batch = Some(Box::new(RefusedBatch { start, fault }));
        error
    };
    let admitted = rules.admit(batch, memory, scope.ctx.clock.time());
    let (header, batch) = admitted.map_err(|fault| explain(fault.clone().into(), Some(fault)))?;
    let space = hosted.space(WriteKind::Records, scope.ctx);
    let (state, leader) = (&hosted.machine.state, hosted.machine.leader.as_mut().expect("it serves"));
    let admission = match part {
        ProducePart::Plain(_) => leader.batches.check(state, &header),
        ProducePart::Conditional(_, offset) => leader.batches.check_at(state, &header, offset),
    };
    match admission.map_err(|error| explain(error, None))? {
        Admission::Next(_) if space != Space::Enough => {
            // A pass may make room.
            if rules.needs_keys {
                scope.replicas.groups.touch(group);
            }
            return Err(scope.refuse_for_space(group, WriteKind::Records, space));
        }
        Admission::Next(offset) => {
            leader.batches.record(state, &header);
            let mut batch = if batch.len() < COPIED_BATCH { BytesMut::from(&*batch) } else { batch.into_mut() };
            batch::stamp(&mut batch, offset, leader.term);
            let (records_in, bytes_in) = (header.records.into(), batch.len() as u64);
            hosted
                .machine
                .count_traffic(Traffic { records_in, bytes_in, ..Traffic::default() }, &mut scope.ctx.counters);
            let append_time = header.has_append_time.then_some(header.max_timestamp);
            scope.propose(group, KIND_RECORDS, batch.freeze(), Waiter::Produce(part, offset, append_time));
        }
        Admission::Duplicate(offset) if offset < state.end() => {
            tracing::debug!(target: "branch", "duplicate of a committed batch");
            let state = &scope.replicas.groups.get(group).expect("it serves").machine.state;
            scope.replicas.replies.resolve(Waiter::Produce(part, offset, None), Ok(state), &mut scope.ctx.answers);
        }
        Admission::Duplicate(offset) => {
            tracing::debug!(target: "branch", "duplicate of an uncommitted batch");
            leader.waiters.push_back((hosted.raft.last(), Waiter::Produce(part, offset, None)))
        }
    }
    Ok(())
}
