//! Produce: validating each batch, giving it its offsets, and proposing it to the partition's Raft group.
//!
//! The batch goes on through [`crate::raft`] to the store and the followers. Once it is committed,
//! [`PartitionReplica::apply`](super::replica::PartitionReplica::apply) answers its [`Waiter`].

use std::time::Duration;

use bytes::BytesMut;
use corelog_partition::{Admission, KIND_RECORDS};
use corelog_protocol::batch::{BatchError, BatchHeader, Compression};
use corelog_protocol::frame::Payload;
use corelog_protocol::messages::{Part, Produce, Produced, Traffic};
use corelog_protocol::{ConsensusGroupId, ErrorCode, ServerError, batch};
use corelog_runtime::Io;

use super::replicas::Scope;
use super::replies::{ReplyPart, Waiter};
use crate::context::Origin;
use crate::raft::{Space, WriteKind};

/// A smaller batch is copied out of its frame, so that keeping it does not keep the whole frame.
const COPIED_BATCH: usize = 4 << 10;
/// A few bytes can take long to decompress. After this long, the rest of a request has to be sent again.
const DECOMPRESSION_TIME: Duration = Duration::from_millis(100);

pub(super) fn produce<I: Io>(origin: Origin, produce: Produce, scope: &mut Scope<I>) {
    let parts = scope.replicas.replies.produce.open(origin, &produce);
    let mut spent = Duration::ZERO;
    for (Part { group, ask: batch }, part) in produce.partitions.into_iter().zip(parts) {
        let plain = BatchHeader::parse(&batch).is_ok_and(|header| header.compression == Compression::None);
        let began = (!plain).then(|| scope.ctx.io.now());
        let appended = if spent < DECOMPRESSION_TIME {
            append(group, batch, part, scope)
        } else {
            let text = "the request takes too long to decompress; send this batch again";
            Err(ServerError::new(ErrorCode::Overloaded, text))
        };
        spent += began.map_or(Duration::ZERO, |began| scope.ctx.io.now() - began);
        if let Err(error) = appended {
            scope.replicas.replies.produce.put(part, Err(error), &mut scope.ctx.answers);
        }
    }
}

/// Proposes one batch, unless it is a duplicate. Without an error, `part` is answered once the batch is committed.
fn append<I: Io>(
    group: ConsensusGroupId,
    batch: Payload,
    part: ReplyPart,
    scope: &mut Scope<I>,
) -> Result<(), ServerError> {
    let memory = scope.replicas.decompression;
    let hosted = scope.replicas.served(group, scope.view)?.hosted;
    let (header, batch) = validate(batch, memory)?;
    let space = hosted.space(WriteKind::Records, scope.ctx);
    let (state, leader) = (&hosted.machine.state, hosted.machine.leader.as_mut().expect("it serves"));
    match leader.batches.check(state, &header)? {
        Admission::Next(_) if space != Space::Enough => {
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
            scope.propose(group, KIND_RECORDS, batch.freeze(), Waiter::Produce(part, offset));
        }
        Admission::Duplicate(offset) if offset < state.end() => {
            tracing::debug!(target: "branch", "duplicate of a committed batch");
            scope.replicas.replies.produce.put(part, Ok(Produced { offset }), &mut scope.ctx.answers);
        }
        Admission::Duplicate(offset) => {
            tracing::debug!(target: "branch", "duplicate of an uncommitted batch");
            leader.waiters.push_back((hosted.raft.last(), Waiter::Produce(part, offset)))
        }
    }
    Ok(())
}

/// Validates a batch, and corrects a header that misstates the latest timestamp.
fn validate(batch: Payload, memory: usize) -> Result<(BatchHeader, Payload), BatchError> {
    match batch::validate_within(&batch, memory) {
        Err(BatchError::Misstated(latest)) => {
            let mut batch = batch.into_mut();
            batch::restate_latest(&mut batch, latest);
            Ok((BatchHeader::parse(&batch)?, batch.into()))
        }
        header => Ok((header?, batch)),
    }
}
