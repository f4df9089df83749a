//! Shard 0's part: exchanging delays with the other nodes, and following the metadata leader's word on who is slow.
//!
//! A report is sent on a new link, and then only when it has changed. Nothing is stored, so no disk is needed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use corelog_metadata::View;
use corelog_protocol::{NodeId, Slot};
use corelog_runtime::Io;

use super::detector::SlowNodeDetector;
use super::window::MedianWindow;
use crate::context::ShardContext;
use crate::peer::{DelayReport, Links, PeerConnectionId, PeerFrame};
use crate::shared::{Delays, NodeShared, SlowNodes};

pub(crate) struct SlowNodeMonitor {
    shared: Arc<NodeShared>,
    detector: SlowNodeDetector,
    own: DelayReport,
    peers: BTreeMap<NodeId, Peer>,
}

/// What has been seen and said on one connection.
struct Peer {
    connection: PeerConnectionId,
    overdue: MedianWindow,
    heard: Option<DelayReport>,
    told: Option<DelayReport>,
}

impl SlowNodeMonitor {
    pub fn new(shared: Arc<NodeShared>) -> Self {
        let tuning = &shared.config.tuning;
        let detector = SlowNodeDetector::new(tuning.slow_window / 2, tuning.slow_hold);
        Self { shared, detector, own: DelayReport::default(), peers: BTreeMap::new() }
    }

    /// The leader's word is taken at once. It may be about to hand over to us, and we must then know why.
    pub fn handle<I: Io>(
        &mut self,
        connection: PeerConnectionId,
        report: DelayReport,
        leader: Option<NodeId>,
        ctx: &mut ShardContext<I>,
    ) {
        self.peer(connection).heard = Some(report);
        if ctx.has_format_2() && leader == Some(connection.peer.node) && self.follow(connection.peer.node, ctx.now) {
            self.report(ctx);
        }
    }

    /// Called once a heartbeat, with the node that leads the metadata group.
    pub fn beat<I: Io>(&mut self, view: &View, leader: Option<NodeId>, ctx: &mut ShardContext<I>) {
        if !ctx.has_format_2() {
            return;
        }
        self.watch_links(view, &ctx.links);
        self.own.delays = self.shared.slow_nodes.node_delays();
        let nodes = view.nodes().map(|node| node.registration.id);
        let delays = nodes.map(|node| (node, self.delays_of(node, view.nodes().len()))).collect();
        self.detector.observe(&delays, ctx.now);
        match leader {
            Some(me) if me == self.shared.config.node => _ = self.adopt(self.detector.decide(ctx.now), ctx.now),
            Some(leader) => _ = self.follow(leader, ctx.now),
            None => {}
        }
        self.report(ctx);
    }

    /// Silence is counted in our own beats, so that our own stops do not make the peers look late. Unlike a round trip,
    /// it does not grow when a link is merely busy.
    fn watch_links<I: Io>(&mut self, view: &View, links: &Links<I>) {
        self.peers.retain(|node, peer| links.connected(*node, Slot::METADATA) == Some(peer.connection));
        self.own.overdue_ms.clear();
        let heartbeat = self.shared.config.tuning.heartbeat;
        for connection in view.nodes().filter_map(|node| links.connected(node.registration.id, Slot::METADATA)) {
            // Two clocks drift, so one beat without a heartbeat means nothing.
            let missed = links.silent_beats(connection.peer).saturating_sub(1);
            let overdue = &mut self.peer(connection).overdue;
            overdue.record(heartbeat * missed as u32, heartbeat);
            if let Some(median @ 1..) = overdue.median_ms() {
                self.own.overdue_ms.insert(connection.peer.node, median);
            }
        }
    }

    /// What a node says of itself, unless most of the others see worse. One bad link is the fault of neither end.
    fn delays_of(&self, node: NodeId, nodes: usize) -> Delays {
        let heard = self.peers.iter().filter_map(|(node, peer)| Some((*node, peer.heard.as_ref()?)));
        let reports = heard.chain([(self.shared.config.node, &self.own)]);
        let own = reports.clone().find(|(sender, _)| *sender == node).map(|(_, it)| it.delays).unwrap_or_default();
        let mut overdue: Vec<_> = reports.filter_map(|(_, report)| report.overdue_ms.get(&node).copied()).collect();
        overdue.sort_unstable();
        let agreed = overdue.into_iter().nth_back((nodes - 1) / 2);
        Delays { cpu_wait_ms: own.cpu_wait_ms.max(agreed), ..own }
    }

    /// True if that has changed anything.
    fn follow(&mut self, leader: NodeId, now: Duration) -> bool {
        let word = self.peers.get(&leader).and_then(|peer| peer.heard.as_ref()).map(|report| report.slow.clone());
        word.is_some_and(|slow| self.adopt(slow, now))
    }

    fn adopt(&mut self, slow: SlowNodes, now: Duration) -> bool {
        let before = self.detector.slow();
        if slow == *before {
            return false;
        }
        for (node, cause) in slow.iter().filter(|(node, _)| !before.contains_key(node)) {
            tracing::debug!(target: "branch", "a node is found slow");
            tracing::warn!(cause = cause.name(), "node {node} is much slower than the others, and stops leading");
        }
        for node in before.keys().filter(|node| !slow.contains_key(node)) {
            tracing::info!("node {node} no longer counts as slow");
        }
        self.own.slow = slow.clone();
        self.shared.slow_nodes.publish(slow.clone());
        self.shared.ring_shards();
        self.detector.adopt(slow, now);
        true
    }

    fn report<I: Io>(&mut self, ctx: &mut ShardContext<I>) {
        let is_behind = |peer: &&mut Peer| peer.told.as_ref() != Some(&self.own);
        for peer in self.peers.values_mut().filter(is_behind) {
            ctx.links.write(peer.connection, |out| self.own.write(out));
            peer.told = Some(self.own.clone());
        }
    }

    /// Starts afresh with a node that has a new connection.
    fn peer(&mut self, connection: PeerConnectionId) -> &mut Peer {
        let (node, span) = (connection.peer.node, self.shared.config.tuning.slow_window);
        if self.peers.get(&node).is_some_and(|peer| peer.connection != connection) {
            self.peers.remove(&node);
        }
        let new = || Peer { connection, overdue: MedianWindow::new(span), heard: None, told: None };
        self.peers.entry(node).or_insert_with(new)
    }
}
