//! The partitions on this shard, and the requests that their leaders serve.

mod arrivals;
pub(crate) mod census;
mod commits;
mod control_entries;
mod damage;
mod fetch;
mod leading;
mod lookups;
mod losses;
mod offsets;
mod reads;
mod replica;
mod retention;
mod skips;
mod steering;
mod tally;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::messages::ShardReport;
use corelog_protocol::{
    ConsensusGroupId, ErrorCode, LeaderHint, NodeId, Request, Revision, ServerError, TopicId, limits,
};
use corelog_runtime::Io;
use corelog_store::{Entry, ReadError, ReadId};

pub(crate) use replica::PartitionReplica;

use crate::call::Call;
use crate::config::Tuning;
use crate::groups::{Groups, Hosted};
use crate::ports::Ports;

/// The groups that are settled in one round. The rest wait for the next.
const SETTLE_SLICE: usize = 4096;
/// The window of zstd up to level 19, and two of LZ4's largest blocks.
const LEAST_DECOMPRESSION: usize = 8 << 20;

pub(crate) struct Partitions {
    pub groups: Groups<PartitionReplica>,
    pub arrivals: arrivals::Arrivals,
    /// The last placement revision that no crash can undo. Nothing irreversible follows a later one.
    pub settled: Revision,
    returns: steering::Returns,
    me: NodeId,
    /// How many requests were for partitions that have no replica on this node.
    referrals: usize,
    tallies: tally::Tallies,
    fetches: fetch::Fetches,
    lookups: lookups::Lookups,
    expiries: retention::Expiries,
    acceptances: BTreeMap<ConsensusGroupId, losses::Acceptance>,
    /// What a codec may keep of the one batch that is being decompressed: twice the budget of cold reads.
    decompression: usize,
}

/// A partition that this shard leads and serves.
struct Led<'a> {
    hosted: &'a mut Hosted<PartitionReplica>,
    topic: TopicId,
    number: u32,
}

impl Partitions {
    pub fn new(me: NodeId, tuning: &Tuning, cold_bytes: usize) -> Self {
        let (tallies, lookups, expiries) = Default::default();
        Self {
            groups: Groups::new(tuning.consensus.clone()),
            arrivals: arrivals::Arrivals::default(),
            settled: Revision(0),
            returns: steering::Returns::new(tuning.balance),
            me,
            referrals: 0,
            tallies,
            fetches: fetch::Fetches::new(cold_bytes),
            lookups,
            expiries,
            acceptances: BTreeMap::new(),
            decompression: (2 * cold_bytes).clamp(LEAST_DECOMPRESSION, limits::DECOMPRESSED_BYTES),
        }
    }

    /// Serves a request of the partition plane whose partitions all belong to this shard.
    pub fn handle<I: Io>(&mut self, call: Call, view: &View, ports: &mut Ports<I>) {
        let Call { origin, principal, request, .. } = call;
        match request {
            Request::Produce(produce) => self.produce(origin, produce, view, ports),
            Request::Fetch(fetch) => self.fetch(origin, principal, fetch, view, ports),
            Request::DescribePartitions(describe) => self.describe(origin, describe, view, ports),
            Request::FindOffsets(find) => self.find_offsets(origin, find, view, ports),
            Request::Trim(trim) => self.trim(origin, trim, view, ports),
            Request::Claim(claim) => self.claim(origin, claim, view, ports),
            Request::Commit(commit) => self.commit(origin, commit, view, ports),
            Request::ReadCommitted(read) => self.read_committed(origin, read, view, ports),
            Request::ReadLag(read) => self.read_lag(origin, read, view, ports),
            Request::AcceptLoss(accept) => self.accept_loss(origin, accept, view, ports),
            other => unreachable!("{:?} is routed to the partitions, which do not serve it", other.operation()),
        }
    }

    pub fn handle_read<I: Io>(
        &mut self,
        read: ReadId,
        result: Result<Vec<Entry>, ReadError>,
        view: &View,
        ports: &mut Ports<I>,
    ) {
        if self.groups.awaits(read) {
            self.groups.handle_read(read, result, ports);
        } else if let Some(lookup) = self.lookups.take(read) {
            self.finish_lookup(lookup, result, view, ports);
        } else if let Some(search) = self.expiries.take(read) {
            self.finish_search(search, result, ports);
        } else {
            self.finish_fetch_read(read, result, ports);
        }
    }

    /// Settles the groups that had input, and answers the fetches that this wakes. Returns when there is more to do.
    pub fn end_round<I: Io>(&mut self, view: &View, ports: &mut Ports<I>) -> Option<Duration> {
        ports.links.refuse_commits(!ports.store.has_room_for_commits());
        let busy = self.groups.keep_up(ports);
        self.start_lookups(view, ports);
        self.start_expiries(ports);
        self.return_leaderships(view, ports);
        for _ in 0..self.groups.touched().min(SETTLE_SLICE) {
            let Some(group) = self.groups.next_touched() else { break };
            self.settle(group, view, ports);
        }
        self.serve_woken_fetches(view, ports);
        let looking = self.lookups.can_start().then_some(ports.now);
        [
            busy,
            looking,
            self.expiries.deadline(),
            self.groups.deadline(),
            self.fetches.deadline(),
            self.returns.deadline(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Deletes a replica that a committed operation has removed.
    pub fn remove<I: Io>(&mut self, group: ConsensusGroupId, ports: &mut Ports<I>) {
        if let Some(office) = self.groups.remove(group, ports).and_then(|replica| replica.office) {
            self.vacate(group, *office, ports);
        }
        self.settle_losses(group, ports);
    }

    pub fn report(&self, view: &View, forwarded: u64) -> ShardReport {
        let mut report = ShardReport { replicas: 0, leaders: 0, under_replicated: 0, forwarded };
        for (group, hosted) in self.groups.iter() {
            report.replicas += 1;
            if let Some((topic, _)) = hosted.serves().then(|| view.locate(group)).flatten() {
                report.leaders += 1;
                report.under_replicated += u32::from(hosted.raft.in_sync().count() < topic.replicas.into());
            }
        }
        report
    }

    /// The partition, if this shard serves it. Otherwise the error says where to go.
    fn led(&mut self, group: ConsensusGroupId, view: &View) -> Result<Led<'_>, ServerError> {
        let Some((topic, number)) = view.locate(group) else {
            let text = format!("no partition has consensus group {group}; it was deleted, so look the topic up again");
            return Err(ServerError::new(ErrorCode::PartitionNotFound, text));
        };
        let partition = &topic.partitions[number as usize];
        let mut awaited = Vec::new();
        let leader = match self.groups.get_mut(group) {
            Some(hosted) => {
                if hosted.serves() && hosted.machine.office.as_ref().is_some_and(|o| o.term == hosted.raft.term()) {
                    return Ok(Led { hosted, topic: topic.id, number });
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
            return Err(ServerError::new(
                ErrorCode::Unavailable,
                format!("{name} is starting or changing its leader; retry shortly"),
            ));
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
        let hint =
            LeaderHint { node: node.id, shard: partition.slot.shard(node.shards), address: node.address.clone() };
        error.leader = Some(Box::new(hint));
        Err(error)
    }
}
