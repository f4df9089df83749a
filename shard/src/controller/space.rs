//! Which writes go on when the disks have only the room left that deletions and elections need.

use corelog_consensus::{Member, Replica};
use corelog_protocol::messages::ConsumerHeartbeat;
use corelog_protocol::{ErrorCode, Permission, Request, ServerError, Slot};
use corelog_runtime::Io;

use crate::context::ShardContext;

/// Whether the member's disk takes writes that free nothing. `None` if it is out of reach.
pub(super) fn has_room<I: Io>(member: Member, raft: &Replica, ctx: &ShardContext<I>) -> Option<bool> {
    if member == raft.me() {
        return Some(ctx.store.has_room_for_commits());
    }
    ctx.links.connected(member.node, Slot::METADATA).map(|link| !ctx.links.refuses_commits(link.peer))
}

/// Refuses a request that could be sent again and again, unless the leader and a majority have room for it.
pub(super) fn check<I: Io>(request: &Request, raft: &Replica, ctx: &ShardContext<I>) -> Result<(), ServerError> {
    let voters = &raft.membership().voters;
    let count = |room| voters.iter().filter(|voter| has_room(**voter, raft, ctx) == Some(room)).count();
    let is_lacking = !ctx.store.has_room_for_commits() || (count(false) > 0 && count(true) <= voters.len() / 2);
    if !is_lacking || may_use_reserve(request) {
        return Ok(());
    }
    // A member that is refused for good would end, where it only has to wait.
    let is_members = request.operation().permission() == Permission::Consume;
    let text = "the disks of the metadata are full; delete or purge a topic, lower a retention, or make room";
    Err(ServerError::new(if is_members { ErrorCode::Unavailable } else { ErrorCode::DiskFull }, text))
}

fn may_use_reserve(request: &Request) -> bool {
    use Request::*;
    match request {
        // These free space, or lead to that.
        DeleteTopic(_) | RemovePartitions(_) | DeleteStream(_) | DeleteConsumerGroup(_) | DeleteEmptyGroup(_) => true,
        AlterTopic(_) | SetRetention(_) | SetReplicas(_) | SetNodeState(_) => true,
        // These revoke.
        DeleteUser(_) | DeleteToken(_) | RevokeAccess(_) | SetPassword(_) | AlterUser(_) => true,
        // A member leaves once, and its expiry would take an entry instead.
        LeaveConsumerGroup(_) => true,
        ConsumerHeartbeat(beat) => beat.epoch == self::ConsumerHeartbeat::LEAVE,
        // A node cannot start without these, and a finished move frees a replica.
        EnrollNode(_) | SeedRoot(_) | FinishMoves(_) => true,
        _ => false,
    }
}
