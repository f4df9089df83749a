//! Which metadata writes are accepted when the disks are down to their reserve for deletions and elections.

use corelog_protocol::messages::ConsumerHeartbeat;
use corelog_protocol::{ErrorCode, Flag, Permission, Request, ServerError};
use corelog_runtime::Io;

use super::Hosted;
use crate::context::ShardContext;
use crate::raft::{Space, WriteKind};

/// Refuses a request that could be sent again and again, unless the leader and a majority have room for it.
pub(super) fn check<I: Io>(request: &Request, hosted: &Hosted, ctx: &ShardContext<I>) -> Result<(), ServerError> {
    if hosted.space(WriteKind::Commits, ctx) == Space::Enough || may_use_reserve(request) {
        return Ok(());
    }
    // A consumer would exit on a permanent error, although it only has to wait.
    let is_members = request.operation().permission() == Permission::Consume;
    let text = "the disks of the metadata are full; delete or purge a topic, lower a retention, or make room";
    Err(ServerError::new(if is_members { ErrorCode::Unavailable } else { ErrorCode::DiskFull }, text))
}

fn may_use_reserve(request: &Request) -> bool {
    let leaves = matches!(request, Request::ConsumerHeartbeat(beat) if beat.epoch == ConsumerHeartbeat::LEAVE);
    leaves || request.operation().has(Flag::UsesReserve)
}
