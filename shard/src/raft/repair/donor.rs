//! Answering a replica that asks for entries which it cannot read.

use corelog_consensus::{Member, Snapshot};
use corelog_protocol::Index;
use corelog_runtime::Io;
use corelog_store::{Read, ReadError, ReadFrom};

use crate::context::ReadResult;
use crate::peer::{RepairMessage, RepairRequest};
use crate::raft::groups::GroupScope;
use crate::raft::reads::ReadPurpose;
use crate::raft::replica::{HostedReplica, StateMachine, from_stored};
use crate::raft::replication::{COLD_READS, MESSAGE_BYTES, MESSAGE_ENTRIES};

/// Starts the read that a request needs. For entries that are compacted, it sends a snapshot.
pub fn read_for<I: Io, M: StateMachine>(peer: Member, request: RepairRequest, scope: &mut GroupScope<I, M>) {
    let Some(hosted) = scope.groups.get(scope.group) else { return };
    let (first, last) = (request.first.max(hosted.raft.base().index.next()), request.last);
    let room = scope.ctx.links.connected(peer.node, hosted.slot).map_or(0, |link| scope.ctx.links.room(link.peer));
    // A request that finds no room is dropped. Its sender asks again.
    if room == 0 || scope.groups.reads.pending.len() >= 2 * COLD_READS {
        return;
    }
    if request.first < first {
        hosted.send(peer, snapshot_of(hosted), scope.ctx);
        if last < first {
            return;
        }
    }
    let request = RepairRequest { first, ..request };
    let (log, through) = (hosted.log(), last.min(hosted.raft.last()).0.min(first.0.saturating_add(MESSAGE_ENTRIES)));
    match scope.ctx.read(M::READ_OWNER, log, ReadFrom::Index(first.0), through, MESSAGE_BYTES) {
        Read::Ready(result) => offer(peer, request, result, scope),
        Read::Pending(id) => drop(scope.groups.reads.pending.insert(id, (log, ReadPurpose::Repair(peer, request)))),
    }
}

/// Answers a request with the entries that were read, or says that this replica lacks them too.
pub fn offer<I: Io, M: StateMachine>(
    peer: Member,
    request: RepairRequest,
    read: ReadResult,
    scope: &mut GroupScope<I, M>,
) {
    let Some(hosted) = scope.groups.get(scope.group) else { return };
    let RepairRequest { first, last, applied } = request;
    let answer = match read {
        Ok(entries) if entries.is_empty() => RepairMessage::Lack { first, last },
        Ok(entries) => RepairMessage::Offer { first, entries: entries.into_iter().map(from_stored).collect() },
        Err(ReadError::Damaged { last_index, .. }) => {
            let last = last.min(Index(last_index));
            // The snapshot goes first, or the requester could give up on what the entries did.
            if first <= hosted.applied && applied < last.min(hosted.applied) {
                hosted.send(peer, snapshot_of(hosted), scope.ctx);
            }
            RepairMessage::Lack { first, last }
        }
        Err(_) => return,
    };
    hosted.send(peer, answer, scope.ctx);
}

fn snapshot_of<M: StateMachine>(hosted: &HostedReplica<M>) -> RepairMessage {
    RepairMessage::State(Snapshot { index: hosted.applied, data: hosted.machine.snapshot() })
}
