//! Answering a replica that asks for entries which it cannot read.

use corelog_consensus::{Member, Snapshot};
use corelog_protocol::{ConsensusGroupId, Index};
use corelog_runtime::Io;
use corelog_store::{Read, ReadError, ReadFrom};

use crate::context::ShardContext;
use crate::peer::{RepairMessage, RepairRequest};
use crate::raft::groups::RaftGroups;
use crate::raft::reads::ReadPurpose;
use crate::raft::replica::{HostedReplica, StateMachine, from_stored};
use crate::raft::replication::{COLD_READS, MESSAGE_BYTES, MESSAGE_ENTRIES};

/// Starts the read that a request needs. If the entries are compacted, sends a snapshot instead.
pub(in crate::raft) fn read_for<I: Io, M: StateMachine>(
    groups: &mut RaftGroups<M>,
    group: ConsensusGroupId,
    peer: Member,
    request: RepairRequest,
    ctx: &mut ShardContext<I>,
) {
    let RepairRequest { first, last, .. } = request;
    // A request that finds no room is dropped. Its sender asks again.
    let has_room = |slot| ctx.links.connected(peer.node, slot).is_some_and(|link| ctx.links.room(link.peer) > 0);
    let Some(hosted) =
        groups.get(group).filter(|hosted| has_room(hosted.slot) && groups.reads.in_flight() < 2 * COLD_READS)
    else {
        return;
    };
    if first <= hosted.raft.base().index {
        return hosted.send(group, peer, snapshot_of(hosted), ctx);
    }
    let (log, through) =
        (hosted.log(group), last.min(hosted.raft.last()).0.min(first.0.saturating_add(MESSAGE_ENTRIES)));
    match ctx.read(M::READ_OWNER, log, ReadFrom::Index(first.0), through, MESSAGE_BYTES) {
        Read::Ready(result) => offer(groups, group, peer, request, result, ctx),
        Read::Pending(id) => groups.reads.begin(id, log, ReadPurpose::Repair(peer, request)),
    }
}

/// Answers a request with the entries that were read, or says that this replica lacks them too.
pub(in crate::raft) fn offer<I: Io, M: StateMachine>(
    groups: &RaftGroups<M>,
    group: ConsensusGroupId,
    peer: Member,
    request: RepairRequest,
    read: Result<Vec<corelog_store::Entry>, ReadError>,
    ctx: &mut ShardContext<I>,
) {
    let (Some(hosted), RepairRequest { first, last, applied }) = (groups.get(group), request) else { return };
    let answer = match read {
        Ok(entries) if entries.is_empty() => RepairMessage::Lack { first, last },
        Ok(entries) => RepairMessage::Offer { first, entries: entries.into_iter().map(from_stored).collect() },
        Err(ReadError::Damaged { last_index, .. }) => {
            let last = last.min(Index(last_index));
            // The snapshot goes first, or the requester could give up on what the entries did.
            if first <= hosted.applied && applied < last.min(hosted.applied) {
                hosted.send(group, peer, snapshot_of(hosted), ctx);
            }
            RepairMessage::Lack { first, last }
        }
        Err(_) => return,
    };
    hosted.send(group, peer, answer, ctx);
}

fn snapshot_of<M: StateMachine>(hosted: &HostedReplica<M>) -> RepairMessage {
    RepairMessage::State(Snapshot { index: hosted.applied, data: hosted.machine.snapshot() })
}
