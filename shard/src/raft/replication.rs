//! Sending entries and snapshots to followers, within the window of each link.

use std::collections::BTreeMap;

use corelog_consensus::{Member, Snapshot, Want};
use corelog_protocol::{ConsensusGroupId, Index};
use corelog_runtime::Io;
use corelog_store::{Read, ReadFrom};

use super::group_queue::GroupQueue;
use super::groups::{GroupScope, RaftGroups};
use super::move_throttle::MoveThrottle;
use super::reads::ReadPurpose;
use super::replica::{HostedReplica, StateMachine, from_stored};
use crate::context::{ReadResult, ShardContext};
use crate::peer::Endpoint;

/// The most bytes of entries in one message. One entry is sent even if it is larger.
pub(super) const MESSAGE_BYTES: usize = 1 << 20;
/// The most entries in one message, however small they are.
pub(super) const MESSAGE_ENTRIES: u64 = 8192;
/// The disk reads that may be under way for followers, which bounds their memory.
pub(super) const COLD_READS: usize = 32;
/// How many waiting leaders are woken at once when a link has room again.
const WAKE_TOGETHER: usize = 64;

/// The leaders' side of replication on one shard.
#[derive(Default)]
pub(super) struct Replicator {
    pub throttle: MoveThrottle,
    /// Leaders that wait for room on a link, in turn.
    stalled: BTreeMap<Endpoint, GroupQueue>,
}

impl Replicator {
    pub fn handle_link_reset(&mut self, peer: Endpoint) {
        self.stalled.remove(&peer);
    }

    /// Sends each follower one message of what it lacks. True if there may be more to send right away.
    pub fn replicate<I: Io, M: StateMachine>(&mut self, scope: &mut GroupScope<I, M>) -> bool {
        let Some(hosted) = scope.groups.get(scope.group) else { return false };
        let wants: Vec<_> = hosted.raft.wants().collect();
        let mut sent = false;
        for want in wants {
            sent |= self.send_wanted(want, scope);
        }
        sent && scope.groups.get(scope.group).is_some_and(|hosted| hosted.raft.wants().next().is_some())
    }

    fn send_wanted<I: Io, M: StateMachine>(&mut self, want: Want, scope: &mut GroupScope<I, M>) -> bool {
        let (Want::Entries { to, .. } | Want::Snapshot { to }) = want;
        let Some(hosted) = scope.groups.hosted.get_mut(&scope.group) else { return false };
        let Some(link) = scope.ctx.links.connected(to.node, hosted.slot) else { return false };
        if hosted.reading.contains(&ReadPurpose::Follower(to)) {
            return false;
        }
        let room = if M::HOLDS_RECORDS { scope.ctx.links.room(link.peer) } else { usize::MAX };
        let Want::Entries { from, max_bytes, .. } = want else {
            // The controller sends the metadata's snapshot, which may be large.
            if !M::HOLDS_RECORDS {
                return false;
            }
            if room == 0 {
                return self.stall(scope.group, link.peer);
            }
            let snapshot = Snapshot { index: hosted.applied, data: hosted.machine.snapshot() };
            scope.step(|raft, cx| raft.send_snapshot(to, snapshot, cx));
            return false;
        };
        // What the machine has not yet applied is recent, and must not queue behind followers that catch up.
        if room == 0
            || (from <= hosted.applied && scope.groups.reads.pending.len() >= COLD_READS)
            || (M::HOLDS_RECORDS && !hosted.may_send(to, from, scope.ctx))
        {
            return self.stall(scope.group, link.peer);
        }
        let room @ 1.. = room.min(self.throttle.room(scope.group, to, from)) else { return false };
        let (log, through) = (hosted.log(), hosted.raft.last().0.min(from.0 + MESSAGE_ENTRIES));
        match scope.ctx.read(
            M::READ_OWNER,
            log,
            ReadFrom::Index(from.0),
            through,
            max_bytes.min(room).min(MESSAGE_BYTES),
        ) {
            Read::Ready(result) => {
                let sent = result.as_ref().is_ok_and(|entries| !entries.is_empty());
                self.send_entries(to, result, scope);
                sent
            }
            Read::Pending(id) => {
                hosted.reading.push(ReadPurpose::Follower(to));
                scope.groups.reads.pending.insert(id, (log, ReadPurpose::Follower(to)));
                false
            }
        }
    }

    pub fn send_entries<I: Io, M: StateMachine>(&mut self, to: Member, read: ReadResult, scope: &mut GroupScope<I, M>) {
        match read {
            Ok(entries) => {
                let Some(from) = entries.first().map(|entry| Index(entry.index)) else { return };
                self.throttle.charge(scope.group, to, &entries);
                let entries = entries.into_iter().map(from_stored).collect();
                scope.step(|raft, cx| raft.send_entries(to, from, entries, cx));
            }
            Err(error) => scope.groups.wait_after_failed_read(scope.group, ReadPurpose::Follower(to), &error),
        }
    }

    /// Queues a leader on the links to its full voters, so that it is woken when they have room.
    pub fn await_room<I: Io, M>(&mut self, hosted: &HostedReplica<M>, ctx: &ShardContext<I>) {
        let voters = hosted.raft.membership().voters.iter().filter(|voter| **voter != hosted.raft.me());
        let links = voters.filter_map(|voter| ctx.links.connected(voter.node, hosted.slot));
        for link in links.filter(|link| ctx.links.is_full(link.peer)) {
            self.stalled.entry(link.peer).or_default().push(hosted.group);
        }
    }

    /// Wakes leaders that wait on a full disk. What they must send there depends on how the other followers fare.
    pub fn wake_stalled_by_full_disks<I: Io, M>(&mut self, groups: &mut RaftGroups<M>, ctx: &ShardContext<I>) {
        let full = self.stalled.iter_mut().filter(|(peer, _)| ctx.links.is_full(**peer));
        full.flat_map(|(_, queue)| queue.take(8 * WAKE_TOGETHER)).for_each(|group| groups.touch(group));
    }

    /// Wakes some of the leaders whose link has room again. True if more could be woken.
    pub fn wake_stalled<I: Io, M: StateMachine>(&mut self, groups: &mut RaftGroups<M>, ctx: &ShardContext<I>) -> bool {
        let has_room = |peer: Endpoint| ctx.links.room(peer) > 0 && !ctx.links.is_full(peer);
        let mut more = false;
        for (_, queue) in self.stalled.iter_mut().filter(|(peer, _)| has_room(**peer)) {
            queue.take(WAKE_TOGETHER).for_each(|group| groups.touch(group));
            more |= !queue.is_empty();
        }
        more && groups.reads.pending.len() < COLD_READS
    }
    fn stall(&mut self, group: ConsensusGroupId, peer: Endpoint) -> bool {
        tracing::debug!(target: "branch", "leader waits for room on a link");
        self.stalled.entry(peer).or_default().push(group);
        false
    }
}
