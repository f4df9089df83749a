//! Keeping every link up: who dials, which connection wins, and when one has failed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use corelog_consensus::Message;
use corelog_metadata::{Nodes, View};
use corelog_net::{BufferBudget, FlowControl, FramedConnection, Handshake, MaybeTlsStream, ReadyQueue};
use corelog_protocol::frame::{Frame, FrameReader, FrameWriter, Kind};
use corelog_protocol::messages::FORMAT_2;
use corelog_protocol::{ClusterId, ErrorCode, NodeId, ServerError, ShardId, Slot, Timestamp};
use corelog_runtime::{Doorbell, Io};
use corelog_store::Round;

use super::delay_report::DelayReport;
use super::gossip::Gossip;
use super::heartbeat::Heartbeat;
use super::link::Link;
use super::notice::ClusterNotice;
use super::rotation::Rotation;
use super::startup_barrier::StartupBarrier;
use super::transfer::Transfer;
use super::wire::{Dialer, Endpoint, Envelope, PEER_FRAME_BYTES, PeerHello, PeerMessage, RepairMessage, Versions};
use super::{Incoming, PeerConnectionId, PeerFrame, dial, wire};
use crate::NodeError;
use crate::config::Formation;
use crate::shared::NodeShared;

/// The node with the lower id dials. The other one does after this many beats, in case it is not yet known there.
const DIAL_BACK_BEATS: u32 = 3;
/// A link with this much unsent is reset, since dropping a single consensus message would go unnoticed.
const UNSENT_BYTES: usize = 2 * PEER_FRAME_BYTES;

/// A socket after its handshake, what was read beyond that, and the other side's first heartbeat.
type Opened<I> = (MaybeTlsStream<I>, FrameReader, Heartbeat);
type Dialled<I> = (Endpoint, Result<Opened<I>, ServerError>);

pub(crate) struct Links<I: Io> {
    io: I,
    bell: Doorbell,
    shared: Arc<NodeShared>,
    cluster: ClusterId,
    me: Dialer,
    /// The format that we send in. The identity file names it.
    format: u16,
    /// The newest format that a peer sends in. Nothing is taken from the links until ours has caught up.
    heard_format: u16,
    /// The addresses on the command line. They may be newer than the metadata's.
    configured: BTreeMap<NodeId, String>,
    /// This node's peer address in the metadata.
    own_address: Option<String>,
    nodes: BTreeMap<NodeId, PeerNode>,
    peers: BTreeMap<Endpoint, Peer<I>>,
    ready: Rc<ReadyQueue<PeerConnectionId>>,
    /// Unlimited, since pausing a link could deadlock.
    buffers: Rc<BufferBudget>,
    dialled: Rc<RefCell<VecDeque<Dialled<I>>>>,
    resets: VecDeque<Endpoint>,
    draining: Option<PeerConnectionId>,
    barrier: StartupBarrier,
    connection_count: u64,
    suspended: bool,
    replaced: bool,
    timeout: Duration,
    timeout_beats: u64,
    beats: u64,
    window: u64,
}

struct PeerNode {
    shards: u16,
    address: Option<String>,
}

struct Peer<I: Io> {
    link: Option<Link<I>>,
    dialling: bool,
    beats_down: u32,
    /// Whether its refusal has been logged since it was last up.
    reported: bool,
}

impl<I: Io> Default for Peer<I> {
    fn default() -> Self {
        Self { link: None, dialling: false, beats_down: 0, reported: false }
    }
}

/// Keeping links up.
impl<I: Io> Links<I> {
    pub fn new(io: I, bell: Doorbell, shared: &Arc<NodeShared>, cluster: ClusterId, me: Dialer, window: usize) -> Self {
        let config = &shared.config;
        let tuning = &config.tuning;
        let configured = match &config.formation {
            Formation::Bootstrap(founders) => founders.iter().cloned().collect(),
            Formation::Alone | Formation::Join(_) => BTreeMap::new(),
        };
        let timeout_beats = tuning.link_timeout.div_duration_f32(tuning.heartbeat).ceil().max(2.0) as u64;
        Self {
            io,
            ready: ReadyQueue::new(bell.clone()),
            buffers: BufferBudget::new(usize::MAX),
            bell,
            shared: shared.clone(),
            cluster,
            me,
            format: shared.format(),
            heard_format: 0,
            configured,
            own_address: None,
            nodes: BTreeMap::new(),
            peers: BTreeMap::new(),
            dialled: Rc::default(),
            resets: VecDeque::new(),
            draining: None,
            // A new directory has nothing to forget.
            barrier: StartupBarrier::new(if shared.is_restart { timeout_beats } else { 0 }),
            connection_count: 0,
            suspended: false,
            replaced: false,
            timeout: tuning.link_timeout,
            timeout_beats,
            beats: 0,
            window: window as u64,
        }
    }

    /// Learns the nodes. Two shards can share a slot only if their numbers agree modulo the common divisor.
    pub fn follow(&mut self, view: &View) {
        self.shared.adopt_format(view.format());
        self.shared.progress.follow(view);
        let me = self.me.endpoint;
        self.own_address = view.node(me.node).map(|node| node.registration.peer_address.clone());
        view.nodes.removed_ids().for_each(|node| self.forget(node));
        for node in view.nodes().map(|node| &node.registration).filter(|node| node.id != me.node) {
            self.learn(node.id, node.shards).address = Some(node.peer_address.clone());
            let step = greatest_common_divisor(self.me.shards, node.shards);
            for shard in (me.shard.0 % step..node.shards).step_by(step.into()) {
                self.peers.entry(Endpoint { node: node.id, shard: ShardId(shard) }).or_default();
            }
        }
    }

    /// Drops the links to a node that has been removed, and dials it no more. Its shard count stays known, so that the
    /// resets reach their groups.
    fn forget(&mut self, node: NodeId) {
        self.resets.extend(self.peers.extract_if(.., |peer, _| peer.node == node).map(|(peer, _)| peer));
        self.configured.remove(&node);
    }

    /// A node may come back with another shard count. Its slots then map to other links, so all are reset.
    fn learn(&mut self, node: NodeId, shards: u16) -> &mut PeerNode {
        if self.nodes.get(&node).is_some_and(|known| known.shards != shards) {
            self.peers.retain(|peer, _| peer.node != node || peer.shard.0 < shards);
            self.resets.extend((0..shards).map(|shard| Endpoint { node, shard: ShardId(shard) }));
        }
        let known = self.nodes.entry(node).or_insert(PeerNode { shards, address: None });
        known.shards = shards;
        known
    }

    /// Sends heartbeats, resets failed links and dials missing ones. While `suspended`, all links are down.
    pub fn beat(&mut self, suspended: bool) {
        self.suspended = suspended;
        self.barrier.beat();
        self.beats += 1;
        // `nodes` also holds those that have been removed.
        let linked = BTreeSet::from_iter(self.peers.keys().map(|peer| peer.node)).len();
        let (rotation, heartbeat) = (Rotation::new(linked, self.timeout_beats), self.shared.config.tuning.heartbeat);
        for (position, endpoint) in self.peers.keys().copied().enumerate().collect::<Vec<_>>() {
            // Slow nodes are found by the silence between first shards.
            let rotation = if are_first_shards(self.me.endpoint, endpoint) { Rotation::EVERY_BEAT } else { rotation };
            let peer = self.peers.entry(endpoint).or_default();
            if let Some(link) = &mut peer.link {
                link.record_progress(&self.shared.progress);
                if are_first_shards(self.me.endpoint, endpoint) {
                    link.gossip(&self.shared.progress);
                }
            }
            let health = match &mut peer.link {
                Some(_) if suspended => Err("our disk does not answer"),
                Some(link) if link.framed.unsent() > UNSENT_BYTES => Err("it does not take what we send"),
                Some(link) => {
                    // A shard that is held up has fewer beats, and must not wait for its turn as well.
                    let is_overdue = link.since_report() > heartbeat * rotation.stride as u32;
                    link.beat(self.timeout_beats, is_overdue || rotation.is_turn(position, self.beats))
                }
                None => {
                    peer.beats_down += 1;
                    let our_turn = self.me.endpoint.node < endpoint.node || peer.beats_down > DIAL_BACK_BEATS;
                    if (our_turn || self.barrier.awaits(endpoint)) && !peer.dialling && !suspended {
                        self.dial(endpoint);
                    }
                    Ok(())
                }
            };
            if let Err(cause) = health {
                self.reset(endpoint, cause);
            }
        }
        if self.format >= FORMAT_2 {
            self.shared.progress.tick();
        }
    }

    fn dial(&mut self, to: Endpoint) {
        let peer = self.peers.entry(to).or_default();
        let known = self.nodes.get(&to.node).and_then(|node| node.address.as_ref());
        let mut addresses = [self.configured.get(&to.node), known];
        addresses.rotate_left(usize::from(self.io.random() & 1 == 1));
        let Some(address) = addresses.into_iter().flatten().next().cloned() else { return };
        peer.dialling = true;
        // An address on the command line may be a mistake, and belong to a cluster that has nothing to do with ours.
        let may_notify = self.format >= FORMAT_2 && are_first_shards(self.me.endpoint, to) && known == Some(&address);
        let notice = self
            .own_address
            .as_ref()
            .filter(|_| may_notify)
            .and_then(|own| ClusterNotice::new(to.node, own, &self.shared));

        let versions = Versions { format: self.format, formats: self.shared.config.tuning.formats };
        let incarnation = self.shared.membership().incarnation;
        let hello = PeerHello::Link { cluster: self.cluster, incarnation, versions, from: self.me, to };
        let (io, dialled, bell, timeout) = (self.io.clone(), self.dialled.clone(), self.bell.clone(), self.timeout);
        let shared = self.shared.clone();
        self.io.spawn(async move {
            let outcome = async {
                let mut handshake = dial::connect(&io, &shared.config, &address, &hello, timeout).await?;
                let answer = Heartbeat::read(dial::receive(&mut handshake).await?);
                let (stream, reader) = handshake.finish();
                if let (Err(_), Some(notice)) = (&answer, notice) {
                    // The next dial repeats a notice that has not arrived.
                    let _ =
                        dial::connect(&io, &shared.config, &address, &PeerHello::ClusterNotice(notice), timeout).await;
                }
                Ok((stream, reader, answer?))
            };
            let outcome = outcome.await;
            dialled.borrow_mut().push_back((to, outcome));
            bell.ring();
        });
    }

    fn finish_dial(&mut self, (endpoint, outcome): Dialled<I>) {
        // Its node may have come back with fewer shards meanwhile.
        let Some(peer) = self.peers.get_mut(&endpoint) else { return };
        peer.dialling = false;
        self.barrier.note_dialled(endpoint);
        match outcome {
            Ok(opened) => self.establish(endpoint, self.me.endpoint.node, opened),
            Err(error) if error.code == ErrorCode::Conflict => self.replaced = true,
            Err(error) if error.code == ErrorCode::Fenced => self.shared.fail(NodeError::Refused(error)),
            Err(error) if error.code.is_retriable() || std::mem::replace(&mut peer.reported, true) => {}
            Err(error) => tracing::warn!("there is no link with node {}: {:?}", endpoint.node, error.message),
        }
    }

    /// Takes a connection that another shard has dialled.
    pub fn accept(&mut self, stream: MaybeTlsStream<I>, reader: FrameReader, dialer: Dialer, view: &View) {
        let Dialer { endpoint, directory, shards, boot } = dialer;
        let replaced = view.node(endpoint.node).is_some_and(|node| node.has_replaced(directory)).then(|| {
            ServerError::new(ErrorCode::Conflict, format!("node {} has another data directory by now", endpoint.node))
        });
        if let Some(error) =
            replaced.or_else(|| view.nodes.has_removed(directory).then(|| Nodes::removal_notice(endpoint.node)))
        {
            // It could take the link from a successor. And without a link, nothing else would tell it to stop.
            let handshake = Handshake::new(&self.io, stream, 0, self.timeout);
            self.io.spawn(async move { handshake.refuse(error).await });
        } else if endpoint.node != self.me.endpoint.node && endpoint.shard.0 < shards {
            self.learn(endpoint.node, shards);
            self.establish(endpoint, endpoint.node, (stream, reader, Heartbeat { boot, ..Heartbeat::default() }));
        }
    }

    /// If both sides dial at once, both keep the connection of the lower id.
    fn establish(&mut self, peer: Endpoint, dialer: NodeId, (stream, mut reader, mut theirs): Opened<I>) {
        let progress = &self.shared.progress;
        progress.merge_observed(std::mem::take(&mut theirs.observed_runs));
        let outranks = dialer == peer.node.min(self.me.endpoint.node);
        let entry = self.peers.entry(peer).or_default();
        if self.suspended || entry.link.as_ref().is_some_and(|link| link.theirs.boot == theirs.boot && !outranks) {
            return;
        }
        entry.link.iter_mut().for_each(|former| former.record_progress(progress));
        self.connection_count += 1;
        let connection = PeerConnectionId { peer, number: self.connection_count };
        reader.set_limit(PEER_FRAME_BYTES);
        let framed =
            FramedConnection::open(&self.io, stream, reader, FlowControl::new(connection, &self.ready, &self.buffers));
        let observed_runs = progress.observed_runs_of(peer.node);
        let ours = Heartbeat { boot: self.me.boot, format: self.format, observed_runs, ..Heartbeat::default() };
        let format = theirs.format;
        entry.link = Some(Link::new(&self.io, framed, connection, ours, theirs));
        (entry.beats_down, entry.reported) = (0, false);
        self.hear_format(format);
        self.resets.push_back(peer);
        tracing::info!("shard {} is linked to shard {} of node {}", self.me.endpoint.shard, peer.shard, peer.node);
    }

    /// A peer sends in a format only once the cluster has switched to it.
    fn hear_format(&mut self, format: u16) {
        if format > self.heard_format {
            self.heard_format = format;
            self.shared.adopt_format(format);
        }
    }

    fn follow_format(&mut self) {
        let format = self.shared.format();
        if std::mem::replace(&mut self.format, format) != format {
            self.links_mut().for_each(|link| link.switch(format));
        }
    }

    /// Resets the links to `node` on which many entries are under way.
    pub fn reset_backlogged(&mut self, node: NodeId) {
        let is_backlogged = |link: &&Link<I>| link.connection.peer.node == node && link.in_flight() >= self.window / 8;
        let links = self.peers.values().filter_map(|peer| peer.link.as_ref()).filter(is_backlogged);
        for peer in Vec::from_iter(links.map(|link| link.connection.peer)) {
            tracing::debug!(target: "branch", "a slow node's backlog is dropped");
            self.reset(peer, "it is slow, and far behind with what we have sent");
        }
    }

    pub fn reset(&mut self, peer: Endpoint, cause: &str) {
        if let Some(mut link) = self.peers.get_mut(&peer).and_then(|entry| entry.link.take()) {
            link.record_progress(&self.shared.progress);
            self.resets.push_back(peer);
            self.bell.ring();
            let me = self.me.endpoint.shard;
            tracing::warn!("shard {me} has lost its link to shard {} of node {}: {cause}", peer.shard, peer.node);
        }
    }
}

/// Using links.
impl<I: Io> Links<I> {
    /// The next thing that has happened. A reset comes before any message of the connection that follows it.
    pub fn poll(&mut self) -> Option<Incoming> {
        self.follow_format();
        loop {
            if let Some(peer) = self.resets.pop_front() {
                return Some(Incoming::Reset(peer));
            }
            let dialled = self.dialled.borrow_mut().pop_front();
            if let Some(dialled) = dialled {
                self.finish_dial(dialled);
                continue;
            }
            if self.heard_format > self.format || self.shared.progress.rollback().is_some() {
                return None;
            }
            let links = self.peers.iter().map(|(endpoint, peer)| (*endpoint, peer.link.as_ref().map(Link::is_heard)));
            self.barrier.review(links);
            let connection = self.draining.take().or_else(|| self.barrier.release()).or_else(|| self.ready.pop())?;
            let is_held = self.barrier.is_holding();
            let Some(link) = self.connection(connection) else { continue };
            if is_held && link.is_heard() {
                self.barrier.hold(connection);
                continue;
            }
            let Some(frame) = link.framed.receive() else {
                link.framed.flow().clear_ready();
                if link.framed.ended().is_some() || link.framed.flow().is_closed() {
                    self.reset(connection.peer, "the connection has ended");
                }
                continue;
            };
            match read(link, frame) {
                Ok(incoming) => {
                    let (format, observed_runs) = (link.theirs.format, std::mem::take(&mut link.theirs.observed_runs));
                    self.shared.progress.merge_observed(observed_runs);
                    self.hear_format(format);
                    self.draining = Some(connection);
                    if incoming.is_some() {
                        return incoming;
                    }
                }
                Err(error) => self.reset(connection.peer, &error.message.escape_debug().to_string()),
            }
        }
    }

    /// The format that this shard stores and sends in. Every link has announced it.
    pub fn format(&self) -> u16 {
        self.format
    }

    /// Whether a peer has said that another data directory has taken the place of ours.
    pub fn is_replaced(&self) -> bool {
        self.replaced
    }

    /// The shard of `node` that holds `slot`.
    pub fn endpoint(&self, node: NodeId, slot: Slot) -> Option<Endpoint> {
        self.nodes.get(&node).map(|known| Endpoint { node, shard: slot.shard(known.shards) })
    }

    /// The connection to the shard of `node` that holds `slot`, if it is up.
    pub fn connected(&self, node: NodeId, slot: Slot) -> Option<PeerConnectionId> {
        self.link(self.endpoint(node, slot)?).map(|link| link.connection)
    }

    /// What tells the process at the other end of a link from the earlier and later ones of its node.
    pub fn boot(&self, peer: Endpoint) -> Option<u64> {
        self.link(peer).map(|link| link.theirs.boot)
    }

    /// How many more bytes of entries the link takes.
    pub fn room(&self, peer: Endpoint) -> usize {
        self.link(peer).map_or(0, |link| self.window.saturating_sub(link.in_flight()) as usize)
    }

    /// Whether that shard has said that its disk has only its reserve left.
    pub fn is_full(&self, peer: Endpoint) -> bool {
        self.link(peer).is_some_and(|link| link.theirs.full)
    }

    /// Whether that shard has said that its disk has no room even for commits. Never before the switch to format 2.
    pub fn refuses_commits(&self, peer: Endpoint) -> bool {
        self.link(peer).is_some_and(|link| link.theirs.refuses_commits)
    }

    /// Tells the peers whether our disk has no room even for commits. Call it in each round, so that new links hear it.
    pub fn refuse_commits(&mut self, refuse: bool) {
        self.links_mut().for_each(|link| link.refuse_commits(refuse));
    }

    /// Tells the peers how many nodes we reach, with the next heartbeat.
    pub fn announce_reach(&mut self, reach: u16) {
        self.links_mut().for_each(|link| link.announce_reach(reach));
    }

    /// How many nodes the shard of `node` that holds `slot` has said that it reaches. Never before format 2.
    pub fn reach(&self, node: NodeId, slot: Slot) -> Option<u16> {
        self.link(self.endpoint(node, slot)?)?.theirs.reach
    }

    /// Whether the shard of `node` that holds `slot` is linked, and reaches as many nodes as this one.
    pub fn is_as_well_linked(&self, node: NodeId, slot: Slot) -> bool {
        self.endpoint(node, slot).and_then(|peer| self.link(peer)).is_some_and(Link::reaches_as_many)
    }

    /// For how many of our beats in a row nothing has come from that shard.
    pub fn silent_beats(&self, peer: Endpoint) -> u64 {
        self.link(peer).map_or(0, |link| link.silent_beats)
    }

    /// The wall clock at `now` of each node that is linked and has switched to format 2, in the order of their ids.
    pub fn wall_clocks(&self, now: Duration) -> impl Iterator<Item = (NodeId, Timestamp)> {
        let links = self.peers.iter().filter_map(|(endpoint, peer)| Some((endpoint.node, peer.link.as_ref()?)));
        let mut last = None;
        links
            .filter_map(move |(node, link)| Some((node, link.their_wall_clock(now)?)))
            .filter(move |(node, _)| last.replace(*node) != Some(*node))
    }

    /// The bytes that wait to be sent on a connection.
    pub fn unsent(&self, connection: PeerConnectionId) -> usize {
        self.link(connection.peer).map_or(0, |link| link.framed.unsent())
    }

    /// Sends a message to a replica. If the link is down, the reset that follows makes up for the loss.
    pub fn send(&mut self, node: NodeId, slot: Slot, envelope: &Envelope<impl PeerMessage>) {
        let peer = self.endpoint(node, slot).and_then(|peer| self.peers.get_mut(&peer));
        if let Some(link) = peer.and_then(|peer| peer.link.as_mut()) {
            link.send(envelope);
        }
    }

    /// Sends frames on one connection, unless that has ended.
    pub fn write(&mut self, connection: PeerConnectionId, write: impl FnOnce(&mut FrameWriter)) {
        if let Some(link) = self.connection(connection) {
            link.framed.send(write);
        }
    }

    /// Tells the links the last block that no recovery can drop, at the end of a round.
    pub fn note_progress(&mut self, block: u64) {
        let progress = self.shared.progress.advance(self.me.endpoint.shard, block);
        self.links_mut().for_each(|link| link.note_progress(progress));
    }

    /// Tells the links how far the store has come, at the end of a round.
    pub fn return_credit(&mut self, staged: Round, durable: Round, full: bool) {
        // Small enough for a peer with a much smaller window than ours.
        let prompt_from = (self.window / 8).clamp(1, 512 << 10);
        for link in self.links_mut() {
            link.return_credit(staged, durable, full, prompt_from);
        }
    }

    fn links_mut(&mut self) -> impl Iterator<Item = &mut Link<I>> {
        self.peers.values_mut().filter_map(|peer| peer.link.as_mut())
    }

    fn link(&self, peer: Endpoint) -> Option<&Link<I>> {
        self.peers.get(&peer)?.link.as_ref()
    }

    fn connection(&mut self, connection: PeerConnectionId) -> Option<&mut Link<I>> {
        self.peers.get_mut(&connection.peer)?.link.as_mut().filter(|link| link.connection == connection)
    }
}

impl<I: Io> Drop for Links<I> {
    fn drop(&mut self) {
        let links = self.peers.values_mut().filter_map(|peer| peer.link.as_mut());
        links.for_each(|link| link.record_progress(&self.shared.progress));
    }
}

fn read<I: Io>(link: &mut Link<I>, frame: Frame) -> Result<Option<Incoming>, ServerError> {
    match (frame.header.kind, frame.header.operation) {
        (Kind::Peer, wire::HEARTBEAT) => {
            link.note_heartbeat(Heartbeat::read(frame)?);
            Ok(None)
        }
        (Kind::Peer, Message::SHAPE) => Ok(Some(Incoming::Consensus(link.connection.peer, link.open(frame)?))),
        (Kind::Peer, RepairMessage::SHAPE) => Ok(Some(Incoming::Repair(link.connection.peer, link.open(frame)?))),
        (Kind::Peer, Transfer::SHAPE) => Ok(Some(Incoming::Transfer(link.connection.peer, link.open(frame)?))),
        (Kind::Peer, Gossip::SHAPE) => Ok(Some(Incoming::Gossip(link.connection, Gossip::read_checked(frame)?))),
        (Kind::Peer, DelayReport::SHAPE) => {
            Ok(Some(Incoming::Delays(link.connection, DelayReport::read_checked(frame)?)))
        }
        (Kind::Peer, _) => Err(wire::malformed("a peer message is of an unknown kind")),
        _ => Ok(Some(Incoming::Operation(link.connection, frame))),
    }
}

/// The link between first shards is the one that any two nodes have.
fn are_first_shards(a: Endpoint, b: Endpoint) -> bool {
    (a.shard, b.shard) == (ShardId(0), ShardId(0))
}

fn greatest_common_divisor(a: u16, b: u16) -> u16 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
