//! Feeding followers from the log, within the window of each link.

use std::collections::{BTreeSet, VecDeque};

use corelog_consensus::{Member, Snapshot, Want};
use corelog_protocol::{ConsensusGroupId, Index, Term, Timestamp};
use corelog_runtime::Io;
use corelog_store::{Entry, From, Read, ReadError};

use super::{Groups, Machine, Reader};
use crate::ports::Ports;

/// The entries in one message. One entry is sent even if it is larger.
const MESSAGE_BYTES: usize = 1 << 20;
/// The entries in one message, however small they are.
const MESSAGE_ENTRIES: u64 = 8192;
/// The disk reads that may be under way for followers, which bounds their memory.
const COLD_READS: usize = 32;
/// How many waiting leaders are woken at once when a link has room again.
const WAKE_TOGETHER: usize = 64;

/// Groups that wait their turn, each at most once.
#[derive(Default)]
pub(super) struct Queue {
    order: VecDeque<ConsensusGroupId>,
    members: BTreeSet<ConsensusGroupId>,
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
        let room = if M::SHARES_LINK_WINDOW { ports.links.room(session.peer) } else { usize::MAX };
        let Want::Entries { from, max_bytes, .. } = want else {
            if room == 0 {
                return self.starve(group, session.peer);
            }
            let snapshot = Snapshot { index: hosted.applied, data: hosted.machine.snapshot() };
            self.step(group, ports, |raft, cx| raft.send_snapshot(to, snapshot, cx));
            return false;
        };
        // What the machine has not yet applied is recent, and must not queue behind followers that catch up.
        if room == 0 || (from <= hosted.applied && self.reads.len() >= COLD_READS) {
            return self.starve(group, session.peer);
        }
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
                let entries = entries.into_iter().map(|Entry { term, kind, logged_at, payload, .. }| {
                    corelog_consensus::Entry { term: Term(term), logged_at: Timestamp(logged_at), kind, payload }
                });
                self.step(group, ports, |raft, cx| raft.send_entries(to, from, entries.collect(), cx));
            }
            Err(error) => {
                tracing::error!("consensus group {group} cannot bring node {} up to date: {error}", to.node);
                // Reading again would fail again at once. The sweep lets it try later.
                if let Some(hosted) = self.get_mut(group) {
                    hosted.reading.push(Reader::Follower(to));
                }
            }
        }
    }

    fn starve(&mut self, group: ConsensusGroupId, peer: crate::links::Endpoint) -> bool {
        tracing::debug!(target: "branch", "leader waits for room on a link");
        let queue = self.starved.entry(peer).or_default();
        if queue.members.insert(group) {
            queue.order.push_back(group);
        }
        false
    }

    /// Wakes some of the leaders whose link has room again. True if more could be woken.
    pub(super) fn wake_starved<I: Io>(&mut self, ports: &Ports<I>) -> bool {
        let (mut woken, mut more) = (Vec::new(), false);
        for (peer, queue) in self.starved.iter_mut().filter(|(peer, _)| ports.links.room(**peer) > 0) {
            for group in queue.order.drain(..queue.order.len().min(WAKE_TOGETHER)) {
                queue.members.remove(&group);
                woken.push(group);
            }
            more |= !queue.order.is_empty() && ports.links.room(*peer) > 0;
        }
        woken.into_iter().for_each(|group| self.touch(group));
        more && self.reads.len() < COLD_READS
    }
}
