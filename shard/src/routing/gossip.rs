//! Keeping the nodes' tables of leaders current, over the links between first shards.
//!
//! A node tells each peer all that it leads when their link comes up, and from then on only what changes. A node that
//! lacks a link says so, and the peers that have that link relay for it. A cluster without a Kafka port sends nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::View;
use corelog_metadata::limits::NODES;
use corelog_protocol::{NodeId, Slot};
use corelog_runtime::Io;

use crate::context::ShardContext;
use crate::peer::{Gossip, Links, PeerConnectionId, PeerFrame};
use crate::shared::{LeaderTable, NodeShared, Process, Reach};

/// The announcements in one message.
const SLICE: usize = 1024;
/// Announcements wait while a link has this much unsent. Meanwhile later ones replace them in the table.
const UNSENT_BYTES: usize = 4 << 20;
/// A missing link is reported after this long. By then a starting node has dialled, and all have missed a dead one.
const RELAY_AFTER: Duration = Duration::from_millis(300);
/// After this long a missing link is a reason to give up leading the metadata.
const LASTING_CUT: Duration = Duration::from_secs(1);

/// Shard 0's part in the gossip.
pub(crate) struct LeaderGossip {
    shared: Arc<NodeShared>,
    peers: BTreeMap<NodeId, Peer>,
    unlinked_since: BTreeMap<NodeId, Duration>,
    is_due: bool,
}

/// What has been said on one connection.
struct Peer {
    connection: PeerConnectionId,
    boot: u64,
    /// The nodes that it has no link to.
    lacks: Vec<NodeId>,
    /// The nodes that it relays for, with their boots.
    relays: BTreeMap<NodeId, u64>,
    /// What it was last told that we lack.
    told: Vec<NodeId>,
    /// The leaders whose announcements it is sent, and the last change of each that it has.
    cursors: BTreeMap<NodeId, (Process, u64)>,
}

impl LeaderGossip {
    pub fn new(shared: Arc<NodeShared>) -> Self {
        Self { shared, peers: BTreeMap::new(), unlinked_since: BTreeMap::new(), is_due: true }
    }

    pub fn handle_link_reset(&mut self) {
        self.is_due = true;
    }

    pub fn handle<I: Io>(&mut self, connection: PeerConnectionId, gossip: Gossip, links: &mut Links<I>) {
        let (sender, me) = (connection.peer.node, self.shared.config.node);
        self.follow_link(sender, links);
        let Some(peer) = self.peers.get_mut(&sender).filter(|peer| peer.connection == connection) else { return };
        self.is_due = true;
        match gossip {
            Gossip::Unlinked(nodes) => peer.lacks = nodes,
            Gossip::RelayEnded(node) => _ = peer.relays.remove(&node),
            Gossip::Announced(leader, _) if leader.node == me => {}
            Gossip::Announced(leader, announcements) => {
                if leader.node != sender {
                    peer.relays.insert(leader.node, leader.boot);
                }
                if peer.relays.len() > NODES || !self.shared.leaders.merge(leader, announcements) {
                    links.reset(connection.peer, "it tells of more nodes or partitions than a cluster can have");
                }
            }
        }
    }

    /// Drops deleted partitions, and has the next [`Self::end_round`] look at the links and the time.
    pub fn tick(&mut self, view: &View) {
        self.shared.leaders.write().sweep(view);
        self.is_due = true;
    }

    /// Notes who is alive, and sends a slice of the news. True if more can be sent at once.
    pub fn end_round<I: Io>(&mut self, view: &View, ctx: &mut ShardContext<I>) -> bool {
        if !(std::mem::take(&mut self.is_due) | self.shared.leaders.take_news()) {
            return false;
        }
        self.follow_links(view, ctx);
        if !ctx.has_format_2() || view.nodes().all(|node| node.registration.kafka_address.is_none()) {
            return false;
        }
        let lacking: Vec<_> = self.unlinked_for(RELAY_AFTER, ctx.now).collect();
        let linked: BTreeMap<_, _> = self.peers.iter().map(|(node, peer)| (*node, peer.boot)).collect();
        let table = self.shared.leaders.read();
        for peer in self.peers.values_mut() {
            if peer.told != lacking {
                peer.told.clone_from(&lacking);
                peer.send(&Gossip::Unlinked(lacking.clone()), &mut ctx.links);
            }
            let relayed = peer.lacks.iter().filter_map(|&node| Some(Process { node, boot: *linked.get(&node)? }));
            let leaders: Vec<_> = relayed.chain([self.shared.process()]).collect();
            self.is_due |= peer.announce(&leaders, &table, &mut ctx.links);
        }
        self.is_due
    }

    /// If this node has long lacked a link to a live one: the peers that have links to all live nodes.
    pub fn better_linked(&self, now: Duration) -> Vec<NodeId> {
        let table = self.shared.leaders.read();
        let is_alive = |node: &NodeId| table.alive.contains_key(node);
        let Some(cut_off) = self.unlinked_for(LASTING_CUT, now).find(is_alive) else { return Vec::new() };
        let is_better = |peer: &Peer| peer.relays.contains_key(&cut_off) && !peer.lacks.iter().any(is_alive);
        self.peers.iter().filter(|(_, peer)| is_better(peer)).map(|(node, _)| *node).collect()
    }

    fn unlinked_for(&self, time: Duration, now: Duration) -> impl Iterator<Item = NodeId> {
        self.unlinked_since.iter().filter(move |(_, since)| now >= **since + time).map(|(node, _)| *node)
    }

    fn follow_links<I: Io>(&mut self, view: &View, ctx: &ShardContext<I>) {
        let (me, before) = (self.shared.process(), std::mem::take(&mut self.unlinked_since));
        self.peers.retain(|node, peer| ctx.links.connected(*node, Slot::METADATA) == Some(peer.connection));
        for node in view.nodes().map(|node| node.registration.id).filter(|node| *node != me.node) {
            self.follow_link(node, &ctx.links);
            if !self.peers.contains_key(&node) {
                self.unlinked_since.insert(node, before.get(&node).copied().unwrap_or(ctx.now));
            }
        }
        let mut alive = BTreeMap::from([(me.node, Reach { boot: me.boot, relay: None })]);
        for (&node, peer) in &self.peers {
            alive.insert(node, Reach { boot: peer.boot, relay: None });
            for (&relayed, &boot) in &peer.relays {
                alive.entry(relayed).or_insert(Reach { boot, relay: Some(node) });
            }
        }
        if self.shared.leaders.read().alive != alive {
            self.shared.leaders.write().alive = alive;
        }
    }

    /// Starts afresh with a node that has a new connection.
    fn follow_link<I: Io>(&mut self, node: NodeId, links: &Links<I>) {
        if let Some(connection) = links.connected(node, Slot::METADATA)
            && self.peers.get(&node).is_none_or(|peer| peer.connection != connection)
            && let Some(boot) = links.boot(connection.peer)
        {
            let (lacks, relays, told, cursors) = Default::default();
            self.peers.insert(node, Peer { connection, boot, lacks, relays, told, cursors });
        }
    }
}

impl Peer {
    /// Sends a slice of what each of `leaders` has announced. True if more can be sent at once.
    fn announce<I: Io>(&mut self, leaders: &[Process], table: &LeaderTable, links: &mut Links<I>) -> bool {
        let ended: Vec<_> = self.cursors.extract_if(.., |_, (leader, _)| !leaders.contains(leader)).collect();
        ended.into_iter().for_each(|(node, _)| self.send(&Gossip::RelayEnded(node), links));
        let mut has_more = false;
        for &leader in leaders {
            if links.unsent(self.connection) >= UNSENT_BYTES {
                return false;
            }
            let is_first = !self.cursors.contains_key(&leader.node);
            let (_, cursor) = self.cursors.entry(leader.node).or_insert((leader, 0));
            let announcements = table.announced_since(leader, cursor, SLICE);
            has_more |= announcements.len() == SLICE;
            // A node that leads nothing is alive all the same.
            if is_first || !announcements.is_empty() {
                self.send(&Gossip::Announced(leader, announcements), links);
            }
        }
        has_more
    }

    fn send<I: Io>(&self, gossip: &Gossip, links: &mut Links<I>) {
        links.write(self.connection, |out| gossip.write(out));
    }
}
