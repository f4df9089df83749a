//! Where nodes are, and which of them is thought to lead each partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use corelog_protocol::messages::{NodeDescription, Placement};
use corelog_protocol::{ConsensusGroupId, ErrorCode, LeaderHint, NodeId, ShardId};
use rustc_hash::FxHashMap;

use crate::{Error, ErrorKind, Result};

/// How often a partition's replicas are tried before some other node is asked where it is.
const LAPS: usize = 3;

/// Nothing says when another client deletes a topic, so the guesses start afresh at this many.
const MOST_GUESSES: usize = 4 * corelog_protocol::limits::PARTITIONS_PER_TOPIC as usize;

/// One shard of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route {
    pub node: NodeId,
    pub shard: ShardId,
}

struct Node {
    address: Arc<str>,
    shards: u16,
}

struct LeaderGuess {
    route: Route,
    /// Hints do not move this, so a replica that keeps naming a dead leader cannot hide the others.
    turn: usize,
}

#[derive(Default)]
pub(crate) struct Routes {
    seeds: Vec<Arc<str>>,
    /// The seeds, then the other nodes: all that can take a request of the metadata plane.
    contacts: Vec<Arc<str>>,
    contact: usize,
    nodes: BTreeMap<NodeId, Node>,
    /// Only for partitions whose preferred replica has failed us.
    leaders: FxHashMap<ConsensusGroupId, LeaderGuess>,
}

impl Routes {
    pub fn new(servers: &str) -> Result<Self> {
        let seeds = servers.split(',').map(|address| parse_address(address.trim())).collect::<Result<Vec<_>>>()?;
        Ok(Self { contacts: seeds.clone(), seeds, ..Self::default() })
    }

    pub fn seeds(&self) -> &[Arc<str>] {
        &self.seeds
    }

    /// The node that takes requests of the metadata plane at present.
    pub fn contact(&self) -> Arc<str> {
        self.contacts[self.contact].clone()
    }

    pub fn contacts(&self) -> usize {
        self.contacts.len()
    }

    /// Moves on to the next contact, unless another call has done so since `failed` was tried.
    pub fn pass_over(&mut self, failed: &str) {
        if *self.contacts[self.contact] == *failed {
            self.contact = (self.contact + 1) % self.contacts.len();
        }
    }

    /// Makes this address the contact, or the first seed if it is no longer known.
    pub fn prefer(&mut self, address: &str) {
        self.contact = self.contacts.iter().position(|contact| **contact == *address).unwrap_or(0);
    }

    pub fn learn(&mut self, nodes: &[NodeDescription]) {
        let entry = |node: &NodeDescription| (node.id, Node { address: node.address[..].into(), shards: node.shards });
        let former = std::mem::replace(&mut self.nodes, nodes.iter().map(entry).collect());
        // A guess names a shard, which is the wrong one once its node has another number of them.
        let shards = |nodes: &BTreeMap<NodeId, Node>, id| nodes.get(&id).map(|node| node.shards);
        if former.keys().any(|id| shards(&former, *id) != shards(&self.nodes, *id)) {
            self.leaders.retain(|_, guess| shards(&former, guess.route.node) == shards(&self.nodes, guess.route.node));
        }
        let current = self.contact();
        let others = self.nodes.values().map(|node| &node.address).filter(|address| !self.seeds.contains(address));
        self.contacts = self.seeds.iter().chain(others).cloned().collect();
        self.prefer(&current);
    }

    pub fn address(&self, node: NodeId) -> Option<Arc<str>> {
        self.nodes.get(&node).map(|node| node.address.clone())
    }

    pub fn leader(&self, placement: &Placement) -> Route {
        self.leaders.get(&placement.group).map_or_else(|| self.replica(placement, 0), |guess| guess.route)
    }

    /// Draws the lesson from a failure at `tried`.
    pub fn redirect(&mut self, placement: &Placement, tried: Route, error: &Error) {
        if error.code() == Some(ErrorCode::PartitionNotFound) {
            self.leaders.remove(&placement.group);
        }
        // The node whose certificate is wrong may not be the leader.
        let elsewhere = error.is_retriable() || error.kind() == ErrorKind::Tls;
        if !elsewhere || error.code() == Some(ErrorCode::Overloaded) || self.leader(placement) != tried {
            return;
        }
        let mut turn = self.leaders.get(&placement.group).map_or(0, |guess| guess.turn);
        let route = if let Some(hint) = error.leader() {
            self.follow(hint)
        } else {
            turn += if self.candidate(placement, turn + 1).node == tried.node { 2 } else { 1 };
            self.candidate(placement, turn)
        };
        if self.leaders.len() >= MOST_GUESSES {
            self.forget_leaders();
        }
        self.leaders.insert(placement.group, LeaderGuess { route, turn });
    }

    /// The route that a node has named. Its address is noted.
    pub fn follow(&mut self, hint: &LeaderHint) -> Route {
        let node = self.nodes.entry(hint.node).or_insert_with(|| Node { address: "".into(), shards: 1 });
        if *node.address != hint.address {
            node.address = hint.address[..].into();
        }
        Route { node: hint.node, shard: hint.shard }
    }

    /// Drops the guesses about deleted partitions, and the others with them. Each of those costs one redirection.
    pub fn forget_leaders(&mut self) {
        self.leaders = FxHashMap::default();
    }

    /// The replicas in turn, and now and then another node, since all the replicas that we know may have moved.
    fn candidate(&self, placement: &Placement, turn: usize) -> Route {
        let mut others = self.nodes.keys().filter(|node| !placement.replicas.contains(node)).cycle();
        let period = LAPS * placement.replicas.len() + 1;
        match (turn % period == period - 1).then(|| others.nth(turn / period % self.nodes.len().max(1))).flatten() {
            Some(node) => self.route(*node, placement),
            None => self.replica(placement, turn),
        }
    }

    fn replica(&self, placement: &Placement, turn: usize) -> Route {
        let node = placement.replicas.get(turn % placement.replicas.len().max(1)).copied().unwrap_or_default();
        self.route(node, placement)
    }

    fn route(&self, node: NodeId, placement: &Placement) -> Route {
        Route { node, shard: placement.slot.shard(self.nodes.get(&node).map_or(1, |node| node.shards)) }
    }
}

fn parse_address(address: &str) -> Result<Arc<str>> {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(address.into()),
        _ => Err(Error::new(
            ErrorKind::InvalidInput,
            format!("{address:?} is not the address of a server; write HOST:PORT, such as 127.0.0.1:7400"),
        )),
    }
}
