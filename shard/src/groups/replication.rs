//! Feeding followers from the log, within the window of each link.

use std::collections::{BTreeSet, VecDeque};

use corelog_consensus::{Member, Snapshot, Want};
use corelog_protocol::{ConsensusGroupId, Index};
use corelog_runtime::Io;
use corelog_store::{Entry, From, Read, ReadError};

use super::{Groups, Machine, Reader, entries};
use crate::ports::Ports;

/// The entries in one message. One entry is sent even if it is larger.
pub(super) const MESSAGE_BYTES: usize = 1 << 20;
/// The entries in one message, however small they are.
pub(super) const MESSAGE_ENTRIES: u64 = 8192;
/// The disk reads that may be under way for followers, which bounds their memory.
pub(super) const COLD_READS: usize = 32;
/// How many waiting leaders are woken at once when a link has room again.
const WAKE_TOGETHER: usize = 64;

/// Groups that wait their turn, each at most once.
#[derive(Default)]
pub(super) struct Queue {
    order: VecDeque<ConsensusGroupId>,
    members: BTreeSet<ConsensusGroupId>,
}

impl Queue {
    pub fn push(&mut self, group: ConsensusGroupId) {
        if self.members.insert(group) {
            self.order.push_back(group);
        }
    }

    pub fn take(&mut self, most: usize) -> impl Iterator<Item = ConsensusGroupId> {
        self.order.drain(..self.order.len().min(most)).inspect(|group| _ = self.members.remove(group))
    }
}

impl<M: Machine> Groups<M> {
    /// Sends each follower one message of what it lacks. True if there may be more to send right away.
    pub(super) fn replicate<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) -> bool {
        let Some(hosted) = self.get(group) else { return false };
        let wants: Vec<_> = hosted.raft.wants().collect();
        let mut sent = false;
        for want in wants {
            sent |= self.meet(group, want, ports);
        }
        sent && self.get(group).is_some_and(|hosted| hosted.raft.wants().next().is_some())
    }

    fn meet<I: Io>(&mut self, group: ConsensusGroupId, want: Want, ports: &mut Ports<I>) -> bool {
        let (Want::Entries { to, .. } | Want::Snapshot { to }) = want;
        let Some(hosted) = self.hosted.get_mut(&group) else { return false };
        let Some(session) = ports.links.connected(to.node, hosted.slot) else { return false };
        if hosted.reading.contains(&Reader::Follower(to)) {
            return false;
        }
        let room = if M::HOLDS_RECORDS { ports.links.room(session.peer) } else { usize::MAX };
        let Want::Entries { from, max_bytes, .. } = want else {
            // The coordinator sends the metadata's, which may be large.
            if !M::HOLDS_RECORDS {
                return false;
            }
            if room == 0 {
                return self.starve(group, session.peer);
            }
            let snapshot = Snapshot { index: hosted.applied, data: hosted.machine.snapshot() };
            self.step(group, ports, |raft, cx| raft.send_snapshot(to, snapshot, cx));
            return false;
        };
        // What the machine has not yet applied is recent, and must not queue behind followers that catch up.
        if room == 0
            || (from <= hosted.applied && self.reads.len() >= COLD_READS)
            || (M::HOLDS_RECORDS && !hosted.may_send(to, from, ports))
        {
            return self.starve(group, session.peer);
        }
        let room @ 1.. = room.min(self.pacing.room(group, to, from)) else { return false };
        let (log, through) = (hosted.log(group), hosted.raft.last().0.min(from.0 + MESSAGE_ENTRIES));
        match ports.store.read(log, From::Index(from.0), through, max_bytes.min(room).min(MESSAGE_BYTES)) {
            Read::Ready(result) => {
                let sent = result.as_ref().is_ok_and(|entries| !entries.is_empty());
                self.send_entries(group, to, result, ports);
                sent
            }
            Read::Pending(id) => {
                hosted.reading.push(Reader::Follower(to));
                self.reads.insert(id, (log, Reader::Follower(to)));
                false
            }
        }
    }

    pub(super) fn send_entries<I: Io>(
        &mut self,
        group: ConsensusGroupId,
        to: Member,
        read: Result<Vec<Entry>, ReadError>,
        ports: &mut Ports<I>,
    ) {
        match read {
            Ok(entries) => {
                let Some(from) = entries.first().map(|entry| Index(entry.index)) else { return };
                self.pacing.charge(group, to, &entries);
                let entries = entries.into_iter().map(entries::replicated).collect();
                self.step(group, ports, |raft, cx| raft.send_entries(to, from, entries, cx));
            }
            Err(error) => self.wait_after_failed_read(group, Reader::Follower(to), &error),
        }
    }

    fn starve(&mut self, group: ConsensusGroupId, peer: crate::links::Endpoint) -> bool {
        tracing::debug!(target: "branch", "leader waits for room on a link");
        self.starved.entry(peer).or_default().push(group);
        false
    }

    /// Has a leader settled again when a voter that is full has room. Nothing else would wake an idle one for that.
    pub fn await_room<I: Io>(&mut self, group: ConsensusGroupId, ports: &Ports<I>) {
        let Some(hosted) = self.hosted.get(&group) else { return };
        let voters = hosted.raft.membership().voters.iter().filter(|voter| **voter != hosted.raft.me());
        let links = voters.filter_map(|voter| ports.links.connected(voter.node, hosted.slot));
        for link in links.filter(|link| ports.links.is_full(link.peer)) {
            self.starved.entry(link.peer).or_default().push(group);
        }
    }

    /// Wakes leaders that wait on a full disk. What they must send there depends on how the other followers fare.
    pub(super) fn wake_starved_by_full_disks<I: Io>(&mut self, ports: &Ports<I>) {
        let full = self.starved.iter_mut().filter(|(peer, _)| ports.links.is_full(**peer));
        let woken: Vec<_> = full.flat_map(|(_, queue)| queue.take(8 * WAKE_TOGETHER)).collect();
        woken.into_iter().for_each(|group| self.touch(group));
    }

    /// Wakes some of the leaders whose link has room again. True if more could be woken.
    pub(super) fn wake_starved<I: Io>(&mut self, ports: &Ports<I>) -> bool {
        let (mut woken, mut more) = (Vec::new(), false);
        for (_, queue) in
            self.starved.iter_mut().filter(|(peer, _)| ports.links.room(**peer) > 0 && !ports.links.is_full(**peer))
        {
            woken.extend(queue.take(WAKE_TOGETHER));
            more |= !queue.order.is_empty();
        }
        woken.into_iter().for_each(|group| self.touch(group));
        more && self.reads.len() < COLD_READS
    }
}
