//! Forwarding calls between shards and nodes, splitting those that name several shards, and joining the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use corelog_metadata::{Refusals, View};
use corelog_protocol::frame::{Frame, Kind};
use corelog_protocol::messages::Latest;
use corelog_protocol::{
    DeadlineQueue, ErrorCode, NodeId, Operation, Principal, Reply, Request, Revision, ServerError, ShardId, Slot,
    limits,
};
use corelog_runtime::Io;

use super::forwarded;
use crate::context::{Answer, Call, CallResult, Origin, ShardChannels, ShardContext, ShardMessage, ShareId, is_read};
use crate::peer::{Endpoint, PeerConnectionId};
use crate::shared::SharedLeaders;

/// With this much unsent on a link, requests that came over it and only read are refused, as are calls for its node.
const LINK_REPLY_BYTES: usize = 48 << 20;

/// A shard's share of a fetch is no smaller than this, unless the whole fetch is.
const MIN_SHARE_BYTES: usize = 64 << 10;

/// Tracks the calls that this shard has passed on, by ticket, until they are answered.
pub(crate) struct Router<I: Io> {
    channels: ShardChannels<I>,
    me: NodeId,
    next_ticket: u64,
    /// Calls that are at another shard of this node.
    at_shards: BTreeMap<u64, Origin>,
    /// Calls that are at another node.
    at_nodes: BTreeMap<u64, (PeerConnectionId, Origin)>,
    gathers: BTreeMap<u64, Gather>,
    /// Calls that wait for this shard's view, by the revision that they need and then in their order.
    awaiting_view: BTreeMap<(Revision, u64), Call>,
    view_deadlines: DeadlineQueue<(Revision, u64)>,
    revision_wait: Duration,
    /// The requests of the partition plane that have crossed to another shard.
    pub forwarded: u64,
}

/// A request that is split into *shares*, one for each shard that owns some of its partitions.
struct Gather {
    origin: Origin,
    operation: Operation,
    /// The shard of each partition, in the request's order.
    owners: Vec<ShardId>,
    answers: BTreeMap<ShardId, CallResult>,
    shares: usize,
    revision: Revision,
    /// For a fetch that may wait: the shares, until the first is answered and the others are told to stop waiting.
    waiting: Vec<(ShardId, u64)>,
    /// For a fetch: the bytes of batches that all shares may bring together.
    limit: usize,
}

impl<I: Io> Router<I> {
    pub fn new(channels: ShardChannels<I>, me: NodeId, revision_wait: Duration) -> Self {
        let (at_shards, at_nodes, gathers, awaiting_view, view_deadlines) = Default::default();
        Self {
            channels,
            me,
            next_ticket: 0,
            at_shards,
            at_nodes,
            gathers,
            awaiting_view,
            view_deadlines,
            revision_wait,
            forwarded: 0,
        }
    }

    /// Sends a call of the metadata plane on towards `leader`, or returns it if this shard is where it ends.
    pub fn route_metadata(&mut self, call: Call, leader: Option<NodeId>, ctx: &mut ShardContext<I>) -> Option<Call> {
        if self.channels.me() != ShardId(0) {
            self.send_to_shard(ShardId(0), call);
            return None;
        }
        // A call makes one hop between nodes, so two that disagree about the leader cannot pass it back and forth.
        let onward = leader.filter(|leader| *leader != self.me && !matches!(call.origin, Origin::Peer { .. }));
        let Some(connection) = onward.and_then(|leader| ctx.links.connected(leader, Slot::METADATA)) else {
            return Some(call);
        };
        self.send_to_node(connection, call, ctx);
        None
    }

    /// Sends a call that names another node there, over the link between the first shards or else through a relay.
    /// Returns any other.
    pub fn route_to_node(&mut self, call: Call, leaders: &SharedLeaders, ctx: &mut ShardContext<I>) -> Option<Call> {
        let Some(node) = call.at.filter(|node| *node != self.me) else { return Some(call) };
        if self.channels.me() != ShardId(0) {
            self.send_to_shard(ShardId(0), call);
            return None;
        }
        // A call is relayed once, so that it cannot go round in circles.
        let relay = || leaders.read().alive.get(&node)?.relay.filter(|_| !matches!(call.origin, Origin::Peer { .. }));
        let link_to = |node| ctx.links.connected(node, Slot::METADATA);
        match link_to(node).or_else(|| link_to(relay()?)) {
            Some(connection) if ctx.links.unsent(connection) < LINK_REPLY_BYTES => {
                self.send_to_node(connection, call, ctx)
            }
            Some(_) => {
                let text = format!("the link to node {node} is busy; retry shortly");
                ctx.answers.refuse(call.origin, ErrorCode::Overloaded, &text);
            }
            None => {
                let text = format!("node {} has no link to node {node}; check that it is up", self.me);
                ctx.answers.refuse(call.origin, ErrorCode::Unavailable, &text);
            }
        }
        None
    }

    /// Sends the parts of a call of the partition plane to their shards, and returns what is left for this one.
    /// `view` is `None` until the metadata is current.
    pub fn route_partitions(&mut self, mut call: Call, view: Option<&View>, ctx: &mut ShardContext<I>) -> Option<Call> {
        let Some(view) = view.filter(|view| view.revision() >= call.seen) else {
            tracing::debug!(target: "branch", "request waits for the view");
            let key = (call.seen, self.ticket());
            self.view_deadlines.set(key, ctx.now + self.revision_wait);
            self.awaiting_view.insert(key, call);
            return None;
        };
        let (me, groups) = (self.channels.me(), call.request.groups());
        let (code, limit) = (ErrorCode::LimitExceeded, call.request.operation().partition_limit());
        if groups.is_empty() || groups.len() > limit {
            let text = format!("the request names {} partitions; name from 1 to {limit} in each", groups.len());
            ctx.answers.refuse(call.origin, code, &text);
            return None;
        }
        let slot = |group| view.locate(group).map(|(topic, number)| topic.partitions[number as usize].slot);
        let owner = |group| slot(group).map_or(me, |slot| slot.shard(self.channels.shards()));
        if self.channels.shards() == 1 || groups.iter().all(|group| owner(*group) == me) {
            return Some(call);
        }

        let owners: Vec<_> = groups.into_iter().map(owner).collect();
        let mut limit = limits::FETCH_BYTES;
        if let Request::Fetch(fetch) = &mut call.request
            && let shares @ 2.. = owners.iter().collect::<BTreeSet<_>>().len()
        {
            limit = limit.min(fetch.max_bytes as usize);
            fetch.max_bytes = (limit / shares).max(limit.min(MIN_SHARE_BYTES)) as u32;
        }
        // The owners must know the partitions as this shard does, or they would say that a new one does not exist.
        let (operation, seen, gather) = (call.request.operation(), view.revision(), self.ticket());
        let may_wait = matches!(&call.request, Request::Fetch(fetch) if fetch.max_wait_ms > 0);
        let requests = call.request.scatter(&owners);
        let (shares, mut mine, mut waiting) = (requests.len(), None, Vec::new());
        for (shard, request) in requests {
            let share =
                Call { origin: Origin::Share { gather, shard }, principal: call.principal, at: None, seen, request };
            let ticket = if shard == me {
                mine = Some(share);
                gather
            } else {
                self.send_to_shard(shard, share)
            };
            waiting.extend(may_wait.then_some((shard, ticket)));
        }
        let (origin, answers, revision) = (call.origin, BTreeMap::new(), Revision(0));
        self.gathers.insert(gather, Gather { origin, operation, owners, answers, shares, revision, waiting, limit });
        self.forwarded += 1;
        mine
    }

    /// Takes the refused partitions out of a call, and returns what is left to serve. They rejoin its answer.
    pub fn split_off_refused(&mut self, mut call: Call, refusals: Refusals, ctx: &mut ShardContext<I>) -> Option<Call> {
        if refusals.is_empty() {
            return Some(call);
        }
        if let Request::Fetch(fetch) = &mut call.request {
            fetch.max_wait_ms = 0;
        }
        // Each refusal is a share of its own, with a number in place of a shard.
        let (served, gather) = (ShardId(0), self.ticket());
        let mut owners = vec![served; call.request.groups().len()];
        let mut shares = refusals.len();
        for ((position, error), shard) in refusals.into_iter().zip((1..=u16::MAX).map(ShardId)) {
            owners[position] = shard;
            ctx.answers.push(Origin::Share { gather, shard }, Err(error));
        }
        let operation = call.request.operation();
        let request = call.request.scatter(&owners).remove(&served);
        shares += usize::from(request.is_some());
        let (answers, revision, waiting) = Default::default();
        let (origin, limit) = (call.origin, limits::FETCH_BYTES);
        self.gathers.insert(gather, Gather { origin, operation, owners, answers, shares, revision, waiting, limit });
        Some(Call { origin: Origin::Share { gather, shard: served }, request: request?, ..call })
    }

    /// Keeps a share of a fetch from waiting for records, if it still waits for the view.
    pub fn stop_waiting(&mut self, share: ShareId) {
        for call in self.awaiting_view.values_mut().filter(|call| call.origin.share() == Some(share)) {
            if let Request::Fetch(fetch) = &mut call.request {
                fetch.max_wait_ms = 0;
            }
        }
    }

    /// The next call that was waiting for a view as recent as this one.
    pub fn next_due(&mut self, view: &View) -> Option<Call> {
        let first = self.awaiting_view.first_entry().filter(|first| first.key().0 <= view.revision())?;
        self.view_deadlines.remove(first.key());
        Some(first.remove())
    }

    /// Refuses the calls that have waited too long for the view, and adds their requests to `refused`. Returns when
    /// the next one will have.
    pub fn expire(&mut self, refused: &mut Vec<(Principal, Request)>, ctx: &mut ShardContext<I>) -> Option<Duration> {
        while let Some(call) = self.view_deadlines.pop_due(ctx.now).and_then(|key| self.awaiting_view.remove(&key)) {
            refused.push((call.principal, call.request));
            let text = format!("node {} has not caught up with the cluster's metadata; retry shortly", self.me);
            ctx.answers.refuse(call.origin, ErrorCode::Unavailable, &text);
        }
        self.view_deadlines.next()
    }

    pub fn handle_shard_answer(&mut self, ticket: u64, revision: Revision, result: CallResult) -> Answer {
        let origin = self.at_shards.remove(&ticket).expect("a shard answers each ticket once");
        Answer { origin, result, revision }
    }

    /// Takes what a link has brought: the answer to one of our calls, or a call to be served here.
    pub fn handle_peer_frame(
        &mut self,
        connection: PeerConnectionId,
        frame: Frame,
        ctx: &mut ShardContext<I>,
    ) -> Option<Call> {
        let (ticket, operation, revision) = (frame.header.request, frame.header.operation, frame.header.revision);
        if frame.header.kind != Kind::Request {
            let (_, origin) = self.at_nodes.remove(&ticket)?;
            let unreadable = |error| Err(ServerError::new(ErrorCode::OutcomeUnknown, error));
            ctx.answers.0.push(Answer { origin, result: Reply::read(frame).unwrap_or_else(unreadable), revision });
            return None;
        }
        let origin = Origin::Peer { connection, operation, ticket };
        if self.channels.me() != ShardId(0) {
            let text = "only a node's first shard takes forwarded requests; upgrade the older node";
            ctx.answers.refuse(origin, ErrorCode::UnknownOperation, text);
            return None;
        }
        match forwarded::read(frame) {
            // Heartbeats and consensus messages queue behind the replies.
            Ok((_, request)) if is_read(request.operation()) && ctx.links.unsent(connection) >= LINK_REPLY_BYTES => {
                ctx.answers.refuse(origin, ErrorCode::Overloaded, &format!("node {} is busy; retry shortly", self.me));
            }
            Ok(((principal, at), request)) => return Some(Call { origin, principal, at, seen: revision, request }),
            Err(error) => ctx.answers.push(origin, Err(error)),
        }
        None
    }

    /// Gives up on the calls that went over a link which has been reset.
    pub fn handle_link_reset(&mut self, peer: Endpoint, ctx: &mut ShardContext<I>) {
        let current = ctx.links.connected(peer.node, Slot::METADATA);
        let lost = |_: &u64, (connection, _): &mut (PeerConnectionId, Origin)| {
            connection.peer == peer && Some(*connection) != current
        };
        for (_, (_, origin)) in self.at_nodes.extract_if(.., lost) {
            let text =
                format!("the link to node {} failed while the request was under way; retry it unchanged", peer.node);
            ctx.answers.refuse(origin, ErrorCode::OutcomeUnknown, &text);
        }
    }

    /// Sends an answer back the way its call came. Returns it if the call began at this shard.
    pub fn send_back(&mut self, answer: Answer, ctx: &mut ShardContext<I>) -> Option<Answer> {
        let Answer { origin, result, revision } = answer;
        match origin {
            Origin::Shard { shard, ticket } => {
                self.channels.send(shard, ShardMessage::Answer { ticket, revision, result })
            }
            Origin::Peer { connection, operation, ticket } => {
                let tagged_fields = ctx.has_format_2();
                ctx.links.write(connection, |out| {
                    out.set_tagged_fields(tagged_fields);
                    Reply::write(result, operation, ticket, revision, out);
                });
            }
            Origin::Share { gather, shard } => {
                let gathered = self.gathers.get_mut(&gather).expect("a gather stays until its last share");
                gathered.answers.insert(shard, result);
                gathered.revision = gathered.revision.max(revision);
                // One shard's records must not wait for another's long poll to end.
                for (other, ticket) in gathered.waiting.drain(..).filter(|(other, _)| *other != shard) {
                    self.channels.send(other, ShardMessage::StopWaiting { from: self.channels.me(), ticket });
                }
                if gathered.answers.len() == gathered.shares {
                    let Gather { origin, operation, owners, answers, revision, limit, .. } =
                        self.gathers.remove(&gather)?;
                    let mut reply = Reply::gather(operation, &owners, answers).expect("it is of the partition plane");
                    fit_records(&mut reply, limit);
                    return self.send_back(Answer { origin, result: Ok(reply), revision }, ctx);
                }
            }
            Origin::Client(_) | Origin::Tracked(_) | Origin::Enrolment | Origin::Lease | Origin::FinishedMoves => {
                return Some(Answer { origin, result, revision });
            }
        }
        None
    }

    /// Returns the ticket.
    fn send_to_shard(&mut self, shard: ShardId, call: Call) -> u64 {
        let (ticket, Call { origin, principal, at, seen, request }) = (self.ticket(), call);
        self.at_shards.insert(ticket, origin);
        self.channels
            .send(shard, ShardMessage::Call { from: self.channels.me(), ticket, principal, at, seen, request });
        ticket
    }

    fn send_to_node(&mut self, connection: PeerConnectionId, call: Call, ctx: &mut ShardContext<I>) {
        let (ticket, tagged_fields) = (self.ticket(), ctx.has_format_2());
        let Call { principal, at, request, seen, .. } = call;
        let address = (principal, at.filter(|node| ![self.me, connection.peer.node].contains(node)));
        ctx.links.write(connection, |out| forwarded::write(address, request, ticket, seen, tagged_fields, out));
        self.at_nodes.insert(ticket, (connection, call.origin));
    }

    fn ticket(&mut self) -> u64 {
        self.next_ticket += 1;
        self.next_ticket
    }
}

/// The shares together may pass the reply's limit, so it is given out once more in the order of the partitions.
fn fit_records(reply: &mut Reply, limit: usize) {
    let mut bytes = 0;
    if let Reply::Get(outcomes) = reply {
        outcomes.partitions.iter_mut().for_each(|outcome| Latest::fit(outcome, &mut bytes, limit));
    }
    let Reply::Fetch(outcomes) = reply else { return };
    for fetched in outcomes.partitions.iter_mut().flatten() {
        let mut fits = true;
        fetched.batches.retain(|batch| {
            fits &= bytes == 0 || bytes + batch.len() <= limit;
            bytes += if fits { batch.len() } else { 0 };
            fits
        });
    }
}
