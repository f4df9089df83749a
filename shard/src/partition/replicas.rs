//! The partition replicas of one shard, and what every request does with them: find the leader, propose an entry, or
//! confirm a read.

use bytes::Bytes;
use corelog_consensus::Timing;
use corelog_metadata::{Partition, View};
use corelog_protocol::batch::{BatchHeader, Rules};
use corelog_protocol::messages::{Fetched, Registration, ShardReport, Traffic};
use corelog_protocol::{ConsensusGroupId, ErrorCode, Index, LeaderHint, NodeId, ServerError, TopicId};
use corelog_runtime::Io;
use corelog_store::ReadError;

use super::reader::RecordReads;
use super::replica::{LeaderState, PartitionReplica};
use super::replies::{PendingRead, Replies, Waiter};
use crate::context::ShardContext;
use crate::raft::{HostedReplica, MultiRaft, Space, WriteKind};

pub(crate) struct Replicas {
    pub groups: MultiRaft<PartitionReplica>,
    pub(super) replies: Replies,
    pub(super) reads: RecordReads,
    pub(super) me: NodeId,
    /// The memory that a codec may keep while it decompresses one batch.
    pub(super) decompression: usize,
    /// Whether the node has known no metadata leader for longer than an election takes.
    pub(super) is_cut_off: bool,
    /// How many requests were for partitions that have no replica on this node.
    referrals: usize,
}

/// A partition that this shard leads and serves.
pub(super) struct LedPartition<'a> {
    pub hosted: &'a mut HostedReplica<PartitionReplica>,
    pub topic: TopicId,
    pub number: u32,
    pub rules: Rules,
}

impl Replicas {
    pub(super) fn new(me: NodeId, timing: Timing, decompression: usize) -> Self {
        Self {
            groups: MultiRaft::new(timing),
            replies: Replies::default(),
            reads: RecordReads::default(),
            me,
            decompression,
            is_cut_off: false,
            referrals: 0,
        }
    }

    /// The partition, if this shard serves it. Otherwise the error says where to go.
    pub(super) fn served(&mut self, group: ConsensusGroupId, view: &View) -> Result<LedPartition<'_>, ServerError> {
        let Some((topic, number)) = view.locate(group) else {
            let text = format!("no partition has consensus group {group}; it was deleted, so look the topic up again");
            return Err(ServerError::new(ErrorCode::PartitionNotFound, text));
        };
        let partition = &topic.partitions[number as usize];
        let mut awaited = Vec::new();
        let leader = match self.groups.get_mut(group) {
            Some(hosted) => {
                if hosted.serves() && hosted.machine.leader.as_ref().is_some_and(|it| it.term == hosted.raft.term()) {
                    return Ok(LedPartition { hosted, topic: topic.id, number, rules: topic.settings.rules() });
                }
                awaited = hosted.raft.awaited_voters();
                hosted.raft.leader().map(|leader| leader.node)
            }
            None if partition.replicas.iter().any(|replica| replica.node == self.me) => {
                Some(partition.replicas[0].node)
            }
            // The client's placement is out of date, so it must get to hear of every replica, in case one is down.
            None => {
                self.referrals += 1;
                Some(partition.replicas[self.referrals % partition.replicas.len()].node)
            }
        };
        let name = format!("partition {number} of topic `{}`", topic.name);
        if leader == Some(self.me) {
            let text = format!("{name} is starting or changing its leader; retry shortly");
            return Err(ServerError::new(ErrorCode::Unavailable, text));
        }
        let Some(node) = leader.and_then(|leader| view.node(leader)).map(|node| &node.registration) else {
            let text = if awaited.is_empty() {
                format!("{name} has no leader; check that a majority of its replicas is up")
            } else {
                let nodes = Vec::from_iter(awaited.iter().map(|voter| format!("node {}", voter.node))).join(" and ");
                format!(
                    "{name} has no leader and waits for {nodes}, which may hold the only copy of a last write that \
                     is unreadable on the others; start it, or remove or replace it if it is gone for good"
                )
            };
            return Err(ServerError::new(ErrorCode::NotLeader, text));
        };
        let mut error = ServerError::new(ErrorCode::NotLeader, format!("{name} is led by node {}; ask there", node.id));
        error.leader = Some(hint(node, partition));
        Err(error)
    }

    pub(super) fn leader_mut(&mut self, group: ConsensusGroupId) -> Option<&mut LeaderState> {
        self.groups.get_mut(group)?.machine.leader.as_deref_mut()
    }

    /// If this shard leads the group, has another replica take over. The successor is random, as any may be unfit too.
    pub fn hand_over<I: Io>(&mut self, group: ConsensusGroupId, ctx: &mut ShardContext<I>) {
        let Some(HostedReplica { raft, .. }) = self.groups.get(group) else { return };
        let others: Vec<_> = raft.successors().collect();
        if let Some(successor) = others.get(ctx.random as usize % others.len().max(1)) {
            tracing::debug!(target: "branch", "a leader without metadata hands over");
            self.groups.transfer(group, *successor, ctx);
        }
    }

    pub fn report<I: Io>(&self, view: &View, forwarded: u64, ctx: &ShardContext<I>) -> ShardReport {
        let slow = ctx.is_slow(self.me);
        let mut report = ShardReport { replicas: 0, leaders: 0, under_replicated: 0, forwarded, slow };
        for hosted in self.groups.iter() {
            report.replicas += 1;
            if let Some((topic, number)) = hosted.serves().then(|| view.locate(hosted.group)).flatten() {
                report.leaders += 1;
                let wanted = topic.replicas_of(&topic.partitions[number as usize]);
                report.under_replicated += u32::from(hosted.raft.in_sync().count() < wanted);
            }
        }
        report
    }
}

/// The refusal of a read whose leader has been deposed.
pub(super) fn deposed() -> ServerError {
    ServerError::new(ErrorCode::Unavailable, "the partition is changing its leader; retry shortly")
}

/// Where a client reaches a node's replica of the partition.
pub(super) fn hint(node: &Registration, partition: &Partition) -> Box<LeaderHint> {
    Box::new(LeaderHint { node: node.id, shard: partition.slot.shard(node.shards), address: node.address.clone() })
}

/// What a service of the partitions acts on.
pub(crate) struct Scope<'a, I: Io> {
    pub replicas: &'a mut Replicas,
    pub view: &'a View,
    pub ctx: &'a mut ShardContext<I>,
}

impl<I: Io> Scope<'_, I> {
    pub(super) fn served(&mut self, group: ConsensusGroupId) -> Result<LedPartition<'_>, ServerError> {
        self.replicas.served(group, self.view)
    }

    pub(super) fn refuse(&mut self, waiter: Waiter, error: ServerError) {
        self.replicas.replies.resolve(waiter, Err(error), &mut self.ctx.answers);
    }

    /// Appends an entry to a partition that has just been found to be served here.
    pub(super) fn append(&mut self, group: ConsensusGroupId, kind: u8, payload: Bytes) -> Index {
        let proposed = self.replicas.groups.step(group, self.ctx, |raft, cx| raft.propose(kind, payload, cx));
        proposed.and_then(Result::ok).expect("a serving leader takes proposals")
    }

    /// The same, and `waiter` is answered when it is applied.
    pub(super) fn propose(&mut self, group: ConsensusGroupId, kind: u8, payload: Bytes, waiter: Waiter) {
        let index = self.append(group, kind, payload);
        self.replicas.leader_mut(group).expect("a serving leader has its state").waiters.push_back((index, waiter));
    }

    /// Begins a ReadIndex round for a partition that was just found to be served here. A deposed leader may not know it
    /// yet, so an answer that a client acts on waits for a round that began after its request.
    pub(super) fn confirm(&mut self, group: ConsensusGroupId, read: PendingRead) {
        let begun = self.replicas.groups.step(group, self.ctx, |raft, cx| raft.read_index(cx));
        let index = begun.and_then(Result::ok).expect("a serving leader takes reads");
        self.replicas.leader_mut(group).expect("a serving leader has its state").reads.push_back((index, read));
    }

    /// The error for a write that finds no space. Starts a handover if another replica has room.
    pub(super) fn refuse_for_space(&mut self, group: ConsensusGroupId, kind: WriteKind, space: Space) -> ServerError {
        if let Space::Elsewhere(successor) = space {
            tracing::debug!(target: "branch", "a full leader hands over");
            self.replicas.groups.transfer(group, successor, self.ctx);
            return ServerError::new(ErrorCode::Unavailable, "the leader's disk is full, so it is handing over; retry");
        }
        let refused = match kind {
            WriteKind::Records => {
                tracing::debug!(target: "branch", "a produce is refused for space");
                "no records"
            }
            WriteKind::Commits => {
                tracing::debug!(target: "branch", "a commit is refused for space");
                "no commits or claims of consumer groups"
            }
        };
        let text = format!("the disks of the partition's replicas are full, so it takes {refused}; make room on them");
        ServerError::new(ErrorCode::DiskFull, text)
    }

    /// Why stored records cannot be read. It is final only once every other replica has said that it lacks them too.
    pub(super) fn unreadable(&self, group: ConsensusGroupId, error: ReadError) -> ServerError {
        let ReadError::Damaged { first_index, last_index, first_offset, end_offset } = error else {
            return ServerError::new(ErrorCode::Unavailable, error);
        };
        let offsets = format!("the records from offset {first_offset} to before {end_offset}");
        let lost = self.replicas.groups.lost(group, self.ctx);
        if lost.iter().any(|range| range.first_index <= first_index && last_index <= range.last_index) {
            let remedy = "read on after them, or give them up with `corelog topic accept-loss`";
            ServerError::new(ErrorCode::Damaged, format!("{offsets} are damaged on every replica; {remedy}"))
        } else {
            let text = format!("{offsets} are damaged here and wait for another replica's copy; check that all are up");
            ServerError::new(ErrorCode::Unavailable, text)
        }
    }

    pub(super) fn count_fetched(&mut self, group: ConsensusGroupId, fetched: &Result<Fetched, ServerError>) {
        let (Ok(fetched), Some(hosted)) = (fetched, self.replicas.groups.get(group)) else { return };
        let mut traffic = Traffic::default();
        for batch in &fetched.batches {
            traffic.records_out += BatchHeader::parse(batch).map_or(0, |header| u64::from(header.records));
            traffic.bytes_out += batch.len() as u64;
        }
        hosted.machine.count_traffic(traffic, &mut self.ctx.counters);
    }
}
